/* The cut and the linker: plans of graphs with control flow and open sizes. */
#include <stdio.h>
#include <stdlib.h>

#include "core/ir/text/text.h"
#include "core/plan/specialize.h"
#include "core/plan/task.h"
#include "tests/support/flow.h"

Test(parts, random_nests_match_their_unrolled_form) {
  const Ged__V1__BuildOptions *options[] = {
      NULL, NULL, OPTIONS(.profiling = true), OPTIONS(.placement = "host"),
      OPTIONS(.soc_version = "Ascend910B1", .max_streams = 3, .profiling = true)};
  for (uint64_t seed = 0; seed < seed_count(); seed++) {
    char *text = random_flow(seed);
    expect_unrolled(text, options[seed % GED_COUNT(options)]);
    free(text);
  }
}

static char *reprint(const char *text) {
  ged_graph_t *graph = parse_graph(text);
  ASSERT_OK(ged_graph_check(graph));
  char *printed = ged_graph_text(graph, GED_TEXT_BRIEF);
  ged_graph_destroy(graph);
  return printed;
}

Test(parts, printed_nests_parse_to_the_same_graph) {
  for (uint64_t seed = 0; seed < 20; seed++) {
    char *text = random_flow(seed), *printed = reprint(text);
    ged_plan_t *a = compile_text(text, NULL), *b = compile_text(printed, NULL);
    cr_expect_eq(ged_plan_message(a)->n_programs, ged_plan_message(b)->n_programs, "%s", printed);
    expect_unrolled(printed, NULL);
    ged_plan_release(a);
    ged_plan_release(b);
    free(printed);
    free(text);
  }
}

/* Each program but the load, as a letter: o for open, k for known shapes, - for no kernel. */
static void expect_programs(const char *text, const char *wanted) {
  ged_plan_t *plan = compile_text(text, NULL);
  const Ged__V1__Plan *message = ged_plan_message(plan);
  char kinds[64] = "";
  for (size_t i = 0; i < message->n_programs; i++) {
    const Ged__V1__Program *program = message->programs[i];
    if (program->role == GED__V1__ROLE__ROLE_LOAD) continue;
    bool computes = program->n_tasks > (ged_program_control(program) != NULL);
    kinds[i] = (char)(!computes ? '-' : ged_program_is_open(program) ? 'o' : 'k');
  }
  cr_expect_str_eq(kinds, wanted, "%s and not %s in\n%s", kinds, wanted, text);
  ged_plan_release(plan);
  expect_unrolled(text, NULL);
}

#define INPUTS "%x = Input i32[2,3]\n%i = Input i32[]\n"
#define BRANCH(op) "{\n%x = Input i32[2,3]\n%y = " op " %x\nOutput \"y\" %y\n}"
#define CHOICE(index) "Case " index " %x " BRANCH("Neg") " " BRANCH("Abs") "\n"
#define ROWS(name, from)                                                                           \
  "%" name " = Abs " from "\nMeasure %" name " symbols=[" name "]\n%" name                         \
  "s = Expand %x shape=[" name ",2,3]\nOutput \"" name "\" %" name "s\n"

Test(parts, independent_measures_share_a_cut) {
  expect_programs(INPUTS "%j = Input i32[]\n" ROWS("a", "%i") ROWS("b", "%j"), "ko");
  expect_programs(INPUTS ROWS("a", "%i") "%s = ReduceSum %as axes=[0,1,2]\n" ROWS("b", "%s"),
                  "koo");
}

Test(parts, only_real_work_on_known_shapes_gets_a_part) {
#define MIXED(side)                                                                                \
  "%x = Input i32[n," side "]\n%k = Input i32[" side "," side "]\n%p = MatMul %k %k\n"             \
  "%y = MatMul %x %p\n%t = Transpose %y perm=[1,0]\n%g = MatMul %t %y\n%z = MatMul %g %k\n"        \
  "Output \"z\" %z"
  expect_programs(MIXED("8"), "o");
  expect_programs(MIXED("88"), "kok");
}

Test(parts, branches_write_the_outputs_themselves) {
  static const char text[] = INPUTS "%y = " CHOICE("%i") "Output \"y\" %y";
  expect_programs(text, "-kk");
  ged_plan_t *plan = compile_text(text, NULL);
  cr_expect_eq(ged_plan_message(plan)->n_slots, 0);
  ged_plan_release(plan);
}

Test(parts, what_is_dead_or_decided_leaves_no_program) {
  expect_programs(INPUTS "%y = " CHOICE("%i") "Measure %i symbols=[n]\nOutput \"x\" %x", "k");
  expect_programs(INPUTS "%c = Const i32[] [7]\n%y = " CHOICE("%c") "Output \"y\" %y", "k");
}

