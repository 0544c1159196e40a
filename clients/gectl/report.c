#include "clients/gectl/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "clients/gectl/cache.h"
#include "clients/gectl/deployment.h"
#include "clients/gectl/estimate.h"
#include "clients/gectl/rows.h"
#include "core/base/alloc.h"
#include "core/os/json.h"
#include "core/plan/ranks.h"
#include "core/plan/specialize.h"
#include "core/plan/task.h"

enum { SHOWN_TENSORS = 4, SHOWN_VALUES = 4, SHOWN_OPS = 8, SHOWN_NODES = 8 };

static void json_line(const ProtobufCMessage *message, ged_json_style_t style) {
  ged_json_print(stdout, message, style);
  putchar('\n');
}

static const char *build_word(Ged__V1__BuildKind build) {
  switch (build) {
  case GED__V1__BUILD_KIND__BUILD_KIND_UNKNOWN_SHAPE: return "unknown-shape";
  case GED__V1__BUILD_KIND__BUILD_KIND_DYNAMIC_SHAPE: return "dynamic-shape";
  case GED__V1__BUILD_KIND__BUILD_KIND_HOST_CPU: return "host-cpu";
  default: return "known-shape";
  }
}

json_t *ged_message_json(const ProtobufCMessage *message) {
  char *text;
  size_t size;
  FILE *stream = ged_allocated(open_memstream(&text, &size));
  ged_json_print(stream, message, GED_JSON_PLAIN);
  fclose(stream);
  json_t *value = json_loadb(text, size, 0, NULL);
  free(text);
  return value;
}

static void add_run_json(json_t *root, const Ged__V1__RunGraphResponse *run) {
  json_object_set_new(root, "gear", run->gear ? ged_message_json(&run->gear->base) : json_null());
  json_object_set_new(root, "device", json_string(run->device));
  json_t *shapes = json_array();
  for (size_t i = 0; i < run->n_outputs; i++) {
    json_t *dims = json_array();
    for (size_t axis = 0; axis < run->outputs[i]->n_dims; axis++)
      json_array_append_new(dims, json_integer(run->outputs[i]->dims[axis]));
    json_array_append_new(shapes, dims);
  }
  json_object_set_new(root, "output_shapes", shapes);
  json_t *times = json_array();
  for (size_t i = 0; i < run->n_step_ms; i++)
    json_array_append_new(times, json_real(run->step_ms[i]));
  json_object_set_new(root, "step_ms", times);
  json_t *profiles = json_array();
  for (size_t i = 0; i < run->n_profiles; i++)
    json_array_append_new(profiles, ged_message_json(&run->profiles[i]->base));
  json_object_set_new(root, "profiles", profiles);
}

/* The plan's summary, with the build's and the run's figures beside its own. */
static void print_build_json(const Ged__V1__BuildGraphResponse *build,
                             const Ged__V1__RunGraphResponse *run) {
  json_t *root = ged_message_json(&build->plan->base), *passes = json_array();
  ged_add_cache_json(root, build);
  json_object_set_new(root, "build", json_string(build_word(build->plan->build)));
  for (size_t i = 0; i < build->n_passes; i++)
    json_array_append_new(passes, ged_message_json(&build->passes[i]->base));
  json_object_set_new(root, "passes", passes);
  if (run) add_run_json(root, run);
  json_dumpf(root, stdout, JSON_COMPACT | JSON_REAL_PRECISION(6));
  putchar('\n');
  json_decref(root);
}

static void print_values(const ged_type_t *type, const void *data) {
  int64_t count = ged_type_elements(type);
  for (int64_t i = 0; i < count && i < SHOWN_VALUES; i++) {
    fputs(i ? ", " : " = ", stdout);
    if (ged_dtype_in(type->dtype, GED_SIGNED))
      printf("%" PRId64, ged_get_int(type->dtype, data, i));
    else if (ged_dtype_in(type->dtype, GED_FLOATS))
      printf("%g", ged_get_real(type->dtype, data, i));
    else
      printf("%" PRIu64, (uint64_t)ged_get_int(type->dtype, data, i));
  }
  if (count > SHOWN_VALUES) fputs(", ...", stdout);
}

