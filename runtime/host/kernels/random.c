/* The CPU kernel of Random and RandomPart, by the counter-based generator Philox. A number
 * depends only on its key and position, so the result is the same however threads or devices
 * divide it.
 *
 * Element i is word i % 4 of the block whose counter has i / 4 in its low 40 bits, then the
 * stream in 24, then the training step in 64; docs/training-ops.md promises that. */
#include "runtime/host/kernels/kernel.h"
#include "runtime/host/kernels/nest.h"

enum { KEY, FIRST, WORDS = 4, CHUNK = 1024 };

typedef struct {
  ged_nest_t nest; /* Row-major. */
  int64_t key_stride;
  uint64_t first_counter;
  size_t out; /* The result's place among the operands. */
  /* For each level of a RandomPart, element i is number first + i / run * period + i % run of the
   * level before it. Random has no level. */
  int levels;
  int64_t runs[GED_MAX_RANK], periods[GED_MAX_RANK], first_stride;
  const ged_simd_t *simd;
} random_t;

static void scatter(const ged_nest_t *nest, float *out, int64_t first, const float *numbers,
                    int64_t n) {
  ged_cursor_t at;
  ged_cursor_seek(nest, first, &at);
  for (int64_t i = 0; i < n; i++, ged_cursor_next(nest, &at)) out[at.offsets[0]] = numbers[i];
}

/* The index of an element's number. Lowers *count to how many consecutive ones follow from it. */
static uint64_t find_number(const random_t *r, const uint64_t *firsts, uint64_t at,
                            int64_t *count) {
  for (int level = r->levels; level-- > 0;) {
    uint64_t run = (uint64_t)r->runs[level];
    *count = ged_min(*count, (int64_t)(run - at % run));
    at = firsts[level * r->first_stride] + at / run * (uint64_t)r->periods[level] + at % run;
  }
  return at;
}

static ged_status_t run_random(const void *state, const ged_phase_thread_t *thread) {
  const random_t *r = state;
  const uint64_t *words = thread->addresses[KEY];
  ged_random_key_t key = {words[0], words[r->key_stride]};
  float *out = thread->addresses[r->out], held[CHUNK + WORDS];
  int64_t count = ged_nest_size(&r->nest);
  bool adjacent = r->nest.depth == 1 && r->nest.strides[0][0] == 1;
  ged_range_t range = ged_thread_range(thread, ged_ceil_div(count, CHUNK));
  int64_t end = ged_min(range.end * CHUNK, count);
  for (int64_t at = range.first * CHUNK, n; at < end && !ged_must_stop(CHUNK); at += n) {
    n = ged_min(CHUNK, end - at);
    uint64_t number = find_number(r, thread->addresses[FIRST], (uint64_t)at, &n);
    int64_t skipped = (int64_t)(number % WORDS);
    bool direct = adjacent && skipped == 0 && n % WORDS == 0;
    r->simd->random(ged_ceil_div(skipped + n, WORDS), direct ? out + at : held, key,
                    r->first_counter + number / WORDS);
    if (!direct) scatter(&r->nest, out, at, held + skipped, n);
  }
  return GED_OK;
}

ged_status_t ged_prepare_random(ged_kernel_builder_t *builder) {
  const ged_kernel_t *kernel = builder->kernel;
  const ged_attr_t *attrs = kernel->operations->attrs;
  const ged_tensor_t *out = ged_first_output(kernel);
  ged_layout_t layout = ged_tensor_layout(out);
  bool part = kernel->operations->op == GED_OP_RANDOM_PART;
  random_t *r = GED_NEW(builder->arena, random_t, 1);
  *r = (random_t){ged_nest_row_major(builder->arena, &out->type, &layout, 1),
                  kernel->operands[KEY].strides[0],
                  (uint64_t)attrs[GED_RANDOM_STREAM].ints[0] << GED_STREAM_SHIFT,
                  kernel->input_count,
                  part ? attrs[GED_RANDOM_RUN].count : 0,
                  .simd = builder->simd};
  for (int level = 0; level < r->levels; level++) {
    r->runs[level] = attrs[GED_RANDOM_RUN].ints[level];
    r->periods[level] = attrs[GED_RANDOM_PERIOD].ints[level];
  }
  if (r->levels > 1) r->first_stride = kernel->operands[FIRST].strides[0];
  ged_add_phase(builder, run_random, r, ged_type_elements(&out->type), 0);
  return GED_OK;
}