#define COUNTDOWN(arguments, carried, body)                                                        \
  "%zero = Const i32[] [0]\n%go = Less %zero %i\n"                                                 \
  "%left, %a, %b = While %go %i " arguments " carried=" carried " {\n%i = Input i32[]\n"           \
  "%one = Const i32[] [1]\n%go = Less %one %i\n%j = Sub %i %one\n"                                 \
  "Output \"go\" %go\nOutput \"j\" %j\n" body "}\n"

Test(parts, a_loop_is_one_program_and_carries_only_what_is_used) {
  static const char text[] =
      INPUTS COUNTDOWN("%x %x", "3",
                       "%a = Input i32[2,3]\n%b = Input i32[2,3]\n%c = Add %a %a\n%d = Mul %b %a\n"
                       "Output \"c\" %c\nOutput \"d\" %d\n") "Output \"a\" %a";
  expect_programs(text, "kkk");
  ged_plan_t *plan = compile_text(text, NULL);
  const Ged__V1__Program *body = ged_plan_message(plan)->programs[1];
  cr_expect_eq(body->n_moves, 2);
  cr_expect_eq(ged_program_control(body)->targets[1], 1);
  ged_plan_release(plan);
}

Test(parts, an_empty_collection_keeps_outer_extents) {
  expect_unrolled("%x = Input i32[n,3]\n%i = Input i32[]\n" COUNTDOWN(
                      "%x", "2",
                      "%x = Input i32[n,3]\n%y = Neg %x\nOutput \"y\" %y\n"
                      "Output \"x\" %x\n") "%c = Add %b %a\nOutput \"c\" %c",
                  NULL);
}

Test(parts, an_input_that_gives_only_its_extent_is_checked) {
  ged_plan_t *plan = compile_text("%x = Input i32[n]\n%y = Input i32[n]\n"
                                  "%s = Extents values=[n]\nOutput \"s\" %s",
                                  NULL);
  rig_t rig = rig_load(plan, 1, NULL);
  int32_t data[3] = {0};
  int64_t size;
  ged_loop_t loop = {(const void *[]){data, data}, (void *[]){&size}, .iterations = 1,
                     .types = (ged_type_t[]){{GED_I32, 1, {2}}, {GED_I32, 1, {3}}}};
  EXPECT_ERROR(ged_model_loop(rig.model, rig.context, &loop, &(uint64_t){0}), "\"n\" is 3");
  rig_close(&rig);
  ged_plan_release(plan);
}

/* `count` Cases in a row, whose branches all scale by functions of one weight. */
static char *chain_of_cases(int count) {
  char *text;
  size_t size;
  FILE *out = open_memstream(&text, &size);
  fputs("%x = Input i32[64,64]\n%i = Input i32[]\n%w = Weight i32[64,64]\n%v = Abs %w\n", out);
  for (int i = 0; i < count; i++) {
    fputs("%x = Case %i %x %v", out);
    for (int branch = 0; branch < 2; branch++)
      fprintf(out,
              " {\n%%x = Input i32[64,64]\n%%v = Input i32[64,64]\n%%u = %s %%v\n"
              "%%y = Sub %%u %%x\nOutput \"y\" %%y\n}",
              branch ? "Neg" : "Sign");
    fputc('\n', out);
  }
  fputs("Output \"y\" %x", out);
  fclose(out);
  return text;
}

Test(parts, many_parts_share_their_weights_and_slots) {
  char *few = chain_of_cases(3), *many = chain_of_cases(300);
  ged_plan_t *a = compile_text(few, NULL), *b = compile_text(many, NULL);
  const Ged__V1__Plan *small = ged_plan_message(a), *large = ged_plan_message(b);
  cr_expect_eq(large->n_programs, 3 * 300 + 1);
  cr_expect_eq(large->n_weights, 1);
  cr_expect_eq(large->weight_bytes, 2 * 64 * 64 * sizeof(int32_t));
  cr_expect_eq(large->programs[large->n_programs - 1]->n_tasks,
               small->programs[small->n_programs - 1]->n_tasks);
  cr_expect_eq(large->n_slots, 2);
  expect_unrolled(few, NULL);
  ged_plan_release(a);
  ged_plan_release(b);
  free(few);
  free(many);
}

Test(parts, the_memory_limit_covers_the_whole_plan) {
  enum { TENSOR = 64 * 64 * 4, NEEDED = 6 * TENSOR + 4 }; /* Weights, slots, input and output. */
  char *text = chain_of_cases(4);
  ged_plan_t *plan;
  EXPECT_ERROR(try_compile(text, OPTIONS(.memory_limit = NEEDED - 1), &plan),
               "1 more than memory_limit");
  ged_plan_release(compile_text(text, OPTIONS(.memory_limit = NEEDED)));
  free(text);
}

