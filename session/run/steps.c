#include "session/run/steps.h"

#include <inttypes.h>

#include "core/base/alloc.h"
#include "core/base/blob.h"
#include "core/base/clock.h"
#include "core/base/map.h"

enum { MAX_PROFILES = 1000 };

typedef struct {
  const Ged__V1__TensorInfo *info;
  ged_blob_t *blob; /* NULL until the request lists it. It grows as chunks arrive. */
  size_t bytes, filled;
} input_t;

/* The slice that is running. */
typedef struct {
  ged_step_hooks_t hooks; /* Zeroed unless it is a loop's. */
  const ged_model_t *model;
  ged_loop_t loop;
  int64_t deadline_ns; /* Set by its first step. */
  bool declined;
  ged_status_t failure; /* A hook's. */
} slice_t;

struct ged_steps {
  ged_arena_t arena;
  ged_plan_t *plan;
  const Ged__V1__Plan *message;
  input_t *inputs;  /* In the plan's order, and then the tensors of a batch that never changes. */
  input_t **listed; /* In the request's order. */
  size_t input_count;
  size_t announced_bytes; /* Of the inputs whose values come in chunks. */
  GED_VEC(ged_blob_t *) blobs;
  const void **input_data;
  ged_type_t *types;  /* Of the inputs and the feeds. */
  void **output_data; /* NULL until the first step. */
  size_t repeat;
  uint64_t iterations, done; /* In each repeat, and so far in this one. */
  int64_t busy_ns;           /* So far in this repeat. */
  ged_resume_point_t resume_point;
  ged_slice_policy_t policy;
  slice_t slice;
  ged_cancel_t abandon;
  ged_status_t (*check_outputs)(size_t bytes); /* Or NULL. */
  size_t reserved_bytes;                       /* In the budget, for outputs of open shapes. */
  bool profiled;
  ged_profiler_t *profiler; /* NULL unless the steps are timed. */
  Ged__V1__RunGraphResponse response;
};

static ged_status_t add_blob(ged_steps_t *steps, size_t bytes, ged_blob_t **out) {
  GED_TRY(ged_blob_create(bytes, steps->arena.budget, "the tensor", out));
  GED_PUSH(&steps->arena, &steps->blobs, *out);
  return GED_OK;
}

static ged_status_t take_input(ged_steps_t *steps, input_t *input, const Ged__V1__Tensor *tensor) {
  if (input->blob) return ged_invalid("it is given twice");
  ged_type_t type;
  GED_TRY(ged_type_make(tensor->dtype ? tensor->dtype : input->info->dtype, tensor->dims,
                        tensor->n_dims, &type));
  GED_TRY(ged_tensor_info_accept(input->info, &type));
  steps->types[input - steps->inputs] = type;
  input->bytes = (size_t)ged_type_bytes(&type);
  bool has_values = ged_tensor_value_bytes(tensor);
  if (has_values) {
    GED_TRY(ged_tensor_check(tensor, &type));
    input->filled = input->bytes;
  } else {
    steps->announced_bytes += input->bytes;
    GED_TRY(
        ged_budget_check_announced(steps->arena.budget, steps->announced_bytes, "the run's input"));
  }
  GED_TRY(add_blob(steps, input->filled, &input->blob));
  steps->input_data[input - steps->inputs] = input->blob->data;
  return has_values ? ged_tensor_read(tensor, &type, input->blob->data) : GED_OK;
}

static ged_status_t take_inputs(ged_steps_t *steps, const Ged__V1__RunGraphRequest *request) {
  size_t count = steps->input_count = steps->message->n_inputs;
  ged_map_t by_name = {0};
  for (size_t i = 0; i < count; i++) {
    steps->inputs[i].info = steps->message->inputs[i];
    ged_map_put(&by_name, &steps->arena, steps->inputs[i].info->name, &steps->inputs[i]);
  }
  for (size_t i = 0; i < request->n_inputs; i++) {
    const Ged__V1__Tensor *tensor = request->inputs[i];
    if (!*tensor->name && i >= count)
      return ged_invalid("%zu inputs are given, and the plan takes %zu", request->n_inputs, count);
    input_t *input = *tensor->name ? ged_map_get(&by_name, tensor->name) : &steps->inputs[i];
    if (!input) return ged_invalid("the plan has no input \"%s\"", tensor->name);
    GED_TRY(ged_status_wrap(take_input(steps, input, tensor), "input \"%s\"", input->info->name));
    steps->listed[i] = input;
  }
  for (size_t i = 0; i < count; i++)
    if (!steps->inputs[i].blob)
      return ged_invalid("input \"%s\" is missing", steps->inputs[i].info->name);
  return GED_OK;
}

