/* The cut and the linker: plans of graphs with control flow and open sizes. */
#include <stdio.h>
#include <stdlib.h>

#include "core/resolve.h"
#include "core/task.h"
#include "core/text.h"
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
