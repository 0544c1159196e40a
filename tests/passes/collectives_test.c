/* Collective fusion, and the streams that collectives run on. */
#include <stdlib.h>

#include "passes/distribute/collectives/fusion.h"
#include "tests/support/train_step.h"

static ged_cost_model_t host_costs(void) {
  static const ged_deploy_options_t two = {2, 1, .mesh = {{1, 1, 1, 2}}};
  ged_cost_model_t costs = {.deploy = &two};
  ASSERT_OK(ged_target_find("host", &costs.target));
  return costs;
}

static ged_status_t fuse(ged_graph_t *graph, ged_arena_t *scratch) {
  ged_issue_when_ready(&graph, 1, scratch);
  ged_cost_model_t costs = host_costs();
  return ged_fuse_collectives(&graph, 1, true, &costs, scratch);
}

static bool is_op(const Ged__V1__Task *task, const char *op) {
  return task->n_steps && strcmp(task->steps[0]->op, op) == 0;
}

static void expect_all_reduces(const char *text, size_t before, size_t after) {
  ged_plan_t *plan = compile_text(text, NULL);
  cr_expect_eq(ged_plan_message(plan)->unfused_collectives, before);
  cr_expect_eq(count_tasks(plan, "AllReduce"), after, "%s", text);
  ged_plan_release(plan);
}

#define INPUTS "%a = Input f32[2,2]\n%b = Input f32[3]\n"

Test(collectives, duplicates_merge) {
  expect_all_reduces(
      "%x = Input f32[1024,1024]\n%p = Neg %x\n%q = Neg %x\n%r = AllReduce %p\n"
      "%s = AllReduce %q\n%y = MatMul %r %s\n%t = AllReduce %p\n%z = Add %y %t\nOutput \"z\" %z",
      3, 1);
}

Test(collectives, a_bucket_leaves_before_its_results_are_needed_and_has_one_type) {
  expect_all_reduces(
      INPUTS "%r = AllReduce %a\n%s = AllReduce %b\nOutput \"r\" %r\nOutput \"s\" %s", 2, 1);
  expect_all_reduces(INPUTS "%r = AllReduce %a\n%n = Neg %r\n%s = AllReduce %n\nOutput \"s\" %s", 2,
                     2);
  expect_all_reduces(INPUTS "%r = AllReduce %a\n%n = Cast %b to=11\n%s = AllReduce %n\n"
                            "Output \"r\" %r\nOutput \"s\" %s",
                     2, 2);
}

Test(collectives, readers_wait_for_their_bucket_and_outputs_keep_their_order) {
  expect_pass(
      fuse,
      "%a = Input f32[2]\n%r = AllReduce %a\n%n = Neg %r\nOutput \"n\" %n\nOutput \"a\" %a\n"
      "%b = Input f32[3]\n%s = AllReduce %b\nOutput \"s\" %s",
      "%a = Input f32[2]\n%b = Input f32[3]\n%0 = Concat %a %b axis=0\n%1 = AllReduce %0\n"
      "%r = Slice %1 starts=[0] steps=[1] shape=[2]\n%s = Slice %1 starts=[2] steps=[1] shape=[3]\n"
      "%n = Neg %r\nOutput \"n\" %n\nOutput \"a\" %a\nOutput \"s\" %s\n");
}

Test(collectives, buckets_grow_with_the_latency_of_the_link) {
  for (int slow = 0; slow < 2; slow++) {
    ged_cost_model_t costs = host_costs();
    ged_target_t target = *costs.target;
    if (slow) target.peer_link.latency_seconds = 1e-2;
    costs.target = &target;
    ged_graph_t *graph = parse_graph("%a = Input f32[1000000]\n%b = Input f32[1000000]\n"
                                     "%r = AllReduce %a\n%s = AllReduce %b");
    ASSERT_OK(ged_fuse_collectives(&graph, 1, true, &costs, &graph->arena));
    cr_expect_eq(ged_count_collectives(graph), slow ? 1 : 2);
    ged_graph_destroy(graph);
  }
}

Test(collectives, classes_fuse_only_what_all_of_them_can) {
  ged_graph_t *graphs[] = {
      parse_graph(INPUTS "%r = AllReduce %a\n%n = Neg %a\n%s = AllReduce %n\n%t = AllReduce %b"),
      parse_graph(INPUTS "%r = AllReduce %a\n%n = Neg %r\n%s = AllReduce %n\n%t = AllReduce %b")};
  ged_cost_model_t costs = host_costs();
  ASSERT_OK(ged_fuse_collectives(graphs, 2, true, &costs, &(*graphs)->arena));
  for (size_t i = 2; i-- > 0;) {
    ASSERT_OK(ged_graph_check(graphs[i]));
    cr_expect_eq(ged_count_collectives(graphs[i]), 2);
    ged_graph_destroy(graphs[i]);
  }
}

static const char *first_sent(const ged_graph_t *graph) {
  const ged_node_t *node = graph->root.first;
  while (node->op != GED_OP_ALL_REDUCE) node = node->next;
  return ged_input(node, 0)->name;
}

#define P "%p = MatMul %a %a\n"
#define Q "%q = Softmax %a axis=0\n"
#define BOTH "%r = AllReduce %p\n%s = AllReduce %q"

