#include "clients/gectl/page.h"

#include <jansson.h>

#include "clients/gectl/output.h"
#include "clients/gectl/report.h"
#include "core/base/embed.h"
#include "core/plan/specialize.h"
#include "core/plan/task.h"

GED_EMBED(ged_page_template, GED_PAGE_TEMPLATE);

static json_t *numbers(const uint32_t *values, size_t count) {
  json_t *list = json_array();
  for (size_t i = 0; i < count; i++) json_array_append_new(list, json_integer(values[i]));
  return list;
}

/* Rows are arrays, whose columns page.html names, so that 100,000 tasks stay a small file. */
static json_t *task_row(const Ged__V1__Task *task) {
  json_t *names = json_pack("[s]", task->node), *ops = json_array();
  for (size_t i = 0; i < task->n_fused_nodes; i++)
    json_array_append_new(names, json_string(task->fused_nodes[i]));
  for (size_t i = 0; i < task->n_steps; i++)
    json_array_append_new(ops, json_string(task->steps[i]->op));
  return json_pack("[iiifoooo]", task->kind, task->stream, task->event, (double)task->modelled_ns,
                   names, ops, numbers(task->reads, task->n_reads),
                   numbers(task->writes, task->n_writes));
}

static json_t *describe_program(const Ged__V1__Program *program) {
  json_t *tasks = json_array(), *buffers = json_array();
  for (size_t i = 0; i < program->n_tasks; i++)
    json_array_append_new(tasks, task_row(program->tasks[i]));
  for (size_t i = 0; i < program->n_buffers; i++) {
    const Ged__V1__Buffer *buffer = program->buffers[i];
    json_array_append_new(
        buffers, json_pack("[sbII]", buffer->name,
                           buffer->space == GED__V1__SPACE__SPACE_ARENA &&
                               buffer->memory_type != GED__V1__MEMORY_TYPE__MEMORY_TYPE_SWAP,
                           (json_int_t)buffer->offset, (json_int_t)buffer->bytes));
  }
  const Ged__V1__Task *last = ged_program_control(program);
  return json_pack("{ss sb sI si so so so}", "name", program->name, "open",
                   ged_program_is_open(program), "arena",
                   (json_int_t)(program->arena_bytes - program->swap_bytes), "streams",
                   program->stream_count, "tasks", tasks, "buffers", buffers, "next",
                   last ? numbers(last->targets, last->n_targets) : json_array());
}

static json_t *describe(const ged_plan_t *verified, const Ged__V1__BuildGraphResponse *build) {
  const Ged__V1__Plan *plan = ged_plan_message(verified);
  Ged__V1__PlanSummary summary = ged_plan_summary(verified);
  json_t *programs = json_array(), *passes = json_array();
  for (size_t i = 0; i < plan->n_programs; i++)
    json_array_append_new(programs, describe_program(plan->programs[i]));
  for (size_t i = 0; build && i < build->n_passes; i++)
    json_array_append_new(passes, json_pack("[sf]", build->passes[i]->name, build->passes[i]->ms));
  return json_pack("{soso so}", "summary", ged_message_json(&summary.base), "programs", programs,
                   "passes", passes);
}

/* With no "<" left, no name can end the element that holds the data. */
static int write_escaped(const char *text, size_t size, void *out) {
  for (size_t i = 0; i < size; i++) {
    if (text[i] == '<')
      fputs("\\u003c", out);
    else
      fputc_unlocked(text[i], out);
  }
  return 0;
}

ged_status_t ged_page_write(const char *path, const ged_plan_t *plan,
                            const Ged__V1__BuildGraphResponse *build, ged_arena_t *arena) {
  static const char slot[] = "@DATA@";
  ged_output_t page;
  GED_TRY(ged_output_open(path, arena, &page));
  FILE *out = page.stream;
  const char *rest = strstr(ged_page_template, slot);
  fwrite(ged_page_template, 1, (size_t)(rest - ged_page_template), out);
  json_t *data = describe(plan, build);
  int failed = json_dump_callback(data, write_escaped, out, JSON_COMPACT);
  json_decref(data);
  fputs(rest + strlen(slot), out);
  if (!failed) return ged_output_commit(&page);
  ged_output_discard(&page);
  return ged_error(GED_RESOURCE_EXHAUSTED, "out of memory");
}