static void print_result(const Ged__V1__Tensor *tensor) {
  ged_type_t type;
  ged_status_t status = ged_type_make(tensor->dtype, tensor->dims, tensor->n_dims, &type);
  if (!status) printf(" %s", GED_TYPE_TEXT(&type));
  if (!status && tensor->data.len == (size_t)ged_type_bytes(&type))
    print_values(&type, tensor->data.data);
  ged_status_free(status);
}

static void print_type(const Ged__V1__TensorInfo *info) {
  ged_type_t type;
  ged_status_t status = ged_tensor_info_read(info, &type);
  if (!status) printf(" %s", GED_TYPE_TEXT(&type));
  ged_status_free(status);
}

/* `values` may be NULL. */
static void print_tensors(const char *title, Ged__V1__TensorInfo *const *infos, size_t count,
                          Ged__V1__Tensor *const *values) {
  for (size_t i = 0; i < count && i < SHOWN_TENSORS; i++) {
    ged_label(i ? "" : title);
    ged_print_text(stdout, infos[i]->name);
    if (values)
      print_result(values[i]);
    else
      print_type(infos[i]);
    putchar('\n');
  }
  if (count > SHOWN_TENSORS) ged_row("", "and %zu more", count - SHOWN_TENSORS);
}

static void print_variables(const Ged__V1__PlanSummary *plan) {
  size_t bytes = 0, assigned = 0;
  for (size_t i = 0; i < plan->n_variables; i++) {
    const Ged__V1__TensorInfo *info = plan->variables[i]->info;
    ged_type_t type;
    ged_status_t status = ged_type_make(info->dtype, info->dims, info->n_dims, &type);
    if (!status) bytes += (size_t)ged_type_bytes(&type);
    ged_status_free(status);
    assigned += plan->variables[i]->assigned != 0;
  }
  ged_row("variables", "%s in %zu, of which a step changes %zu", SIZE(bytes), plan->n_variables,
          assigned);
}

static void print_gears(const Ged__V1__PlanSummary *plan, const Ged__V1__RunGraphResponse *run) {
  ged_label("gears");
  for (size_t i = 0; i < plan->n_gears; i++) {
    if (i) fputs("; ", stdout);
    ged_gear_print(stdout, plan->gears[i]->values, plan->gears[i]->n_values);
  }
  putchar('\n');
  if (!run || !run->gear) return;
  ged_label("gear");
  ged_gear_print(stdout, run->gear->values, run->gear->n_values);
  putchar('\n');
}

static void print_host_nodes(const Ged__V1__PlanSummary *plan) {
  ged_row("on host", "%u node%s that the device lacks", plan->host_node_count,
          ged_plural(plan->host_node_count));
  for (size_t i = 0; i < plan->n_host_nodes && i < SHOWN_NODES; i++)
    ged_text_row("", plan->host_nodes[i]);
  if (plan->host_node_count > SHOWN_NODES)
    ged_row("", "and %u more", plan->host_node_count - SHOWN_NODES);
}

static void print_summary(const Ged__V1__PlanSummary *plan, const Ged__V1__RunGraphResponse *run) {
  ged_text_row("key", plan->key);
  ged_text_row("target", plan->target);
  ged_row("build", "%s, in %u program%s", build_word(plan->build), plan->program_count,
          ged_plural(plan->program_count));
  if (plan->n_gears) print_gears(plan, run);
  if (plan->host_node_count) print_host_nodes(plan);
  ged_row("tasks", "%u on %u stream%s, with %u event%s", plan->task_count, plan->stream_count,
          ged_plural(plan->stream_count), plan->event_count, ged_plural(plan->event_count));
  ged_row("arena", "%s%s", SIZE(plan->arena_bytes),
          plan->build > GED__V1__BUILD_KIND__BUILD_KIND_KNOWN_SHAPE
              ? ", or what a run's shapes need"
              : "");
  ged_row("weights", "%s on the device, from %zu tensor%s", SIZE(plan->weight_bytes),
          plan->n_weights, ged_plural(plan->n_weights));
  if (plan->n_variables) print_variables(plan);
  ged_row("memory", "%s%s%s", SIZE(plan->memory_bytes),
          plan->build > GED__V1__BUILD_KIND__BUILD_KIND_KNOWN_SHAPE ? " or more" : " in all",
          plan->deployment ? " on the largest rank, as are tasks, arena and weights" : "");
  ged_report_memory_kinds(plan);
  ged_report_deployment(plan);
  ged_report_estimate(plan);
  for (size_t i = 0; i < plan->n_queues; i++) {
    ged_text_row("queue", plan->queues[i]->name);
    print_tensors("", plan->queues[i]->tensors, plan->queues[i]->n_tensors, NULL);
  }
  print_tensors("inputs", plan->inputs, plan->n_inputs, NULL);
  print_tensors("outputs", plan->outputs, plan->n_outputs,
                run && run->n_outputs == plan->n_outputs ? run->outputs : NULL);
}

