#include "clients/gectl/selftest/selftest.h"

#include <inttypes.h>
#include <math.h>

#include "clients/gectl/local.h"
#include "clients/gectl/onednn.h"
#include "clients/gectl/output.h"
#include "clients/gectl/remote.h"
#include "clients/gectl/selftest/cases.h"
#include "clients/gectl/selftest/table.h"
#include "taskgen/compile.h"

/* A few roundings, and for float32 too little for a product in HF32. Integers must be equal. */
static const double tolerances[GED_DTYPE_END] = {
    [GED_F64] = 1e-12, [GED_F32] = 5e-5, [GED_F16] = 4e-3, [GED_BF16] = 3e-2};

/* Relative to what was expected, or absolute where that is less than 1. */
static double error_at(ged_dtype_t dtype, const void *got, const void *wanted, int64_t i) {
  if (!ged_dtype_in(dtype, GED_FLOATS) &&
      ged_get_int(dtype, got, i) != ged_get_int(dtype, wanted, i))
    return fmax(1, fabs(ged_get_real(dtype, got, i) - ged_get_real(dtype, wanted, i)));
  double a = ged_get_real(dtype, got, i), b = ged_get_real(dtype, wanted, i);
  if (a == b || (isnan(a) && isnan(b))) return 0;
  return isfinite(a) && isfinite(b) ? fabs(a - b) / fmax(1, fabs(b)) : INFINITY;
}

static ged_status_t compare(const Ged__V1__Tensor *got, const Ged__V1__Tensor *wanted,
                            ged_arena_t *arena, ged_trial_t *trial) {
  if (got->dtype != wanted->dtype || got->data.len != wanted->data.len)
    return ged_error(GED_INTERNAL, "%s is not of the host's type and size", wanted->name);
  ged_dtype_t dtype = (ged_dtype_t)wanted->dtype;
  for (int64_t i = 0; i < (int64_t)(wanted->data.len / ged_dtype_size(dtype)); i++) {
    double error = error_at(dtype, got->data.data, wanted->data.data, i);
    if (error > tolerances[dtype] && (!trial->detail || error > trial->error)) {
      trial->verdict = GED_TRIAL_DIFFERS;
      trial->detail = ged_arena_printf(arena, "%s[%" PRId64 "] is %.9g, and %.9g on the host",
                                       wanted->name, i, ged_get_real(dtype, got->data.data, i),
                                       ged_get_real(dtype, wanted->data.data, i));
    }
    trial->error = fmax(trial->error, error);
  }
  return GED_OK;
}

static ged_status_t compare_with_host(ged_invocation_t *invocation, const ged_onnx_model_t *model,
                                      const Ged__V1__RunGraphRequest *request,
                                      const Ged__V1__RunGraphResponse *got, ged_trial_t *trial) {
  static const ged_compile_hooks_t hooks = {.env.evaluate = ged_host_evaluate};
  ged_options_t options;
  GED_TRY(ged_options_parse(NULL, &invocation->arena, &options));
  ged_plan_t *plan;
  GED_TRY(ged_compile(&(ged_skeleton_t){model->skeleton, model->skeleton_size}, &options, &hooks,
                      &plan));
  ged_steps_t *steps = NULL;
  ged_status_t status = ged_steps_create(plan, request, NULL, &steps);
  if (!status) status = ged_local_run(invocation, plan, NULL, NULL, steps);
  const Ged__V1__RunGraphResponse *wanted = status ? NULL : ged_steps_response(steps);
  if (wanted && wanted->n_outputs != got->n_outputs)
    status = ged_error(GED_INTERNAL, "the daemon gave %zu outputs", got->n_outputs);
  for (size_t i = 0; !status && wanted && i < wanted->n_outputs; i++)
    status = compare(got->outputs[i], wanted->outputs[i], &invocation->arena, trial);
  ged_steps_destroy(steps);
  ged_plan_release(plan);
  return status;
}

