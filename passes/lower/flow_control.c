/* Builds the training loop into a graph that assigns to variables or reads queues, so that the
 * device runs many steps for one request. This is GraphEngine's FlowCtrlPass. The step is followed
 * by a switch on the loop counter, into one of two branches:
 *
 *     step:    ...; global step += 1; StreamSwitch(counter < last) repeat, finish
 *     repeat:  counter += 1; StreamActive step
 *     finish:  counter = 0; with several data sets, StreamActive exit
 *     exit:    ModelExit
 *
 * A run sets `last` to N - 1, so N means N steps and needs no new compile. GraphEngine's inner loop
 * that fetches data needs no node here: a queue is a ring that its client fills while the step
 * computes. */
#include "core/ir/builder.h"
#include "passes/passes.h"

static void increment(ged_builder_t *b, ged_value_t *variable) {
  if (!variable) return;
  ged_value_t *one = ged_emit_scalar(b, variable->type.dtype, 1);
  ged_value_t *sum = ged_emit_binary(b, GED_OP_ADD, variable, one);
  if (!sum) return;
  one->producer->at_load = true;
  sum->producer->is_update = true;
  ged_emit_boundary(b, GED_OP_ASSIGN, (ged_value_t *[]){variable, sum}, NULL);
}

void ged_count_steps(ged_builder_t *b) {
  b->origin = ged_intern(b->graph, GED_GLOBAL_STEP);
  if (b->graph->assigns.size && !ged_map_get(&b->graph->assigns, GED_GLOBAL_STEP))
    increment(b, ged_emit_variable(b, GED_GLOBAL_STEP, &(ged_type_t){GED_U64, 1, {1}}));
}

static ged_value_t *counter(ged_builder_t *b, int index) {
  static const char *const names[] = {"loop_counter", "loop_last"};
  ged_node_t *node = ged_emit_boundary(b, GED_OP_COUNTER, NULL, &GED_INT(index));
  if (!node) return NULL;
  node->outputs->type = (ged_type_t){GED_I64};
  node->outputs->name = names[index];
  return node->outputs;
}

static void start_branch(ged_builder_t *b, ged_branch_t branch, const char *name) {
  b->branch = branch;
  b->origin = ged_intern(b->graph, name);
}

static void activate(ged_builder_t *b, ged_branch_t target) {
  ged_emit_boundary(b, GED_OP_STREAM_ACTIVE, NULL, &GED_INT(target));
}

static void add_loop(ged_builder_t *b) {
  static const int64_t targets[] = {GED_BRANCH_REPEAT, GED_BRANCH_FINISH};
  start_branch(b, GED_BRANCH_STEP, "FlowCtrl_StreamSwitch");
  ged_value_t *tested[2];
  for (int i = 0; i < 2; i++) tested[i] = counter(b, i);
  ged_emit_boundary(b, GED_OP_STREAM_SWITCH, tested, &GED_INTS(targets, 2));

  start_branch(b, GED_BRANCH_REPEAT, "FlowCtrl_LoopCond_ASSIGNADD");
  increment(b, counter(b, GED_COUNTER_CURRENT));
  activate(b, GED_BRANCH_STEP);

  start_branch(b, GED_BRANCH_FINISH, "FlowCtrl_LoopCond_ASSIGN");
  ged_value_t *current = counter(b, GED_COUNTER_CURRENT), *zero = ged_emit_scalar(b, GED_I64, 0);
  if (zero) zero->producer->at_load = true;
  ged_emit_boundary(b, GED_OP_ASSIGN, (ged_value_t *[]){current, zero}, NULL);
  if (b->graph->queues.size < 2) return;
  activate(b, GED_BRANCH_EXIT);
  start_branch(b, GED_BRANCH_EXIT, "FlowCtrl_ModelExit");
  ged_emit_boundary(b, GED_OP_MODEL_EXIT, NULL, NULL);
}

ged_status_t ged_pass_flow_control(ged_graph_t *graph, ged_arena_t *scratch) {
  (void)scratch;
  bool iterates = graph->assigns.size || graph->queues.size;
  const ged_node_t *last = graph->root.last;
  if (!iterates || (last && last->branch != GED_BRANCH_STEP)) return GED_OK;
  ged_builder_t b = ged_builder(graph);
  ged_count_steps(&b);
  add_loop(&b);
  return ged_builder_finish(&b);
}
