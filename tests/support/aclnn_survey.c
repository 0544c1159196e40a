#include "tests/support/aclnn_survey.h"

#include "clients/gectl/selftest/cases.h"
#include "core/plan/specialize.h"
#include "core/plan/task.h"
#include "runtime/ascend/ops/script.h"
#include "runtime/runtime.h"
#include "taskgen/compile.h"

static ged_status_t survey_task(const Ged__V1__Task *task, ged_arena_t *arena,
                                aclnn_survey_t *out) {
  if (task->kind != GED__V1__TASK_KIND__TASK_KIND_KERNEL) return GED_OK;
  ged_kernel_t kernel;
  npu_script_t script;
  GED_TRY(ged_task_decode(task, arena, &kernel));
  GED_TRY(npu_map(&kernel, arena, &script));
  for (const ged_operation_t *operation = kernel.operations;
       operation < kernel.operations + kernel.operation_count; operation++) {
    const ged_type_t *type = &operation->type;
    if (ged_op_is(operation->op, GED_PREDICATE))
      type = npu_value_type(&kernel, operation->inputs[0]);
    out->dtypes[operation->op] |= 1U << type->dtype;
  }
  for (size_t i = 0; i < script.calls.size; i++)
    out->calls[script.calls.data[i].op][script.calls.data[i].operator_id] = true;
  return GED_OK;
}

/* Each open size is taken as the same. */
static ged_status_t survey_program(const Ged__V1__Plan *plan, Ged__V1__Program *program,
                                   ged_arena_t *arena, aclnn_survey_t *out) {
  int64_t *symbols = GED_NEW(arena, int64_t, plan->n_symbols);
  for (size_t i = 0; i < plan->n_symbols; i++) symbols[i] = 9;
  if (ged_program_is_open(program))
    GED_TRY(ged_program_specialize(plan, program, symbols, arena, &program));
  for (size_t i = 0; i < program->n_tasks; i++) GED_TRY(survey_task(program->tasks[i], arena, out));
  return GED_OK;
}

static ged_status_t survey_case(const ged_case_t *test, ged_dtype_t dtype, ged_arena_t *arena,
                                aclnn_survey_t *out) {
  static const ged_compile_hooks_t hooks = {.env.evaluate = ged_host_evaluate};
  Ged__V1__BuildOptions given = GED__V1__BUILD_OPTIONS__INIT;
  given.soc_version = "Ascend910B3";
  ged_options_t options;
  ged_case_graph_t graph;
  ged_plan_t *plan;
  GED_TRY(ged_options_parse(&given, arena, &options));
  GED_TRY(ged_case_graph(test, dtype, arena, &graph));
  GED_TRY(ged_compile(&(ged_skeleton_t){graph.model.skeleton, graph.model.skeleton_size}, &options,
                      &hooks, &plan));
  const Ged__V1__Plan *message = ged_plan_message(plan);
  ged_status_t status = GED_OK;
  for (size_t i = 0; i < message->n_programs && !status; i++)
    status = survey_program(message, message->programs[i], arena, out);
  ged_plan_release(plan);
  return status;
}

ged_status_t survey_selftest(aclnn_survey_t *out) {
  *out = (aclnn_survey_t){0};
  for (const ged_case_t *test = ged_cases; test->name; test++) {
    for (ged_dtype_t dtype = 0; dtype < GED_DTYPE_END; dtype++) {
      if (!(test->dtypes >> dtype & 1)) continue;
      ged_arena_t arena = {0};
      ged_status_t status = survey_case(test, dtype, &arena, out);
      ged_arena_clear(&arena);
      GED_TRY(ged_status_wrap(status, "%s in %s", test->name, ged_dtype_name(dtype)));
    }
  }
  return GED_OK;
}
