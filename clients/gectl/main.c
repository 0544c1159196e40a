/* gectl's commands. Each prints only after it has left the daemon, so that a closed pipe cannot
 * strand a session. */
#include "clients/gectl/data.h"
#include "clients/gectl/launch.h"
#include "clients/gectl/local.h"
#include "clients/gectl/mpi/world.h"
#include "clients/gectl/onednn.h"
#include "clients/gectl/output.h"
#include "clients/gectl/overwrites.h"
#include "clients/gectl/page/page.h"
#include "clients/gectl/profiling.h"
#include "clients/gectl/remote.h"
#include "clients/gectl/report.h"
#include "clients/gectl/selftest/selftest.h"
#include "clients/gectl/terminal.h"
#include "clients/gectl/times.h"

enum { EXIT_REFUSED = 1, EXIT_USAGE = 2 };

static const char *model_name(const ged_invocation_t *invocation) {
  if (invocation->name && *invocation->name) return invocation->name;
  const char *slash = strrchr(invocation->path, '/');
  return slash ? slash + 1 : invocation->path;
}

static ged_status_t write_page(ged_invocation_t *invocation, ged_file_t file,
                               const Ged__V1__BuildGraphResponse *build) {
  ged_plan_t *plan;
  GED_TRY(ged_plan_open(file.data, file.size, NULL, &plan));
  ged_status_t status =
      ged_page_write(invocation->html, model_name(invocation), plan, build, &invocation->arena);
  ged_plan_release(plan);
  return status;
}

/* That a model does not fit is an answer too, and says what would help. */
static ged_status_t refuse_on_page(ged_invocation_t *invocation, ged_status_t refusal) {
  if (!invocation->html || ged_status_code(refusal) != GED_RESOURCE_EXHAUSTED) return refusal;
  ged_status_t written = ged_page_write_refusal(invocation->html, model_name(invocation),
                                                ged_status_message(refusal), &invocation->arena);
  if (written) refusal = ged_status_wrap(refusal, "%s; and", ged_status_message(written));
  ged_status_free(written);
  return refusal;
}

static ged_status_t compile(ged_invocation_t *invocation) {
  GED_TRY(ged_profiling_from_environment(invocation));
  ged_model_file_t model;
  GED_TRY(ged_model_file_open(invocation, &model));
  GED_TRY(ged_overwrites_check(invocation, &model));
  ged_remote_t remote;
  Ged__V1__BuildGraphResponse *build = NULL;
  ged_file_t plan = {0};
  ged_status_t status = ged_remote_open(invocation, &remote);
  do {
    if (!status) status = ged_remote_build(&remote, &model, &build);
    if (!status && (invocation->plan_out || invocation->html))
      status = ged_remote_fetch_plan(&remote, build->plan, &plan);
  } while (ged_remote_retry(&remote, &status));
  ged_remote_close(&remote);
  if (!build) status = refuse_on_page(invocation, ged_model_file_explain(&model, status));
  if (!status && invocation->plan_out)
    status = ged_output_write(invocation->plan_out, plan, &invocation->arena);
  if (!status && invocation->plan_out)
    ged_times_save(invocation->plan_out, build, &invocation->arena);
  if (!status && invocation->html) status = write_page(invocation, plan, build);
  GED_TRY(status);
  if (invocation->brief && !invocation->json)
    ged_report_brief(model_name(invocation), build->plan);
  else
    ged_report_build(build, NULL, invocation->json);
  return GED_OK;
}

/* What a run needs once its plan is known: the weights, a batch, and inputs if --data gave none. */
static ged_status_t gather(ged_model_file_t *model, const Ged__V1__PlanSummary *plan,
                           Ged__V1__RunGraphRequest *request, ged_file_t **out_weights) {
  GED_TRY(ged_model_file_weights(model, plan, out_weights));
  ged_invocation_t *invocation = model->invocation;
  request->options->profile = plan->profiling;
  GED_TRY(ged_data_generate_batch(invocation, plan, request));
  return invocation->data ? GED_OK : ged_data_generate(invocation, plan, request);
}

static ged_status_t present(ged_invocation_t *invocation, const Ged__V1__BuildGraphResponse *build,
                            const Ged__V1__RunGraphResponse *result) {
  if (invocation->out) GED_TRY(ged_data_write(result, invocation->out, &invocation->arena));
  if (invocation->trace)
    GED_TRY(ged_output_write(invocation->trace, (ged_file_t){result->trace.data, result->trace.len},
                             &invocation->arena));
  ged_report_build(build, result, invocation->json);
  return GED_OK;
}