void ged_report_brief(const char *name, const Ged__V1__PlanSummary *plan) {
  ged_report_warnings(plan);
  ged_text_row("model", name);
  ged_text_row("target", plan->target);
  if (plan->deployment) ged_report_strategy(plan->deployment);
  const Ged__V1__MemoryByKind *memory = plan->estimate ? plan->estimate->memory : NULL;
  ged_label("memory");
  fputs(SIZE(plan->memory_bytes), stdout);
  if (plan->build > GED__V1__BUILD_KIND__BUILD_KIND_KNOWN_SHAPE) fputs(" or more", stdout);
  if (memory && memory->limit_bytes) printf(" of %s", SIZE(memory->limit_bytes));
  puts(plan->deployment ? " on the fullest device" : "");
  ged_report_memory_kinds(plan);
  ged_report_estimate(plan);
}

static void print_passes(const Ged__V1__BuildGraphResponse *build) {
  double total = 0;
  for (size_t i = 0; i < build->n_passes; i++) {
    const Ged__V1__PassReport *pass = build->passes[i];
    ged_label(i ? "" : "passes");
    printf("%9.2f ms %8u nodes  ", pass->ms, pass->nodes);
    ged_print_text(stdout, pass->name);
    putchar('\n');
    total += pass->ms;
  }
  if (build->n_passes) ged_row("", "%9.2f ms in all", total);
}