Test(collectives, they_go_in_the_order_of_readiness_only_if_all_graphs_agree_on_it) {
  for (int agree = 0; agree < 2; agree++) {
    ged_graph_t *graphs[] = {parse_graph(INPUTS Q P BOTH),
                             parse_graph(agree ? INPUTS Q P BOTH : INPUTS P Q BOTH)};
    ged_issue_when_ready(graphs, 2, &(*graphs)->arena);
    for (size_t i = 2; i-- > 0;) {
      cr_expect_str_eq(first_sent(graphs[i]), agree ? "q" : "p");
      ged_graph_destroy(graphs[i]);
    }
  }
}

#define GEAR(n, middle)                                                                            \
  "%r" #n " = AllReduce %v batch=" #n "\n%m" #n " = Neg " middle " batch=" #n "\n%s" #n            \
  " = AllReduce %m" #n " batch=" #n "\n"                                                           \
  "%y" #n " = Add %x" #n " %s" #n " batch=" #n "\n%z" #n " = Add %y" #n " %r" #n " batch=" #n "\n"

Test(collectives, a_groups_gears_fuse_alike) {
  ged_plan_t *plan =
      compile_text("%x = Input f32[batch,4]\n%v = Variable f32[4]\n%g = GearValues i64[1]\n"
                   "%x0, %x1 = SwitchN %x %g f32[1,4] f32[2,4] type=1 order=[0] values=[1,2] "
                   "combined=[1,2]\n" GEAR(0, "%v")
                       GEAR(1, "%r1") "%z = Merge %z0 %z1 f32[batch,4]\nOutput \"z\" %z",
                   NULL);
  const Ged__V1__Plan *message = ged_plan_message(plan);
  size_t count = 0;
  for (size_t i = 0; i < message->n_programs; i++)
    for (size_t j = 0; j < message->programs[i]->n_tasks; j++)
      count += is_op(message->programs[i]->tasks[j], "AllReduce");
  cr_expect_eq(count, 4);
  ged_plan_release(plan);
}

static const train_step_t deep = {48, 512, 512, MOMENTUM};

Test(collectives, a_tenth_remain_and_the_arena_hardly_grows) {
  train_step_t rank = deep;
  rank.batch /= 4;
  ged_plan_t *plans[3] = {compile_step(&rank, NULL), compile_step(&deep, OPTIONS(.devices = 4))};
  rank.in_group = true;
  plans[2] = compile_step(&rank, NULL);
  for (size_t i = 1; i < 3; i++) {
    cr_expect_geq(ged_plan_message(plans[i])->unfused_collectives, 96);
    cr_expect_leq(count_tasks(plans[i], "AllReduce"), 9);
    cr_expect_lt(step_of(plans[i])->arena_bytes, step_of(*plans)->arena_bytes + (8 << 20));
  }
  for (size_t i = 0; i < 3; i++) ged_plan_release(plans[i]);
}

Test(collectives, large_buckets_give_the_same_results) {
  char *text = train_step_text(&(train_step_t){40, 96, 3, MOMENTUM});
  expect_same_training(text, OPTIONS(.devices = 2, .shard = "weight", .hcom_parallel = true));
  free(text);
}

/* How many reductions have a product after them on another stream. */
static size_t count_overlaps(const Ged__V1__Program *step) {
  size_t count = 0;
  const Ged__V1__Task *in_flight = NULL;
  for (size_t i = 0; i < step->n_tasks; i++) {
    const Ged__V1__Task *task = step->tasks[i];
    if (is_op(task, "AllReduce")) in_flight = task;
    if (!in_flight || !is_op(task, "MatMul")) continue;
    count += task->stream != in_flight->stream;
    in_flight = NULL;
  }
  return count;
}

/* Whether any kernel reads a reduction's result before the next product has been issued. */
static bool reads_at_once(const Ged__V1__Program *step) {
  size_t first = 0;
  while (!is_op(step->tasks[first], "AllReduce")) first++;
  for (size_t i = first + 1; !is_op(step->tasks[i], "MatMul"); i++)
    for (size_t j = 0; j < step->tasks[i]->n_reads; j++)
      if (step->tasks[i]->reads[j] == step->tasks[first]->writes[0]) return true;
  return false;
}

Test(collectives, only_hcom_parallel_overlaps_them_with_the_backward_pass) {
  for (int parallel = 0; parallel < 2; parallel++) {
    ged_plan_t *plan = compile_step(&deep, OPTIONS(.devices = 4, .hcom_parallel = parallel));
    const Ged__V1__Program *step = step_of(plan);
    cr_expect_eq(step->stream_count, 1 + parallel);
    cr_expect_eq(count_overlaps(step), parallel ? count_tasks(plan, "AllReduce") - 1 : 0);
    cr_expect_eq(reads_at_once(step), !parallel);
    ged_plan_release(plan);
  }
}

Test(collectives, profiling_points_surround_each_reduction) {
  ged_plan_t *plan =
      compile_step(&deep, OPTIONS(.devices = 4, .shard = "gradient", .profiling = true));
  const Ged__V1__Program *step = step_of(plan);
  uint64_t log_id = GED_TRACE_FIRST_ALL_REDUCE;
  for (size_t i = 0; i < step->n_tasks; i++) {
    if (!is_op(step->tasks[i], "AllReduce") && !is_op(step->tasks[i], "ReduceScatter")) continue;
    cr_expect_eq(step->tasks[i - 1]->log_id, log_id++);
    cr_expect_eq(step->tasks[i + 1]->log_id, log_id++);
  }
  cr_expect_gt(count_tasks(plan, "ReduceScatter"), 1);
  ged_plan_release(plan);
}