static ged_status_t take_batch(ged_steps_t *steps, const Ged__V1__RunGraphRequest *request) {
  const Ged__V1__Plan *plan = steps->message;
  if (request->n_batch != ged_feed_count(plan))
    return ged_invalid("the batch has %zu tensors, and the plan's queues take %zu",
                       request->n_batch, ged_feed_count(plan));
  for (size_t i = 0, given = 0; i < plan->n_queues; i++) {
    for (size_t j = 0; j < plan->queues[i]->n_tensors; j++, steps->input_count++) {
      input_t *input = steps->listed[steps->input_count] = &steps->inputs[steps->input_count];
      input->info = plan->queues[i]->tensors[j];
      GED_TRY(ged_status_wrap(take_input(steps, input, request->batch[given++]),
                              "queue \"%s\", tensor %zu", plan->queues[i]->name, j));
    }
  }
  return GED_OK;
}

static ged_status_t take_options(ged_steps_t *steps, const Ged__V1__RunOptions *options) {
  if (options->repeat > GED_MAX_REPEAT)
    return ged_invalid("repeat is %" PRIu32 ", and the limit is %d", options->repeat,
                       GED_MAX_REPEAT);
  steps->repeat = options->repeat ? options->repeat : 1;
  steps->iterations = options->iterations_per_loop ? options->iterations_per_loop : 1;
  steps->response.step_ms = GED_NEW(&steps->arena, float, steps->repeat);
  steps->profiled = options->profile;
  if (options->profile && !ged_plan_summary(steps->plan).profiling)
    return ged_error(GED_FAILED_PRECONDITION,
                     "the plan has no profiling points: build it with the option profiling");
  if (options->profile)
    steps->response.profiles = GED_NEW(&steps->arena, Ged__V1__StepProfile *, MAX_PROFILES);
  if (!options->profile && !options->trace) return GED_OK;
  return ged_profiler_create(steps->message, options->trace, &steps->arena, &steps->profiler);
}

static ged_status_t choose_gear(ged_steps_t *steps) {
  if (!steps->message->n_gears) return GED_OK;
  Ged__V1__ChosenGear *gear = ged_message_new(&steps->arena, &ged__v1__chosen_gear__descriptor);
  GED_TRY(ged_gear_of(steps->message, steps->types, &gear->index));
  gear->n_values = steps->message->gears[gear->index]->n_values;
  gear->values = steps->message->gears[gear->index]->values;
  steps->response.gear = gear;
  return GED_OK;
}

static ged_status_t create(ged_plan_t *plan, const Ged__V1__RunGraphRequest *request, bool is_loop,
                           ged_budget_t *budget, ged_steps_t **out) {
  static const Ged__V1__RunOptions defaults = GED__V1__RUN_OPTIONS__INIT;
  ged_steps_t *steps = GED_CALLOC(ged_steps_t);
  *steps = (ged_steps_t){.arena.budget = budget,
                         .plan = ged_plan_retain(plan),
                         .message = ged_plan_message(plan),
                         .response = GED__V1__RUN_GRAPH_RESPONSE__INIT};
  size_t most = steps->message->n_inputs + ged_feed_count(steps->message);
  steps->inputs = GED_NEW(&steps->arena, input_t, most);
  steps->listed = GED_NEW(&steps->arena, input_t *, most);
  steps->input_data = GED_NEW(&steps->arena, const void *, most);
  steps->types = GED_NEW(&steps->arena, ged_type_t, most);
  ged_status_t status = take_options(steps, request->options ? request->options : &defaults);
  if (!status) status = take_inputs(steps, request);
  if (!status && !is_loop) status = take_batch(steps, request);
  if (!status && steps->input_count == most) status = choose_gear(steps);
  if (!status) status = ged_arena_check(&steps->arena);
  if (status) ged_steps_destroy(steps);
  *out = status ? NULL : steps;
  return status;
}

