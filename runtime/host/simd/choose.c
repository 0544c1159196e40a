/* Picks the table of inner loops (simd.h) for this processor. The tables for AVX2 and AVX-512
 * exist only on x86-64. */
#include "runtime/host/simd/simd.h"

ged_status_t ged_simd_choose(const char *name, const ged_simd_t **out) {
  const ged_simd_t *usable[3] = {&ged_simd_portable};
  size_t count = 1;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2"))
    usable[count++] = &ged_simd_avx2;
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    usable[count++] = &ged_simd_avx512;
#endif
  while (count > 0) {
    *out = usable[--count];
    if (!name || strcmp(name, (*out)->name) == 0) return GED_OK;
  }
  return ged_invalid("GED_SIMD is \"%s\", which is not an instruction set of this CPU", name);
}