static ged_status_t run_remotely(ged_model_file_t *model, Ged__V1__RunGraphRequest *request) {
  ged_remote_t remote;
  Ged__V1__BuildGraphResponse *build = NULL;
  Ged__V1__RunGraphResponse *result = NULL;
  ged_file_t *weights = NULL;
  const ged_inputs_t *inputs = &model->invocation->inputs;
  ged_status_t status = ged_remote_open(model->invocation, &remote);
  do {
    if (!status) status = ged_remote_build(&remote, model, &build);
    if (!status && !weights) status = gather(model, build->plan, request, &weights);
    if (!status) status = ged_inputs_check_unchanged(inputs);
    if (!status) status = ged_remote_bind(&remote, build->plan, weights);
    if (!status) status = ged_inputs_check_unchanged(inputs);
    if (!status) status = ged_remote_seed(&remote, build->plan);
    if (!status) status = ged_remote_run(&remote, build->plan, request, &result);
  } while (ged_remote_retry(&remote, &status));
  ged_remote_keep_if_cut_short(&remote, status);
  ged_remote_close(&remote);
  return status ? status : present(model->invocation, build, result);
}

static ged_status_t run_plan(ged_model_file_t *model, Ged__V1__RunGraphRequest *request,
                             ged_plan_t *plan) {
  GED_TRY(ged_local_check(plan, model));
  GED_TRY(ged_onednn_load());
  Ged__V1__PlanSummary summary = ged_plan_summary(plan);
  Ged__V1__BuildGraphResponse build = GED__V1__BUILD_GRAPH_RESPONSE__INIT;
  build.cache = GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_HIT;
  build.plan = &summary;
  ged_file_t *weights;
  GED_TRY(gather(model, &summary, request, &weights));
  ged_invocation_t *invocation = model->invocation;
  const ged_link_t *link;
  GED_TRY(ged_launch_join(invocation, plan, weights, request, &link));
  ged_steps_t *steps;
  GED_TRY(ged_steps_create(plan, request, NULL, &steps));
  ged_status_t status = ged_local_run(invocation, plan, weights, link, steps);
  Ged__V1__RunGraphResponse *result = ged_steps_response(steps);
  if (!status && link)
    status = ged_launch_collect(link, ged_plan_message(plan), result, &invocation->arena);
  if (!status && !(link && link->rank)) status = present(invocation, &build, result);
  ged_steps_destroy(steps);
  return status;
}

static ged_status_t run(ged_invocation_t *invocation) {
  GED_TRY(ged_launch_check(invocation));
  Ged__V1__RunOptions options = GED__V1__RUN_OPTIONS__INIT;
  options.repeat = invocation->repeat;
  options.iterations_per_loop = invocation->iterations_per_loop;
  options.trace = invocation->trace != NULL;
  if (!invocation->plan) GED_TRY(ged_profiling_from_environment(invocation));
  Ged__V1__RunGraphRequest request = GED__V1__RUN_GRAPH_REQUEST__INIT;
  request.options = &options;
  ged_model_file_t model;
  GED_TRY(ged_model_file_open(invocation, &model));
  if (invocation->data) GED_TRY(ged_data_read(&model, &request));
  GED_TRY(ged_overwrites_check(invocation, &model));
  if (!invocation->plan) return run_remotely(&model, &request);
  ged_plan_t *plan;
  GED_TRY(ged_local_open_plan(invocation->plan, &plan));
  ged_status_t status = run_plan(&model, &request, plan);
  ged_plan_release(plan);
  return status;
}

static ged_status_t inspect(ged_invocation_t *invocation) {
  GED_TRY(ged_overwrites_check(invocation, NULL));
  ged_plan_t *plan;
  GED_TRY(ged_local_open_plan(invocation->path, &plan));
  ged_status_t status = GED_OK;
  if (invocation->html)
    status = ged_page_write(invocation->html, model_name(invocation), plan,
                            ged_times_load(invocation->path, plan, &invocation->arena),
                            &invocation->arena);
  Ged__V1__PlanSummary summary = ged_plan_summary(plan);
  if (!status && invocation->brief && !invocation->json)
    ged_report_brief(model_name(invocation), &summary);
  else if (!status)
    ged_report_plan(plan, invocation->json);
  ged_plan_release(plan);
  return status;
}

static ged_status_t verify(ged_invocation_t *invocation) {
  ged_plan_t *plan;
  GED_TRY(ged_local_open_plan(invocation->path, &plan));
  ged_print_text(stdout, invocation->path);
  puts(": ok");
  ged_plan_release(plan);
  return GED_OK;
}

