/* Embeds a file's bytes in the program at build time, through the assembler's .incbin. Schemas
 * and the template of the HTML report are embedded, so that an installed program needs no data
 * files. */
#pragma once

/* Defines `name` as the bytes of a file followed by a NUL, and `name`_end as that NUL's address.
 * The build must make the object file depend on `path`. */
#define GED_EMBED(name, path)                                                                      \
  __asm__(".pushsection .rodata\n" #name ":\n.incbin \"" path "\"\n" #name "_end:\n"               \
          ".byte 0\n.popsection");                                                                 \
  extern __attribute__((visibility("hidden"))) const char(name)[], name##_end[]