ged_status_t ged_steps_create(ged_plan_t *plan, const Ged__V1__RunGraphRequest *request,
                              ged_budget_t *budget, ged_steps_t **out) {
  return create(plan, request, false, budget, out);
}

ged_status_t ged_steps_create_loop(ged_plan_t *plan, const Ged__V1__LoopStart *start,
                                   ged_budget_t *budget, ged_steps_t **out) {
  Ged__V1__RunOptions options = GED__V1__RUN_OPTIONS__INIT;
  options.iterations_per_loop = start->iterations ? start->iterations : UINT64_MAX;
  options.profile = start->profile;
  options.trace = start->trace;
  Ged__V1__RunGraphRequest request = GED__V1__RUN_GRAPH_REQUEST__INIT;
  request.n_inputs = start->n_inputs;
  request.inputs = start->inputs;
  request.options = &options;
  return create(plan, &request, true, budget, out);
}

void ged_steps_destroy(ged_steps_t *steps) {
  if (!steps) return;
  for (size_t i = 0; i < steps->blobs.size; i++) ged_blob_release(steps->blobs.data[i]);
  ged_budget_release(steps->arena.budget, steps->reserved_bytes);
  ged_plan_release(steps->plan);
  ged_arena_clear(&steps->arena);
  free(steps);
}

static ged_status_t wrong_size(const ged_steps_t *steps, const input_t *input, size_t given) {
  return ged_invalid("input \"%s\": %zu bytes are given, and %s needs %zu", input->info->name,
                     given, GED_TYPE_TEXT(&steps->types[input - steps->inputs]), input->bytes);
}

ged_status_t ged_steps_append(ged_steps_t *steps, const Ged__V1__TensorChunk *chunk) {
  if (chunk->index >= steps->input_count)
    return ged_invalid("a chunk is for input %" PRIu32 ", and the run has %zu inputs", chunk->index,
                       steps->input_count);
  input_t *input = steps->listed[chunk->index];
  if (chunk->data.len > input->bytes - input->filled)
    return wrong_size(steps, input, input->filled + chunk->data.len);
  GED_TRY(ged_status_wrap(
      ged_blob_extend(input->blob, input->filled + chunk->data.len, input->bytes, "its next part"),
      "input \"%s\"", input->info->name));
  steps->input_data[input - steps->inputs] = input->blob->data;
  if (chunk->data.len) memcpy(input->blob->data + input->filled, chunk->data.data, chunk->data.len);
  input->filled += chunk->data.len;
  return GED_OK;
}

ged_status_t ged_steps_check_inputs(const ged_steps_t *steps) {
  for (size_t i = 0; i < steps->input_count; i++) {
    const input_t *input = &steps->inputs[i];
    if (input->filled < input->bytes) return wrong_size(steps, input, input->filled);
  }
  return GED_OK;
}

static ged_status_t add_output(ged_steps_t *steps, size_t index, const ged_type_t *type,
                               ProtobufCBinaryData *out) {
  const char *name = steps->message->outputs[index]->name;
  ged_blob_t *blob;
  GED_TRY(
      ged_status_wrap(add_blob(steps, (size_t)ged_type_bytes(type), &blob), "output \"%s\"", name));
  steps->response.outputs[index] = ged_tensor_new(&steps->arena, name, type);
  *out = steps->response.outputs[index]->data = (ProtobufCBinaryData){blob->size, blob->data};
  return GED_OK;
}

/* Steps write straight into the response where the plan gives an output's shape. */
static ged_status_t add_known_outputs(ged_steps_t *steps, const ged_cancel_t *cancel) {
  size_t count = steps->message->n_outputs;
  steps->response.outputs = GED_NEW(&steps->arena, Ged__V1__Tensor *, count);
  void **data = GED_NEW(&steps->arena, void *, count);
  for (size_t i = 0; i < count; i++) {
    if (ged_tensor_info_open(steps->message->outputs[i])) continue;
    ged_type_t type = ged_tensor_info_type(steps->message->outputs[i]);
    ProtobufCBinaryData bytes;
    GED_TRY(add_output(steps, i, &type, &bytes));
    data[i] = bytes.data;
    for (size_t done = 0; done < bytes.len; done += GED_CHUNK_BYTES) {
      GED_TRY(ged_cancel_check(cancel));
      ProtobufCBinaryData piece = ged_chunk(bytes.data, bytes.len, done);
      memset(piece.data, 0, piece.len); /* Page faults are no part of a step's time. */
    }
  }
  steps->output_data = data;
  return GED_OK;
}

