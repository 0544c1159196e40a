/* Tells whether this is a build with AddressSanitizer or ThreadSanitizer, as a constant for a
 * plain `if`.
 *
 * A sanitizer adds shadow memory and holds freed blocks back. Resident memory then says little
 * about what the program holds, so code that measures it is switched off in such builds. */
#pragma once

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { GED_SANITIZED = 1 };
#else
enum { GED_SANITIZED = 0 };
#endif
