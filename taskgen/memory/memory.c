/* Buffer assignment: gives each intermediate buffer an offset in the *arena*, one block of device
 * memory, and checks the program against memory_limit. core/plan/offset_assignment.h does the
 * search.
 *
 * A buffer is live until every job that uses it is known to have finished, so two buffers share
 * bytes only where streams and events already order their uses. */
#include <inttypes.h>

#include "core/base/usage.h"
#include "core/plan/offset_assignment.h"
#include "taskgen/memory/limit.h"
#include "taskgen/schedule/schedule.h"

enum { BASE_STEPS = 20000000, STEPS_PER_BUFFER = 2000 }; /* The budget of the search for offsets. */

typedef struct {
  ged_block_life_t *blocks;
  ged_buffer_t **buffers;
  size_t count;
} arena_blocks_t;

static void outlive(ged_block_life_t *block, const ged_kernel_job_t *job) {
  if (job->finished_before > block->death) block->death = job->finished_before;
}

static ged_status_t find_blocks(const ged_plan_builder_t *build, const ged_schedule_t *program,
                                bool on_host, ged_arena_t *scratch, arena_blocks_t *t) {
  size_t count = program->buffers.size, *block_of = GED_NEW(scratch, size_t, count);
  *t = (arena_blocks_t){GED_NEW(scratch, ged_block_life_t, count),
                        GED_NEW(scratch, ged_buffer_t *, count)};
  int64_t total = 0;
  for (size_t i = 0; i < count; i++) {
    ged_buffer_t *buffer = program->buffers.data[i];
    if (!ged_in_arena(buffer) || buffer->reused || buffer->on_host != on_host) continue;
    int64_t size = ged_round_up(buffer->bytes, build->options->target->alignment);
    total += size;
    if (total > INT64_MAX / 4) return ged_invalid("the sum of the tensors' sizes overflows");
    t->blocks[t->count] = (ged_block_life_t){buffer->writer->position, .size = size};
    t->buffers[t->count] = buffer;
    block_of[i] = t->count++;
  }
  for (size_t i = 0; i < count; i++) {
    ged_buffer_t *buffer = program->buffers.data[i];
    if (!ged_in_arena(ged_real_buffer(buffer)) || buffer->on_host != on_host) continue;
    ged_block_life_t *block = &t->blocks[block_of[ged_real_buffer(buffer)->number]];
    if (buffer->writer->position < block->birth) block->birth = buffer->writer->position;
    outlive(block, buffer->writer);
    for (size_t j = 0; j < buffer->readers.size; j++) outlive(block, buffer->readers.data[j]);
    if (!build->options->reuse_memory) block->death = (uint32_t)program->jobs.size;
  }
  return GED_OK;
}

/* Names the largest tensors that are alive when the most bytes are. */
static const char *describe_peak(const ged_schedule_t *program, arena_blocks_t *t,
                                 ged_arena_t *scratch) {
  enum { SHOWN = 5 };
  ged_usage_t usage = ged_usage(program->jobs.size, scratch);
  for (const ged_block_life_t *block = t->blocks; block < t->blocks + t->count; block++)
    ged_usage_add(&usage, block->birth, block->death, block->size);
  uint32_t time = ged_usage_peak(&usage).time;
  const char *text = "";
  for (int shown = 0; shown < SHOWN; shown++) {
    ged_block_life_t *largest = NULL;
    for (ged_block_life_t *block = t->blocks; block < t->blocks + t->count; block++)
      if (block->birth <= time && time < block->death && (!largest || block->size > largest->size))
        largest = block;
    if (!largest) break;
    const ged_buffer_t *buffer = t->buffers[largest - t->blocks];
    text = ged_arena_printf(scratch, "%s%s\"%s\" (%" PRId64 ")", text,
                            shown ? ", " : "; the largest tensors at the peak are ", buffer->name,
                            buffer->bytes);
    largest->death = 0;
  }
  return text;
}

/* The load program reads the client's weights where they are, which is not on the device. With
 * swap, a step is yet to be made to fit. */
static ged_status_t check_limit(const ged_plan_builder_t *build, const ged_schedule_t *program,
                                arena_blocks_t *blocks, ged_arena_t *scratch) {
  const ged_options_t *options = build->options;
  bool is_step = program->role == GED__V1__ROLE__ROLE_STEP;
  if (is_step && options->deploy.swap) return GED_OK;
  ged_device_memory_t memory = {(uint64_t)build->weight_bytes,
                                .arena_bytes = (uint64_t)program->arena_bytes};
  for (size_t i = 0; i < program->buffers.size && is_step; i++) {
    const ged_buffer_t *buffer = program->buffers.data[i];
    if (!buffer->reused && ged_dim_known(buffer->size))
      ged_count_buffer(&memory, buffer->space, (uint64_t)buffer->bytes);
  }
  if (ged_device_memory_bytes(&memory) <= options->memory_limit) return GED_OK;
  const char *detail =
      ged_arena_printf(scratch, "%s%s%s%s", describe_peak(program, blocks, scratch),
                       ged_limit_advice(options, &memory, program->role, scratch),
                       program->stream_count > 1 ? ", enable_single_stream" : "",
                       options->reuse_memory ? "" : ", dropping disable_reuse_memory");
  return ged_over_memory_limit(&memory, options->memory_limit, options->target, "the plan", detail);
}

/* Places the buffers of one memory above all that have been placed. */
static ged_status_t place(const ged_plan_builder_t *build, ged_schedule_t *program, bool on_host,
                          ged_arena_t *scratch, arena_blocks_t *t) {
  GED_TRY(find_blocks(build, program, on_host, scratch, t));
  /* The load program's arena is soon freed, so only the step's is worth a search. */
  int64_t budget = program->role == GED__V1__ROLE__ROLE_STEP
                       ? BASE_STEPS + STEPS_PER_BUFFER * (int64_t)t->count
                       : 0;
  int64_t base = program->arena_bytes;
  program->arena_bytes += ged_assign_offsets(t->blocks, t->count, 0, budget, scratch);
  for (size_t i = 0; i < t->count; i++) t->buffers[i]->offset = base + t->blocks[i].offset;
  return GED_OK;
}

/* The limit is the target's, so what an accelerator leaves to the host does not count. */
ged_status_t ged_build_memory(ged_plan_builder_t *build, ged_schedule_t *program,
                              ged_arena_t *scratch) {
  arena_blocks_t blocks = {0};
  if (program->pooled) return check_limit(build, program, &blocks, scratch);
  GED_TRY(place(build, program, false, scratch, &blocks));
  program->device_bytes = program->arena_bytes;
  GED_TRY(check_limit(build, program, &blocks, scratch));
  return build->options->target->accelerator ? place(build, program, true, scratch, &blocks)
                                             : GED_OK;
}
