/* A plan for a device mesh that is put together by hand, so that tests of the verifier and the
 * runtime do not depend on what the partitioner chooses.
 *
 * Its 8 ranks have tensor, expert and data axes of 2, and one class for each place of the last.
 * All tensors are i32.
 *
 *   x[6], an input     Its rows are fed in runs of 2.
 *   b[2,4], a weight   Split by columns along the tensor axis.
 *   w[4,6], a variable Split by columns along the tensor axis, and by rows along the expert axis. A
 *                      step adds 1 + the rank's position along those two.
 *   m[2,6], a variable Split by columns along the tensor axis, and sharded in pieces of 2. A step
 *                      adds 1 + the rank's number.
 *   k[2,2], a variable Split by columns along the tensor axis, and only read.
 *
 * The outputs are rank 0's. "b" and "k" are the blocks of its tensor group, one after the other,
 * "x" is the sum of all of x, and "ranks" is what an AllToAll along the expert axis makes of each
 * rank's [its number, 10 times its number]. */
#pragma once
#include "tests/support/harness.h"

/* The message lies in `arena`. */
Ged__V1__Plan *mesh_plan(ged_arena_t *arena);

/* Runs that plan on a rig, and checks its outputs and variables. */
void expect_mesh_plan_runs(void);
