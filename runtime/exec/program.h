/* Prepares one program of a plan for a device, and submits its tasks.
 *
 * A program is a list of tasks that runs straight through; here all its shapes are known. Preparing
 * decodes each kernel task, has the back end make a kernel for it, and works out how much arena and
 * scratch it needs of the *frame*, the memory that programs work in (frame.h). That happens once,
 * at load or when new shapes are first met (instances.h). A step, or run of the plan, then only
 * checks the tensors' shapes, finds each buffer's address in the frame, and submits. */
#pragma once
#include "core/base/map.h"
#include "runtime/exec/effects.h"
#include "runtime/exec/frame.h"

/* What the programs of one rank (a loaded plan, rank.h) share as they are prepared. */
typedef struct {
  ged_frame_t *frame;
  ged_packed_t *packed;
  uint32_t concurrent_ranks; /* How many ranks work on the device at once. */
  /* By a weight's offset: how many operands have yet to copy it. See ged_weights_count_readers. */
  ged_map_t readers;
} ged_preparer_t;

/* A prepared program. Zero-initialise it, and set work.listed, work.message and the budget of
 * `memory`. */
typedef struct {
  ged_device_program_t work;
  ged_arena_t memory;
  ged_program_bytes_t needs;
  size_t tasks_prepared;
  size_t *scratch_offsets;      /* By stream. */
  GED_VEC(struct ged_use) uses; /* The frame's tensors that it reads or writes, with their types. */
  ged_effects_t effects;
  /* The kernels' estimated time, as the flops that a tuned kernel does in that time. */
  double cost;
  /* The shortest time that it has taken as a step's last program, if it was timed. */
  int64_t fastest_ns;
} ged_program_t;

/* Notes the weights that a program reads. A weight's memory is discarded once all its readers have
 * been prepared, and each has made a copy in a form of its own. A program whose shapes only a run
 * knows is never done with its weights. */
void ged_weights_count_readers(ged_preparer_t *preparer, const Ged__V1__Program *program,
                               ged_arena_t *arena);

/* Prepares the program's kernels. If the memory budget or a cancellation has stopped it, another
 * call goes on from there. */
GED_MUST_USE ged_status_t ged_program_prepare(ged_program_t *program, ged_preparer_t *preparer,
                                              const ged_cancel_t *cancel);
void ged_program_destroy(ged_program_t *program); /* Accepts one that is zeroed or half made. */

/* The bytes of host memory that the program holds. */
size_t ged_program_footprint(const ged_program_t *program);

/* Checks the shapes of what the program reads, and makes room for what it writes. Call it before
 * each run of the program; calling it twice does no harm. */
GED_MUST_USE ged_status_t ged_program_reserve(const ged_program_t *program, ged_frame_t *frame);

/* Where one of the program's buffers lies, after ged_program_reserve. The region is not to be
 * freed. */
ged_region_t ged_program_buffer(const ged_program_t *program, const ged_frame_t *frame,
                                uint32_t buffer);

/* Submits the tasks in `work.range`, after ged_program_reserve. Unless `spans` is NULL, it has room
 * for the times of each of the program's kernels and profiling traces. */
GED_MUST_USE ged_status_t ged_program_issue(ged_program_t *program, ged_context_t *context,
                                            const ged_frame_t *frame, ged_span_t *spans);
