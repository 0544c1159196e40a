/* Pseudo-random numbers, build options and input shapes for the fuzzers.
 *
 * Mutators draw new field values here, and targets draw the options that they compile an input
 * with. Every choice follows from `*seed`, which it advances. A target takes its seed from a hash
 * of the input, so a saved input reproduces its finding. */
#pragma once
#include "core/base/map.h"
#include "core/import/onnx/onnx.h"

/* A number below `count`, which is not 0. */
static inline size_t choose(uint64_t *seed, size_t count) {
  return ged_hash(++*seed, "", 0) % count;
}

#define CHOOSE(seed, array) ((array)[choose(seed, GED_COUNT(array))])

/* Mostly a small number or a neighbour of `old`, and else one at the edge of some type. */
int64_t choose_integer(uint64_t *seed, int64_t old);
double choose_real(uint64_t *seed);

/* Options that suit any graph: targets, streams, memory and deployment. */
Ged__V1__BuildOptions choose_options(uint64_t *seed);

/* Sets options that make some dimensions of a model's inputs dynamic, and may list gears: the sizes
 * to compile them for. */
void choose_shapes(uint64_t *seed, const ged_onnx_model_t *model, ged_arena_t *arena,
                   Ged__V1__BuildOptions *options);
