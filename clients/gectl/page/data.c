#include "clients/gectl/page/data.h"

#include "clients/gectl/report.h"
#include "core/base/map.h"
#include "core/plan/specialize.h"
#include "core/plan/task.h"
#include "core/plan/timeline.h"
#include "core/target/target.h"

enum { SHOWN_FUSED_NODES = 3, SHOWN_SPANS = 24000 };

typedef struct {
  json_t *list;
  ged_map_t places; /* Of json_t integers. */
  ged_arena_t arena;
} words_t;

static void add_number(json_t *list, uint64_t number) {
  json_array_append_new(list, json_integer((json_int_t)number));
}

static void add_word(json_t *list, words_t *words, const char *text, size_t length) {
  size_t **place = (size_t **)ged_map_slot(&words->places, &words->arena, text, length);
  if (!*place) {
    *place = ged_arena_copy(&words->arena, &(size_t){json_array_size(words->list)}, sizeof **place);
    json_array_append_new(words->list, json_stringn(text, length));
  }
  add_number(list, **place);
}

/* Two words, since many nodes share a module, and many modules have the same nodes. */
static void add_name(json_t *list, words_t *words, const char *name) {
  const char *slash = strrchr(name, '/');
  size_t length = slash ? (size_t)(slash - name) : 0;
  add_word(list, words, name, length);
  add_word(list, words, name + length, strlen(name + length));
}

static bool is_in_arena(const Ged__V1__Buffer *buffer) {
  return buffer->space == GED__V1__SPACE__SPACE_ARENA &&
         buffer->memory_type != GED__V1__MEMORY_TYPE__MEMORY_TYPE_SWAP;
}

/* A kernel's row goes on with its ops, its nodes, how many more it has, and its arena's buffers. */
static json_t *task_row(const Ged__V1__Task *task, const uint32_t *places, words_t *words) {
  json_t *row = json_pack("[iiI]", task->kind, task->stream, (json_int_t)task->modelled_ns);
  if (task->kind != GED__V1__TASK_KIND__TASK_KIND_KERNEL) {
    add_number(row, task->event);
    return row;
  }
  json_t *ops = json_array(), *names = json_array(), *buffers = json_array();
  for (size_t i = 0; i < task->n_steps; i++)
    add_word(ops, words, task->steps[i]->op, strlen(task->steps[i]->op));
  size_t shown = (size_t)ged_min((int64_t)task->n_fused_nodes, SHOWN_FUSED_NODES);
  add_name(names, words, task->node);
  for (size_t i = 0; i < shown; i++) add_name(names, words, task->fused_nodes[i]);
  for (size_t i = 0; i < task->n_writes + task->n_reads; i++) {
    uint32_t place = places[i < task->n_writes ? task->writes[i] : task->reads[i - task->n_writes]];
    if (place) add_number(buffers, place - 1);
  }
  bool is_traffic = strcmp(task->engine, ged_engine_names[GED_ENGINE_COLLECTIVE]) == 0 ||
                    strcmp(task->engine, ged_engine_names[GED_ENGINE_TRANSFER]) == 0;
  json_array_append_new(row, ops);
  json_array_append_new(row, names);
  add_number(row, task->n_fused_nodes - shown);
  json_array_append_new(row, buffers);
  if (is_traffic) add_number(row, 1);
  return row;
}

static json_t *describe_program(const Ged__V1__Program *program, words_t *words) {
  json_t *tasks = json_array(), *buffers = json_array(), *next = json_array();
  uint32_t *places = GED_NEW(&words->arena, uint32_t, program->n_buffers); /* From 1, or 0. */
  for (size_t i = 0; i < program->n_buffers; i++) {
    const Ged__V1__Buffer *buffer = program->buffers[i];
    if (!is_in_arena(buffer)) continue;
    json_t *row = json_pack("[II]", (json_int_t)buffer->offset, (json_int_t)buffer->bytes);
    add_name(row, words, buffer->name);
    json_array_append_new(buffers, row);
    places[i] = (uint32_t)json_array_size(buffers);
  }
  for (size_t i = 0; i < program->n_tasks; i++)
    json_array_append_new(tasks, task_row(program->tasks[i], places, words));
  const Ged__V1__Task *last = ged_program_control(program);
  for (size_t i = 0; last && i < last->n_targets; i++) add_number(next, last->targets[i]);
  return json_pack("{ss sb sI si so so so}", "name", program->name, "open",
                   ged_program_is_open(program), "arena",
                   (json_int_t)(program->arena_bytes - program->swap_bytes), "streams",
                   program->stream_count, "tasks", tasks, "buffers", buffers, "next", next);
}

/* Each span is the gap before it, its length, its program's number, that program's earlier runs,
 * and whether it computes. One that stands for many has only the first two, and its busy time. */
static json_t *describe_stage(const ged_stage_timeline_t *stage, size_t most,
                              const ged_map_t *numbers) {
  json_t *rows = json_array();
  uint64_t reached = 0;
  for (size_t i = 0; i < stage->spans.size; i++) {
    const ged_stage_span_t *span = &stage->spans.data[i];
    json_t *row = json_pack("[I]", (json_int_t)(span->start_ns - reached));
    if (i == most / 2 && stage->spans.size > most) {
      uint64_t busy_ns = 0;
      for (; i < stage->spans.size - most / 2; i++)
        busy_ns += stage->spans.data[i].end_ns - stage->spans.data[i].start_ns;
      reached = stage->spans.data[--i].end_ns;
      add_number(row, reached - span->start_ns);
      add_number(row, busy_ns);
    } else {
      reached = span->end_ns;
      add_number(row, reached - span->start_ns);
      add_number(row, *(size_t *)ged_map_find(numbers, &span->program, sizeof(void *)));
      add_number(row, span->execution);
      add_number(row, span->computes);
    }
    json_array_append_new(rows, row);
  }
  return rows;
}

static json_t *describe_timeline(const Ged__V1__Plan *plan, ged_arena_t *scratch) {
  json_t *stages = json_array();
  ged_timeline_t timeline = ged_plan_timeline(plan, scratch);
  if (timeline.stage_count < 2) return stages;
  ged_map_t numbers = {0};
  for (size_t i = 0; i < plan->n_programs; i++)
    *ged_map_slot(&numbers, scratch, &plan->programs[i], sizeof(void *)) =
        ged_arena_copy(scratch, &i, sizeof i);
  for (size_t i = 0; i < timeline.stage_count; i++)
    json_array_append_new(
        stages, describe_stage(&timeline.stages[i], SHOWN_SPANS / timeline.stage_count, &numbers));
  return stages;
}

json_t *ged_page_data(const ged_plan_t *plan, const Ged__V1__BuildGraphResponse *build) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  Ged__V1__PlanSummary summary = ged_plan_summary(plan);
  summary.n_weights = summary.n_variables = 0; /* Long lists, which the page does not show. */
  words_t words = {json_array()};
  json_t *programs = json_array(), *passes = json_array();
  for (size_t i = 0; i < message->n_programs; i++)
    json_array_append_new(programs, describe_program(message->programs[i], &words));
  for (size_t i = 0; build && i < build->n_passes; i++)
    json_array_append_new(passes, json_pack("[sf]", build->passes[i]->name, build->passes[i]->ms));
  json_t *timeline = describe_timeline(message, &words.arena);
  ged_arena_clear(&words.arena);
  return json_pack("{so so so so so}", "summary", ged_message_json(&summary.base), "words",
                   words.list, "programs", programs, "timeline", timeline, "passes", passes);
}
