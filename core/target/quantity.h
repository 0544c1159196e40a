/* Sizes, rates and times as people type them, such as "96GiB", "200 Gb/s", "354 TFLOP/s" or "20us".
 *
 * K, M, G, T and P are powers of 1000, and Ki to Pi powers of 1024. Case matters only where it
 * tells bytes a second from bits a second. */
#pragma once
#include "core/base/arena.h"

typedef enum {
  GED_QUANTITY_NUMBER,
  GED_QUANTITY_BYTES,
  GED_QUANTITY_BYTES_PER_SECOND,
  GED_QUANTITY_FLOPS_PER_SECOND,
  GED_QUANTITY_SECONDS,
} ged_quantity_t;

/* Gives the value in bytes, seconds or operations, which a text without a unit is taken to be. */
GED_MUST_USE ged_status_t ged_quantity_parse(ged_quantity_t kind, const char *text, double *out);

/* A text of four significant digits, which ged_quantity_parse reads. */
const char *ged_quantity_text(ged_quantity_t kind, double value, ged_arena_t *arena);
