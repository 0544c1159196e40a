/* Vectors as wide as the registers of the instruction set for which rows.c is being compiled. */
#pragma once
#include <stdint.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX2__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

typedef float vector_t __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));
typedef int32_t bits_t __attribute__((vector_size(sizeof(vector_t)), aligned(4), may_alias));

#define UNROLLED _Pragma("GCC unroll 16")
