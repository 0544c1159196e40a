/* The unknown-shape build, on random graphs whose sizes are hidden from the compiler. */
#include <stdlib.h>

#include "tests/support/harness.h"

Test(unknown_shapes, random_graphs_give_the_results_of_their_known_shapes) {
  for (uint64_t seed = 0; seed < seed_count(); seed++) {
    char *text = random_graph(seed, 30);
    expect_open_reference(text, seed,
                          OPTIONS(.soc_version = seed % 3 ? "" : "Ascend910B3",
                                  .disable_reuse_memory = seed % 7 == 0),
                          1 + (int)(seed % 2));
    free(text);
  }
}
