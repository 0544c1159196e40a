#include "clients/gectl/local.h"

#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "clients/gectl/data.h"
#include "core/plan/group.h"
#include "core/target/options.h"

ged_status_t ged_local_open_plan(const char *path, ged_plan_t **out) {
  ged_file_t file;
  GED_TRY(ged_file_map(path, &file));
  ged_status_t status = ged_plan_open(file.data, file.size, NULL, out);
  ged_file_unmap(&file);
  return ged_status_wrap(status, "%s", path);
}

static ged_status_t check_shapes_of(Ged__V1__TensorInfo *const *infos, size_t count,
                                    const ged_options_t *options, size_t *matched) {
  for (size_t i = 0; i < count; i++) {
    const ged_input_shape_t *shape = ged_options_input_shape(options, infos[i]->name);
    if (!shape) continue;
    ++*matched;
    ged_type_t given = {(ged_dtype_t)infos[i]->dtype, shape->rank};
    memcpy(given.dims, shape->dims, sizeof given.dims);
    GED_TRY(ged_status_wrap(ged_tensor_info_accept(infos[i], &given), "input \"%s\"", shape->name));
  }
  return GED_OK;
}

static ged_status_t check_shapes(const Ged__V1__Plan *plan, const ged_options_t *options) {
  size_t matched = 0;
  GED_TRY(check_shapes_of(plan->inputs, plan->n_inputs, options, &matched));
  for (size_t i = 0; i < plan->n_queues; i++)
    GED_TRY(
        check_shapes_of(plan->queues[i]->tensors, plan->queues[i]->n_tensors, options, &matched));
  if (matched >= options->input_shape_count) return GED_OK;
  return ged_invalid("input_shape names an input that the plan does not have");
}

ged_status_t ged_local_check(const ged_plan_t *plan, const ged_model_file_t *model) {
  ged_invocation_t *invocation = model->invocation;
  ged_digest_t digest = ged_digest(model->onnx.skeleton, model->onnx.skeleton_size);
  if (strcmp(ged_digest_hex(&digest).text, ged_plan_message(plan)->graph_digest) != 0)
    return ged_error(GED_FAILED_PRECONDITION, "%s was compiled from another graph than that of %s",
                     invocation->plan, invocation->path);
  ged_options_t options;
  GED_TRY(ged_options_parse(&invocation->options, &invocation->arena, &options));
  if (ged_plan_needs_group(plan) && !options.alone) GED_TRY(ged_plan_check_group(plan, NULL, 0, 0));
  return check_shapes(ged_plan_message(plan), &options);
}

static ged_status_t seed_variable(ged_device_t *device, const Ged__V1__PlanSummary *plan,
                                  size_t index, ged_region_t *out) {
  ged_arena_t scratch = {0};
  Ged__V1__Tensor *tensor;
  ged_status_t status = ged_data_generate_variable(plan, index, &scratch, &tensor);
  if (!status) status = ged_region_alloc(device, tensor->data.len, tensor->name, out);
  if (!status) status = ged_region_write(out, 0, tensor->data.data, tensor->data.len);
  ged_arena_clear(&scratch);
  return status;
}

static ged_cancel_t timed_out;

static void note_timeout(int number) {
  (void)number;
  ged_cancel(&timed_out);
}

/* 0 stops the timer. */
static void set_timeout(int64_t ms) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = note_timeout, .sa_flags = SA_RESTART}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {ms / 1000, ms % 1000 * 1000}}, NULL);
}

static ged_status_t run_steps(const ged_plan_t *plan, ged_steps_t *steps, ged_model_t *model,
                              ged_device_t *device, ged_context_t *context, ged_arena_t *arena) {
  Ged__V1__PlanSummary summary = ged_plan_summary(plan);
  ged_region_t *regions = GED_NEW(arena, ged_region_t, summary.n_variables);
  ged_region_t **variables = GED_NEW(arena, ged_region_t *, summary.n_variables);
  ged_status_t status = GED_OK;
  for (size_t i = 0; i < summary.n_variables && !status; i++)
    status = seed_variable(device, &summary, i, variables[i] = &regions[i]);
  while (!status && !ged_steps_finished(steps))
    status = ged_steps_next(steps, model, context, variables, NULL, &timed_out);
  for (size_t i = 0; i < summary.n_variables; i++) ged_region_free(device, &regions[i]);
  return status ? status : ged_steps_render_trace(steps);
}

ged_status_t ged_local_run(ged_invocation_t *invocation, ged_plan_t *plan,
                           const ged_file_t *weights, const ged_link_t *link, ged_steps_t *steps) {
  size_t count = ged_plan_message(plan)->n_weights;
  const void **weight_data = GED_NEW(&invocation->arena, const void *, count);
  for (size_t i = 0; i < count; i++) weight_data[i] = weights[i].data;
  /* As in a daemon, so that a loop that collects for ever ends in an error. */
  ged_budget_t budget = {(size_t)sysconf(_SC_PHYS_PAGES) / 5 * 4 * (size_t)sysconf(_SC_PAGESIZE)};
  ged_device_t *device = NULL;
  ged_context_t *context = NULL;
  ged_model_t *model = NULL;
  ged_status_t status =
      ged_device_open(&(ged_device_options_t){invocation->backend, (int)invocation->threads,
                                              &budget, .link = link, invocation->device_ids},
                      &device);
  set_timeout(invocation->timeout_ms);
  if (!status) status = ged_context_create(device, &context);
  if (!status) status = ged_model_load(context, plan, weight_data, &timed_out, &model);
  if (!status) status = ged_inputs_check_unchanged(&invocation->inputs);
  if (!status) status = run_steps(plan, steps, model, device, context, &invocation->arena);
  set_timeout(0);
  ged_model_destroy(model);
  ged_context_destroy(context);
  ged_device_close(device);
  if (!status || !ged_cancelled(&timed_out)) return status;
  ged_status_free(status);
  return ged_invocation_timed_out(invocation);
}