static ged_status_t try_case(ged_remote_t *remote, const ged_case_t *test, ged_trial_t *trial) {
  ged_invocation_t *invocation = remote->invocation;
  ged_case_graph_t graph;
  GED_TRY(ged_case_graph(test, trial->dtype, &invocation->arena, &graph));
  Ged__V1__RunOptions options = GED__V1__RUN_OPTIONS__INIT;
  options.raw_outputs = true;
  options.iterations_per_loop = test->iterations;
  Ged__V1__RunGraphRequest request = GED__V1__RUN_GRAPH_REQUEST__INIT;
  request.options = &options;
  request.inputs = graph.inputs.data;
  request.n_inputs = graph.inputs.size;

  invocation->name = ged_arena_printf(&invocation->arena, "selftest: %s, %s", test->name,
                                      ged_dtype_name(trial->dtype));
  Ged__V1__BuildGraphResponse *build;
  Ged__V1__RunGraphResponse *result;
  GED_TRY(ged_remote_build(remote, &(ged_model_file_t){invocation, graph.model}, &build));
  if (build->plan->host_node_count)
    return ged_error(GED_UNIMPLEMENTED, "the daemon leaves it to the host engine");
  GED_TRY(ged_remote_seed(remote, build->plan));
  GED_TRY(ged_remote_run(remote, build->plan, &request, &result));
  return compare_with_host(invocation, &graph.model, &request, result, trial);
}

/* A case that fails is a finding, unless the daemon is gone or gectl was interrupted. */
static ged_status_t add_trial(ged_remote_t *remote, const ged_case_t *test, ged_dtype_t dtype,
                              ged_findings_t *findings) {
  ged_arena_t *arena = &remote->invocation->arena;
  ged_trial_t trial = {test->name, dtype};
  ged_status_t status;
  do status = try_case(remote, test, &trial);
  while (ged_remote_retry(remote, &status));
  ged_remote_leave(remote);
  if (status) {
    trial.verdict = GED_TRIAL_FAILED;
    trial.detail = ged_arena_strdup(arena, ged_status_message(status));
  }
  GED_PUSH(arena, &findings->trials, trial);
  findings->bad += trial.verdict != GED_TRIAL_OK;
  if (ged_status_code(status) == GED_UNAVAILABLE || ged_status_code(status) == GED_CANCELLED)
    return status;
  ged_status_free(status);
  return GED_OK;
}

static ged_status_t try_all(ged_remote_t *remote, ged_findings_t *findings) {
  ged_arena_t *arena = &remote->invocation->arena;
  Ged__V1__GetStatsRequest request = GED__V1__GET_STATS_REQUEST__INIT;
  ged_status_t status;
  do
    status = ged_channel_call(remote->channel, "GetStats", &request.base, arena,
                              (void **)&findings->daemon);
  while (ged_remote_retry(remote, &status));
  if (status) return status;
  for (const ged_case_t *test = ged_cases; test->name; test++)
    for (ged_dtype_t dtype = 0; dtype < GED_DTYPE_END; dtype++)
      if (test->dtypes >> dtype & 1) GED_TRY(add_trial(remote, test, dtype, findings));
  return GED_OK;
}

static ged_status_t write_target(ged_invocation_t *invocation, const ged_rates_t *measured) {
  const char *text = measured->target_file;
  if (!text) return ged_error(GED_INTERNAL, "no rate could be measured");
  return ged_output_write(invocation->plan_out, (ged_file_t){(const uint8_t *)text, strlen(text)},
                          &invocation->arena);
}

ged_status_t ged_selftest(ged_invocation_t *invocation) {
  GED_TRY(ged_onednn_load());
  ged_remote_t remote;
  ged_findings_t findings = {0};
  ged_status_t status = ged_remote_open(invocation, &remote);
  invocation->backend = invocation->device_ids = NULL; /* What this process runs is the host's. */
  if (!status) status = try_all(&remote, &findings);
  if (!status) status = ged_measure_rates(&remote, &findings.measured);
  ged_remote_close(&remote);
  if (findings.trials.size) ged_findings_print(&findings, invocation->json);
  if (!status && invocation->plan_out) status = write_target(invocation, &findings.measured);
  if (status || !findings.bad) return status;
  return ged_error(GED_INTERNAL, "%zu of the %zu cases differ from the host or failed",
                   findings.bad, findings.trials.size);
}
