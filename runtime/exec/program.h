/* Prepares one program of a plan for a device, and submits its tasks.
 *
 * A program is a list of tasks that runs straight through; here all its shapes are known. Preparing
 * decodes each kernel task, has the back end make a kernel for it, and works out how much of the
 * frame's arena and scratch it needs. That happens once, at load or when new shapes are first met
 * (instances.h). A step then only checks the tensors' shapes, finds each buffer's address in the
 * frame, and submits. */
#pragma once
#include "core/base/map.h"
#include "runtime/exec/effects.h"
#include "runtime/exec/frame.h"

/* What the programs of one rank share as they are prepared. */
typedef struct {
  ged_frame_t *frame;
  ged_packed_t *packed;
  uint32_t concurrent_ranks; /* How many ranks work on the device at once. */
  /* By a weight's offset: how many operands have yet to copy it. See ged_weights_count_readers. */
  ged_map_t readers;
} ged_preparer_t;

/* Zero-initialise it, and set the two messages and its memory's budget. */
typedef struct {
  ged_device_program_t work;
  ged_arena_t memory;
  ged_program_bytes_t needs;
  size_t tasks_prepared;
  size_t *scratch_offsets; /* By stream. */
  GED_VEC(struct ged_use) uses;
  ged_effects_t effects;
  double cost;        /* Of its kernels, in flops of a tuned one. An estimate. */
  int64_t fastest_ns; /* The least that it has taken as a step's last program, if it was timed. */
} ged_program_t;

/* Notes the weights that a program reads. One is discarded once all its readers have been prepared,
 * and each has made a copy in a form of its own. A program whose shapes only a run knows is never
 * done with its weights. */
void ged_weights_count_readers(ged_preparer_t *preparer, const Ged__V1__Program *program,
                               ged_arena_t *arena);

/* If the budget or a cancellation has stopped it, another call goes on from there. */
GED_MUST_USE ged_status_t ged_program_prepare(ged_program_t *program, ged_preparer_t *preparer,
                                              const ged_cancel_t *cancel);
void ged_program_destroy(ged_program_t *program); /* Accepts one that is zeroed or half made. */

/* The host memory that it holds. */
size_t ged_program_footprint(const ged_program_t *program);

/* Before each run of it: checks the shapes of what it reads, and makes room for what it writes. It
 * may be repeated. */
GED_MUST_USE ged_status_t ged_program_reserve(const ged_program_t *program, ged_frame_t *frame);

/* Where one of its buffers lies, after ged_program_reserve. It is not to be freed. */
ged_region_t ged_program_buffer(const ged_program_t *program, const ged_frame_t *frame,
                                uint32_t buffer);

/* Submits the tasks in `work.range`, after ged_program_reserve. Unless `spans` is NULL, it has one
 * for each of the program's kernels and traces. */
GED_MUST_USE ged_status_t ged_program_issue(ged_program_t *program, ged_context_t *context,
                                            const ged_frame_t *frame, ged_span_t *spans);