static ged_status_t add_open_outputs(ged_steps_t *steps, const ged_model_t *model) {
  ged_budget_release(steps->arena.budget, steps->reserved_bytes);
  steps->reserved_bytes = 0;
  for (size_t i = 0; i < steps->message->n_outputs; i++) {
    if (steps->response.outputs[i]) continue;
    const ged_device_tensor_t *output = ged_model_output(model, i);
    ProtobufCBinaryData bytes;
    GED_TRY(add_output(steps, i, &output->type, &bytes));
    GED_TRY(ged_region_read(&output->memory, 0, bytes.data, bytes.len));
  }
  steps->response.n_outputs = steps->message->n_outputs;
  return GED_OK;
}

void ged_steps_set_slice_policy(ged_steps_t *steps, ged_slice_policy_t policy) {
  steps->policy = policy;
}

static bool may_step(ged_steps_t *steps) {
  slice_t *slice = &steps->slice;
  const ged_slice_policy_t *policy = &steps->policy;
  if (policy->may_step) return policy->may_step(policy->data);
  int64_t now = ged_now_ns();
  if (!slice->deadline_ns) slice->deadline_ns = now + GED_SLICE_NS;
  return now <= slice->deadline_ns;
}

static bool before_step(void *data, const void **feeds) {
  ged_steps_t *steps = data;
  slice_t *slice = &steps->slice;
  for (size_t i = steps->message->n_inputs; i < steps->input_count; i++)
    *feeds++ = steps->input_data[i];
  ged_type_t *types = steps->types + steps->message->n_inputs;
  slice->declined =
      slice->failure || !may_step(steps) ||
      (slice->hooks.data && !slice->hooks.before_step(slice->hooks.data, feeds, types));
  return !slice->declined;
}

static ged_status_t before_commit(void *data, size_t output_bytes) {
  ged_steps_t *steps = data;
  const slice_t *slice = &steps->slice;
  if (slice->hooks.data) return slice->hooks.before_commit(slice->hooks.data, output_bytes);
  if (steps->check_outputs) GED_TRY(steps->check_outputs(output_bytes));
  size_t held = steps->reserved_bytes;
  for (size_t i = 0; i < steps->message->n_outputs; i++)
    if (steps->response.outputs[i]) held += steps->response.outputs[i]->data.len;
  if (output_bytes <= held) return GED_OK;
  GED_TRY(ged_budget_reserve(steps->arena.budget, output_bytes - held, "the outputs"));
  steps->reserved_bytes += output_bytes - held;
  return GED_OK;
}

static void keep_profile(ged_steps_t *steps, const Ged__V1__StepProfile *profile) {
  if (steps->response.n_profiles == MAX_PROFILES) return;
  Ged__V1__StepProfile *copy = ged_arena_copy(&steps->arena, profile, sizeof *profile);
  copy->all_reduce_ms = ged_arena_copy(&steps->arena, profile->all_reduce_ms,
                                       profile->n_all_reduce_ms * sizeof(float));
  steps->response.profiles[steps->response.n_profiles++] = copy;
}

static void after_step(void *data, const ged_span_t *spans, size_t span_count) {
  ged_steps_t *steps = data;
  slice_t *slice = &steps->slice;
  if (slice->failure) return; /* This step was queued before that. */
  const Ged__V1__StepProfile *profile =
      steps->profiler ? ged_profiler_add(steps->profiler, spans, span_count) : NULL;
  if (slice->hooks.data)
    slice->failure =
        slice->hooks.after_step(slice->hooks.data, slice->model, steps->profiled ? profile : NULL);
  else if (steps->profiled)
    keep_profile(steps, profile);
  if (slice->failure && steps->policy.on_failure)
    steps->policy.on_failure(steps->policy.data, slice->failure);
}

