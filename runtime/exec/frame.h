/* The frame: all the memory and values that a rank's programs work in, as a stack frame is for a
 * function. A *rank* is a plan loaded on one device (rank.h), a *program* is one of the plan's
 * straight lists of tasks, and a *step* is one run of the plan.
 *
 * The frame has the weights, the arena for intermediate values, the kernels' scratch, and the
 * tensors that cross a program's border: inputs, feeds (the tensors of a queue's batch), outputs,
 * and slots, through which one program hands a tensor to a later one. It also has the values of the
 * symbols that stand for open extents, those that only a run knows. One program runs at a time, so
 * all share one arena, which grows to the largest need. The verifier has shown that each tensor and
 * symbol gets a value of its type before it is read, so that is not checked here. */
#pragma once
#include "core/base/map.h"
#include "runtime/device/backend.h"
#include "runtime/exec/model.h"
#include "runtime/exec/stashes.h"

/* The bytes between the two counters of steps (core/ir/loop.h). An accelerator may write past the
 * end of one, and must not reach the other. */
enum { GED_COUNTER_STRIDE = 64 };

/* An input, a queue's tensor, an output or a slot. Variables that point at one are called `place`.
 */
typedef struct {
  ged_device_tensor_t tensor;
  const Ged__V1__TensorInfo *info;
  const char *kind; /* For messages. */
  bool pooled;      /* The frame owns the tensor's memory, which may be larger than the tensor. */
  bool swapped;     /* It is a slot that swap keeps on the host. */
} ged_frame_tensor_t;

/* The parts of an accelerator's arena and weights that are in the host's memory. */
typedef struct {
  ged_region_t arena, weights;
  ged_map_t homes; /* By a weight's offset in the plan: its address here. */
} ged_host_side_t;

typedef struct {
  const Ged__V1__Plan *plan;
  ged_device_t *device;
  ged_region_t weights, counters, arena, scratch;
  ged_host_side_t host;     /* Empty unless the device is an accelerator. */
  ged_region_t **variables; /* For a run, each where its placement has put it. */
  ged_variable_placement_t *placements;
  ged_frame_tensor_t *inputs, *feeds, *outputs, *slots; /* One array, in this order. */
  ged_stashes_t stashes;
  ged_frame_tensor_t *weight_inputs; /* The load program's, while it runs. */
  int64_t *symbols;                  /* Each symbol's current value. */
  const Ged__V1__Binding **bindings; /* By symbol: the binding that last gave it a value. */
  bool may_block;                    /* The current thread may wait, as for a ged_issue_fn. */
  const ged_cancel_t *cancel;        /* Of the load or the run in progress, or NULL. */
  ged_context_t *context;            /* The context of the run in progress, or NULL. */
  ged_model_charge_t *charge;        /* Where growth is counted, or NULL. */
} ged_frame_t;

/* Waits for all that has been submitted, before the host reads, changes or frees what that uses. */
static inline ged_status_t ged_frame_synchronize(const ged_frame_t *frame) {
  return frame->context ? frame->device->backend->synchronize(frame->context) : GED_OK;
}

/* Whatever would take long while the frame may not block fails with this code, and has changed
 * nothing. It is then to be called again from a thread that may. */
#define GED_WOULD_BLOCK GED_UNAVAILABLE

/* Call it before slow work. Synchronizes if the frame may block, and otherwise gives
 * GED_WOULD_BLOCK. */
static inline ged_status_t ged_frame_block(const ged_frame_t *frame) {
  if (frame->may_block) return ged_frame_synchronize(frame);
  return ged_error(GED_WOULD_BLOCK, "a device's thread cannot wait");
}

/* Where a plan works on one of its variables. */
static inline ged_memory_t *ged_variable_home(const ged_device_t *device,
                                              const Ged__V1__PlanVariable *variable) {
  return variable->swapped ? device->staging : device->memory;
}

/* Sets up a frame, without device memory so far. `arena` must outlive the frame. */
void ged_frame_init(ged_frame_t *frame, const Ged__V1__Plan *plan, ged_device_t *device,
                    ged_arena_t *arena);
void ged_frame_destroy(ged_frame_t *frame);

/* The first frees the memory of the slots and the outputs, and the second the arena and the
 * scratch. */
void ged_frame_drop_tensors(ged_frame_t *frame);
void ged_frame_drop_arena(ged_frame_t *frame);

/* The tensor that a buffer of that space and index stands for. NULL for other spaces. */
ged_frame_tensor_t *ged_frame_tensor(const ged_frame_t *frame, Ged__V1__Space space,
                                     uint32_t index);

/* Points the inputs, feeds and outputs at the caller's tensors, whose types it checks. */
GED_MUST_USE ged_status_t ged_frame_begin_step(ged_frame_t *frame, const ged_loop_t *loop,
                                               const void *const *feeds);

/* Gives the frame a run's variables. One that lies in another memory than the plan needs is moved
 * there if `may_move`, and otherwise copied. */
GED_MUST_USE ged_status_t ged_frame_place_variables(ged_frame_t *frame,
                                                    ged_region_t *const *variables, bool may_move);

/* What a program needs of the memory that all programs share, in bytes. */
typedef struct {
  size_t arena, host_arena, scratch;
} ged_program_bytes_t;

/* Grows that shared memory to at least `needs`. */
GED_MUST_USE ged_status_t ged_frame_fit_program(ged_frame_t *frame,
                                                const ged_program_bytes_t *needs);

/* Grows a region to at least `bytes`. Its contents are lost if it has to grow. */
GED_MUST_USE ged_status_t ged_frame_fit(const ged_frame_t *frame, ged_memory_t *memory,
                                        ged_region_t *region, size_t bytes, const char *what);

/* Makes an output or a slot ready to be written with a type. */
GED_MUST_USE ged_status_t ged_frame_reserve(ged_frame_t *frame, ged_frame_tensor_t *place,
                                            const ged_type_t *type);

/* What a program asks for before it starts: to hand a tensor on to a slot or an output, and to give
 * a symbol its value. */
GED_MUST_USE ged_status_t ged_frame_move(ged_frame_t *frame, const Ged__V1__Move *move);
GED_MUST_USE ged_status_t ged_frame_bind(ged_frame_t *frame, const Ged__V1__Binding *binding);

/* Waits for the device, and reads one element of a tensor of integers, clamped by
 * ged_dim_clamped. */
GED_MUST_USE ged_status_t ged_frame_element(const ged_frame_t *frame,
                                            const ged_frame_tensor_t *place, size_t position,
                                            int64_t *out);
