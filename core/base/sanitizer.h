/* A sanitizer's shadow and quarantine are resident too, so under one, pages say little of what the
 * program itself holds. */
#pragma once

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { GED_SANITIZED = 1 };
#else
enum { GED_SANITIZED = 0 };
#endif