/* Counts some steps towards the current repeat. */
static void account(ged_steps_t *steps, uint64_t count, int64_t ns) {
  steps->done += count;
  if (count || ged_steps_interrupted(steps)) steps->busy_ns += ns;
  if (steps->done < steps->iterations) return;
  steps->response.step_ms[steps->response.n_step_ms++] =
      (float)((double)steps->busy_ns / 1e6 / (double)steps->done);
  steps->done = 0;
  steps->busy_ns = 0;
}

ged_status_t ged_steps_begin_slice(ged_steps_t *steps, const ged_model_t *model,
                                   ged_region_t *const *variables, const ged_step_hooks_t *hooks,
                                   const ged_cancel_t *cancel) {
  if (!ged_steps_interrupted(steps)) GED_TRY(ged_cancel_check(cancel));
  if (!steps->output_data) GED_TRY(add_known_outputs(steps, cancel));
  if (!*steps->response.device)
    steps->response.device = (char *)ged_model_describe_device(model, &steps->arena);
  steps->slice =
      (slice_t){hooks ? *hooks : (ged_step_hooks_t){0},
                model,
                {steps->input_data, steps->output_data, variables, .timed = steps->profiler,
                 .cancel = cancel, .before_step = before_step, .after_step = after_step,
                 .data = steps, .types = steps->types, .abandon = &steps->abandon}};
  if (ged_tensor_infos_open(steps->message->outputs, steps->message->n_outputs))
    steps->slice.loop.before_commit = before_commit;
  return GED_OK;
}

ged_loop_t *ged_steps_loop(ged_steps_t *steps) {
  if (steps->slice.declined || ged_steps_finished(steps)) return NULL;
  steps->slice.loop.iterations = steps->iterations - steps->done;
  return &steps->slice.loop;
}

ged_status_t ged_steps_count(ged_steps_t *steps, ged_status_t status, uint64_t count, int64_t ns) {
  if (steps->slice.failure) ged_status_free(status);
  GED_TRY(steps->slice.failure ? steps->slice.failure : status);
  account(steps, count, ns);
  if (steps->slice.hooks.data || !ged_steps_finished(steps)) return GED_OK;
  return add_open_outputs(steps, steps->slice.model);
}

ged_status_t ged_steps_next(ged_steps_t *steps, ged_model_t *model, ged_context_t *context,
                            ged_region_t *const *variables, const ged_step_hooks_t *hooks,
                            const ged_cancel_t *cancel) {
  GED_TRY(ged_steps_begin_slice(steps, model, variables, hooks, cancel));
  steps->resume_point.after_ns = ged_now_ns() + GED_SLICE_NS;
  for (ged_loop_t *loop; (loop = ged_steps_loop(steps));) {
    loop->resume_point = &steps->resume_point;
    uint64_t count;
    int64_t start = ged_now_ns();
    ged_status_t status = ged_model_loop(model, context, loop, &count);
    GED_TRY(ged_steps_count(steps, status, count, ged_now_ns() - start));
    if (ged_steps_interrupted(steps)) break;
  }
  return GED_OK;
}

ged_status_t ged_steps_render_trace(ged_steps_t *steps) {
  return steps->profiler ? ged_profiler_render(steps->profiler, &steps->response.trace) : GED_OK;
}

void ged_steps_abandon(ged_steps_t *steps) { ged_cancel(&steps->abandon); }

void ged_steps_limit_outputs(ged_steps_t *steps, ged_status_t (*check)(size_t bytes)) {
  steps->check_outputs = check;
}

bool ged_steps_interrupted(const ged_steps_t *steps) { return steps->resume_point.program; }

bool ged_steps_finished(const ged_steps_t *steps) {
  return steps->response.n_step_ms == steps->repeat;
}

uint64_t ged_steps_left(const ged_steps_t *steps) {
  uint64_t all;
  if (__builtin_mul_overflow(steps->repeat - steps->response.n_step_ms, steps->iterations, &all))
    return UINT64_MAX;
  return all - steps->done;
}

Ged__V1__RunGraphResponse *ged_steps_response(ged_steps_t *steps) { return &steps->response; }

size_t ged_steps_output_bytes(const ged_steps_t *steps) {
  size_t bytes = 0;
  for (size_t i = 0; i < steps->message->n_outputs; i++)
    bytes += steps->response.n_outputs ? steps->response.outputs[i]->data.len
                                       : ged_tensor_info_bytes(steps->message->outputs[i]);
  return bytes;
}