static ged_status_t ask(ged_invocation_t *invocation, const char *method,
                        const ProtobufCMessage *request, void *out) {
  ged_arena_t *arena = &invocation->arena;
  ged_remote_t remote;
  ged_status_t status = ged_remote_open(invocation, &remote);
  do {
    remote.is_unrepeatable = invocation->accept_rollback; /* It might accept a later one too. */
    if (!status) status = ged_channel_call(remote.channel, method, request, arena, out);
  } while (ged_remote_retry(&remote, &status));
  if (remote.private_daemon.pid)
    fputs("gectl: no daemon was found, so this is a private one that has just started\n", stderr);
  ged_remote_close(&remote);
  return status;
}

static ged_status_t sessions(ged_invocation_t *invocation) {
  Ged__V1__ListSessionsResponse *list;
  Ged__V1__ListSessionsRequest request = GED__V1__LIST_SESSIONS_REQUEST__INIT;
  GED_TRY(ask(invocation, "ListSessions", &request.base, &list));
  ged_report_sessions(list, invocation->json);
  return GED_OK;
}

static ged_status_t close_session(ged_invocation_t *invocation) {
  Ged__V1__CloseSessionRequest request = GED__V1__CLOSE_SESSION_REQUEST__INIT;
  request.session_id = (char *)invocation->path;
  return ask(invocation, "CloseSession", &request.base, NULL);
}

static ged_status_t unload(ged_invocation_t *invocation) {
  Ged__V1__UnloadSessionRequest request = GED__V1__UNLOAD_SESSION_REQUEST__INIT;
  request.session_id = (char *)invocation->path;
  return ask(invocation, "UnloadSession", &request.base, NULL);
}

static ged_status_t stats(ged_invocation_t *invocation) {
  Ged__V1__Stats *figures;
  Ged__V1__GetStatsRequest request = GED__V1__GET_STATS_REQUEST__INIT;
  GED_TRY(ask(invocation, "GetStats", &request.base, &figures));
  ged_report_stats(figures, invocation->json);
  return GED_OK;
}

static ged_status_t checkpoint(ged_invocation_t *invocation) {
  Ged__V1__CheckpointVariablesRequest request = GED__V1__CHECKPOINT_VARIABLES_REQUEST__INIT;
  request.session_id = (char *)invocation->path;
  request.accept_rollback = invocation->accept_rollback;
  Ged__V1__CheckpointVariablesResponse *written;
  GED_TRY(ask(invocation, "CheckpointVariables", &request.base, &written));
  ged_report_checkpoint(written, invocation->json);
  return GED_OK;
}

static ged_status_t carry_out(ged_invocation_t *invocation) {
  static ged_status_t (*const commands[GED_COMMAND_COUNT])(ged_invocation_t *) = {
      [GED_COMMAND_COMPILE] = compile,       [GED_COMMAND_RUN] = run,
      [GED_COMMAND_INSPECT] = inspect,       [GED_COMMAND_VERIFY] = verify,
      [GED_COMMAND_SESSIONS] = sessions,     [GED_COMMAND_STATS] = stats,
      [GED_COMMAND_CLOSE] = close_session,   [GED_COMMAND_CHECKPOINT] = checkpoint,
      [GED_COMMAND_SELFTEST] = ged_selftest, [GED_COMMAND_UNLOAD] = unload,
  };
  if (invocation->help)
    ged_invocation_print_help(invocation);
  else if (invocation->version)
    puts("gectl " GED_VERSION);
  else
    GED_TRY(commands[invocation->command](invocation));
  return fflush(stdout) || ferror(stdout) ? ged_file_error("standard output") : GED_OK;
}

int main(int count, char **words) {
  /* Each line is written whole, because the ranks under mpirun share one standard error. */
  setlinebuf(stderr);
  ged_invocation_t invocation;
  ged_status_t status = ged_invocation_parse(words + (count > 0), &invocation);
  bool misused = status;
  if (!status) status = carry_out(&invocation);
  if (status) {
    fputs("gectl: ", stderr);
    ged_print_text(stderr, ged_status_message(status));
    fputs(misused ? "\nTry gectl --help.\n" : "\n", stderr);
  }
  int exit_status = misused ? EXIT_USAGE : status ? EXIT_REFUSED : 0;
  ged_status_free(status);
  ged_invocation_clear(&invocation);
  ged_mpi_leave(exit_status);
  return exit_status;
}
