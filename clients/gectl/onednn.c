#include "clients/gectl/onednn.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdbool.h>

#include "core/os/machine.h"

/* A jump leaves the arguments and the return address as they are, whatever the function's type. */
#if defined(__x86_64__)
#define JUMP_THROUGH(pointer) "endbr64\n jmp *" pointer "(%rip)\n"
#elif defined(__aarch64__)
#define JUMP_THROUGH(pointer)                                                                      \
  "hint 34\n adrp x16, " pointer "\n ldr x16, [x16, :lo12:" pointer "]\n br x16\n"
#endif

#ifdef JUMP_THROUGH

/* CMake writes onednn_functions.h, with FUNCTION(name) for each one that the library exports. */
#define FUNCTION(name)                                                                             \
  __attribute__((used)) static void *address_of_##name;                                            \
  __asm__(".pushsection .text\n .balign 16\n .globl " #name "\n .hidden " #name "\n .type " #name  \
          ", %function\n" #name ":\n" JUMP_THROUGH("address_of_" #name) ".popsection");
#include "onednn_functions.h"
#undef FUNCTION

ged_status_t ged_onednn_load(void) {
  /* It brings libgomp, which under OMP_PROC_BIND or OMP_PLACES binds this thread to one CPU. */
  ged_affinity_t cpus;
  bool has_cpus = sched_getaffinity(0, sizeof cpus, cpus) == 0;
  void *library = dlopen(GED_ONEDNN_SONAME, RTLD_LAZY);
  if (has_cpus) sched_setaffinity(0, sizeof cpus, cpus);
  if (!library) return ged_error(GED_FAILED_PRECONDITION, "cannot load oneDNN: %s", dlerror());
#define FUNCTION(name) address_of_##name = dlsym(library, #name);
#include "onednn_functions.h"
  return GED_OK;
}

#else /* On other processors, gectl is linked to the library as ged is. */

ged_status_t ged_onednn_load(void) { return GED_OK; }

#endif