static int compare_floats(const void *a, const void *b) {
  return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static void print_times(const Ged__V1__RunGraphResponse *run) {
  if (*run->device) ged_text_row("ran on", run->device);
  size_t count = run->n_step_ms;
  if (count == 1) {
    ged_row("step", "%.3f ms", run->step_ms[0]);
    return;
  }
  float *sorted = ged_allocated(malloc(count * sizeof *sorted));
  memcpy(sorted, run->step_ms, count * sizeof *sorted);
  qsort(sorted, count, sizeof *sorted, compare_floats);
  ged_row("step", "%.3f ms, the median of %zu (%.3f to %.3f)",
          (sorted[count / 2] + sorted[(count - 1) / 2]) / 2, count, sorted[0], sorted[count - 1]);
  free(sorted);
}

/* Means, so that the phases add up. */
static void print_breakdown(const Ged__V1__RunGraphResponse *run) {
  size_t count = run->n_profiles, reduces = run->profiles[0]->n_all_reduce_ms;
  double gap = 0, before = 0, passes = 0, after = 0;
  for (size_t i = 0; i < count; i++) {
    const Ged__V1__StepProfile *profile = run->profiles[i];
    if (i) gap += profile->gap_ms / (double)(count - 1);
    before += profile->before_forward_ms / (double)count;
    passes += profile->forward_backward_ms / (double)count;
    after += profile->after_backward_ms / (double)count;
  }
  ged_row("profile", "the mean of %zu step%s", count, ged_plural(count));
  ged_row("", "%9.3f ms between steps", gap);
  ged_row("", "%9.3f ms before the forward start", before);
  ged_row("", "%9.3f ms from there to the backward end", passes);
  ged_row("", "%9.3f ms from there to the step's end", after);
  for (size_t index = 0; index < reduces; index++) {
    double total = 0;
    for (size_t i = 0; i < count; i++)
      if (index < run->profiles[i]->n_all_reduce_ms)
        total += run->profiles[i]->all_reduce_ms[index];
    ged_row("", "%9.3f ms of those in all-reduce %zu", total / (double)count, index);
  }
}

void ged_report_build(const Ged__V1__BuildGraphResponse *build,
                      const Ged__V1__RunGraphResponse *run, bool as_json) {
  ged_report_warnings(build->plan);
  if (as_json) {
    print_build_json(build, run);
    return;
  }
  ged_report_cache(build);
  print_summary(build->plan, run);
  print_passes(build);
  if (run) print_times(run);
  if (run && run->n_profiles) print_breakdown(run);
}

typedef struct {
  const char *name;
  size_t count;
} tally_t;

static int compare_tallies(const void *a, const void *b) {
  const tally_t *left = *(tally_t *const *)a, *right = *(tally_t *const *)b;
  if (left->count == right->count) return strcmp(left->name, right->name);
  return left->count < right->count ? 1 : -1;
}

/* A program's kernels, and the ops that they most often start with. */
static void print_kernels(const Ged__V1__Program *program) {
  ged_arena_t arena = {0};
  ged_map_t by_name = {0};
  GED_VEC(tally_t *) tallies = {0};
  size_t kernels = 0, groups = 0;
  for (size_t i = 0; i < program->n_tasks; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    if (!task->n_steps) continue;
    kernels++;
    groups += task->n_steps > 1;
    const char *op = task->steps[0]->op;
    void **tally = ged_map_slot(&by_name, &arena, op, strlen(op));
    if (!*tally)
      GED_PUSH(&arena, &tallies, *tally = ged_arena_copy(&arena, &(tally_t){op}, sizeof(tally_t)));
    ((tally_t *)*tally)->count++;
  }
  if (tallies.size) qsort(tallies.data, tallies.size, sizeof *tallies.data, compare_tallies);
  ged_row("", "%zu kernel%s, %zu of them fusion groups; %zu buffer%s; arena %s", kernels,
          ged_plural(kernels), groups, program->n_buffers, ged_plural(program->n_buffers),
          ged_program_is_open(program) ? "sized by each run"
                                       : SIZE(program->arena_bytes - program->swap_bytes));
  for (size_t i = 0; i < tallies.size && i < SHOWN_OPS; i++)
    ged_row("", "%8zu  %s", tallies.data[i]->count, tallies.data[i]->name);
  ged_arena_clear(&arena);
}

/* Its name and number, and the programs that may follow it. */
static void print_heading(const Ged__V1__Plan *plan, size_t number) {
  const Ged__V1__Program *program = plan->programs[number];
  ged_label("program");
  ged_print_text(stdout, program->name);
  printf(" (%zu)", number);
  const Ged__V1__Task *last = ged_program_control(program);
  for (size_t i = 0; last && i < last->n_targets; i++)
    printf("%s%u", i ? " or " : ", then ", last->targets[i]);
  putchar('\n');
}

static void print_programs(const Ged__V1__Plan *plan) {
  for (size_t i = 0; i < plan->n_programs; i++) {
    print_heading(plan, i);
    print_kernels(plan->programs[i]);
  }
}

void ged_report_plan(const ged_plan_t *plan, bool as_json) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  Ged__V1__PlanSummary summary = ged_plan_summary(plan);
  ged_report_warnings(&summary);
  if (as_json) {
    json_line(&message->base, GED_JSON_CANONICAL);
    return;
  }
  ged_text_row("compiler", message->compiler);
  print_summary(&summary, NULL);
  if (!message->deployment) print_programs(message);
  for (size_t i = 0; message->deployment && i < message->deployment->n_ranks; i++) {
    Ged__V1__Rank *const *ranks = message->deployment->ranks;
    if (i && ranks[i]->rank_class == ranks[i - 1]->rank_class) continue;
    ged_row("class", "%u, from rank %zu on", ranks[i]->rank_class, i);
    Ged__V1__Plan own = ged_class_plan(message, ranks[i]->rank_class);
    print_programs(&own);
  }
}

enum { OWNER_WIDTH = 16 };