static void backwards(void *context, size_t count, void (*run)(void *data, size_t index),
                      void *data) {
  ++*(int *)context;
  while (count > 0) run(data, --count);
}

static void check_report(void *context, const ged_pass_report_t *report) {
  (void)context;
  cr_expect(report->index < report->count);
  cr_expect_eq(report->index + 1 == report->count, strcmp(report->name, "verify") == 0);
}

Test(parts, the_plan_does_not_depend_on_who_takes_which_part) {
  int calls = 0;
  ged_compile_hooks_t hooks = {.env.evaluate = ged_host_evaluate,
                               .on_pass = check_report,
                               .parallel = backwards,
                               .context = &calls};
  for (uint64_t seed = 0; seed < 20; seed++) {
    char *text = random_flow(seed);
    ged_graph_t *graph = parse_graph(text);
    ged_arena_t arena = {0};
    ged_options_t options;
    ASSERT_OK(ged_options_parse(NULL, &arena, &options));
    ged_digest_t digest = ged_digest(text, strlen(text));
    ged_plan_t *a = compile_text(text, NULL), *b;
    ASSERT_OK(ged_compile_graph(graph, &digest, &options, &hooks, &b));
    size_t size, other;
    const uint8_t *first = ged_plan_file(a, &size), *second = ged_plan_file(b, &other);
    cr_expect(size == other && memcmp(first, second, size) == 0, "%s", text);
    ged_plan_release(a);
    ged_plan_release(b);
    ged_arena_clear(&arena);
    free(text);
  }
  cr_expect(calls > 0);
}

/* Kernels by their nodes and traces by their log ids, with a bar after each program. */
static void expect_points(const char *text, const char *fp, const char *bp, const char *wanted) {
  ged_plan_t *plan = compile_text(
      text, OPTIONS(.profiling = true, .fp_point = (char *)fp, .bp_point = (char *)bp));
  char *listed;
  size_t size;
  FILE *out = open_memstream(&listed, &size);
  for (size_t i = 0; i < ged_plan_message(plan)->n_programs; i++) {
    const Ged__V1__Program *program = ged_plan_message(plan)->programs[i];
    for (size_t j = 0; j < program->n_tasks; j++) {
      const Ged__V1__Task *task = program->tasks[j];
      if (task->n_steps) fprintf(out, "%s ", task->node);
      if (task->log_id && task->log_id <= GED_TRACE_STEP_END) fprintf(out, "%lu ", task->log_id);
    }
    fputs("| ", out);
  }
  fclose(out);
  cr_expect_str_eq(listed, wanted, "got %s", listed);
  free(listed);
  ged_plan_release(plan);
}

Test(parts, profiling_points_survive_the_cut) {
  static const char text[] =
      "%d = Input i32[2,3]\n%i = Input i32[]\n%a = Neg %d\n"
      "%x = AllReduce %a\n%if = " CHOICE("%i") "%b = Neg %if\n"
                                               "%r = AllReduce %b\nOutput \"r\" %r";
  expect_points(text, "", "", "1 a 3 x 4 | y | y | b 2 5 r 6 65535 | ");
  expect_points(text, "x", "x", "a 1 3 x 2 4 | y | y | b 5 r 6 65535 | ");
  expect_points(text, "if", "if", "a 3 x 4 1 | y | y | 2 b 5 r 6 65535 | ");
  expect_points(text, "b", "", "a 3 x 4 | y | y | 1 b 2 5 r 6 65535 | ");
  ged_plan_t *plan;
  EXPECT_ERROR(try_compile(text, OPTIONS(.fp_point = "b", .bp_point = "a"), &plan), "runs before");
  EXPECT_ERROR(try_compile(text, OPTIONS(.bp_point = "z"), &plan), "\"z\" matches no node");
}

Test(parts, a_cut_graph_that_reads_a_queue_loops_on_the_device) {
  ged_plan_t *plan = compile_text(
      "%x, %i = GetNext \"q\" i32[2,3] i32[]\n%y = " CHOICE("%i") "Output \"y\" %y", NULL);
  const Ged__V1__Plan *message = ged_plan_message(plan);
  const Ged__V1__Task *loop = ged_program_control(message->programs[3]);
  cr_assert_eq(loop->kind, GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH);
  cr_expect_eq(ged_program_control(message->programs[loop->targets[0]])->targets[0], 0);
  cr_expect_eq(message->n_variables, 0);
  ged_plan_release(plan);
}
