/* Files that the build puts into a program. */
#pragma once

/* Defines `name` as the bytes of a file followed by a NUL, and `name`_end as that NUL's address.
 * The build must make the object file depend on `path`. */
#define GED_EMBED(name, path)                                                                      \
  __asm__(".pushsection .rodata\n" #name ":\n.incbin \"" path "\"\n" #name "_end:\n"               \
          ".byte 0\n.popsection");                                                                 \
  extern __attribute__((visibility("hidden"))) const char(name)[], name##_end[]