void ged_report_sessions(const Ged__V1__ListSessionsResponse *list, bool as_json) {
  if (as_json) {
    json_line(&list->base, GED_JSON_PLAIN);
    return;
  }
  printf("%-32s  %-19s  %6s  %10s  %10s  %10s  %10s  %9s  %-*s  %s\n", "SESSION", "OPENED",
         "GRAPHS", "BLOBS", "VARIABLES", "MEMORY", "STORED", "IDLE", OWNER_WIDTH, "OWNER", "NAME");
  for (size_t i = 0; i < list->n_sessions; i++) {
    const Ged__V1__Session *session = list->sessions[i];
    char opened[32] = "";
    struct tm local;
    if (localtime_r(&(time_t){session->created_unix_seconds}, &local))
      strftime(opened, sizeof opened, "%F %T", &local);
    ged_print_text(stdout, session->session_id);
    printf("  %-19s  %6u  %10s  %10s  ", opened, session->graph_count, SIZE(session->blob_bytes),
           SIZE(session->variable_bytes));
    printf("%10s  %10s  %7" PRIu64 " s  ",
           session->unloaded ? "unloaded" : SIZE(session->memory_bytes),
           session->stored ? SIZE(session->stored_bytes) : "-", session->idle_seconds);
    ged_print_text(stdout, session->owner);
    int room = OWNER_WIDTH - (int)strlen(session->owner);
    printf("%*s  ", room > 0 ? room : 0, "");
    ged_print_text(stdout, session->name);
    puts(session->rolled_back_count ? " (rolled back)" : "");
  }
}

void ged_report_checkpoint(const Ged__V1__CheckpointVariablesResponse *checkpoint, bool as_json) {
  if (as_json) {
    json_line(&checkpoint->base, GED_JSON_PLAIN);
    return;
  }
  ged_row("version", "%" PRIu64, checkpoint->variables_version);
  ged_row("written", "%u variable%s, %s", checkpoint->written_count,
          ged_plural(checkpoint->written_count), SIZE(checkpoint->written_bytes));
}

void ged_report_stats(const Ged__V1__Stats *stats, bool as_json) {
  if (as_json) {
    json_line(&stats->base, GED_JSON_PLAIN);
    return;
  }
  ged_text_row("compiler", stats->compiler);
  ged_text_row("device", stats->device);
  ged_row("workers", "%u", stats->workers);
  ged_row("uptime", "%" PRIu64 " s", stats->uptime_seconds);
  ged_label("you");
  ged_print_text(stdout, stats->identity);
  puts(stats->is_operator ? ", an operator" : "");
  ged_row("sessions", "%u, with %u graph%s", stats->sessions, stats->graphs,
          ged_plural(stats->graphs));
  ged_row("memory", "%s of %s", SIZE(stats->memory_bytes), SIZE(stats->memory_limit_bytes));
  ged_row("cache", "%u plan%s in %s of %s; %" PRIu64 " evicted", stats->cache_plans,
          ged_plural(stats->cache_plans), SIZE(stats->cache_bytes), SIZE(stats->cache_limit_bytes),
          stats->cache_evictions);
  if (stats->store_bytes || stats->store_limit_bytes) {
    ged_row("store", "%s of %s; %" PRIu64 " evicted, %" PRIu64 " found damaged",
            SIZE(stats->store_bytes), SIZE(stats->store_limit_bytes), stats->store_evictions,
            stats->store_damages);
    ged_row("autosave",
            "%" PRIu64 " checkpoints, %" PRIu64 " failed; %" PRIu64 " sessions unloaded",
            stats->checkpoints, stats->checkpoints_failed, stats->sessions_unloaded);
  }
  ged_report_lookups(stats);
  ged_row("compiles", "%" PRIu64 "; %u active, %" PRIu64 " cancelled, %" PRIu64 " failed",
          stats->compiles, stats->compiles_active, stats->compiles_cancelled,
          stats->compiles_failed);
  ged_row("runs", "%" PRIu64 "; %u active, %" PRIu64 " cancelled, %" PRIu64 " failed", stats->runs,
          stats->runs_active, stats->runs_cancelled, stats->runs_failed);
  ged_row("shapes", "%" PRIu64 " resolved", stats->shapes_resolved);
  ged_row("clients", "%u connected; %" PRIu64 " failed handshakes", stats->connections,
          stats->handshakes_failed);
  ged_row("limits", "%" PRIu64 " refusals, %" PRIu64 " sessions expired", stats->limit_refusals,
          stats->sessions_expired);
  ged_row("uploaded", "%s", SIZE(stats->uploaded_bytes));
}
