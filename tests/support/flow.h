/* Tests of control flow (Case and While) and of sizes that are known only at run time.
 *
 * The compiler partitions such a graph into several programs, and the runtime chooses among them.
 * The reference does neither: it interprets the graph as written, node by node, for given sizes of
 * the inputs. random_flow makes graphs to compare the two on. Graphs are in the IR's text form. */
#pragma once
#include "tests/support/harness.h"

/* A random nest of Case, While and Measure (which reads sizes from a tensor's values) nodes over
 * i32[rows,3]. The caller frees the text. */
char *random_flow(uint64_t seed);

/* Compiles the graph once, runs it at several sizes of its dynamic dimensions, and compares outputs
 * and variables with the reference's, bit for bit. A graph that assigns to variables runs two
 * steps. Input queues are not fed. If it has gears (sizes that it is compiled for), they must be 1,
 * 2, 3 and 5, and no node may read the value that selects among them. */
void expect_unrolled(const char *text, const Ged__V1__BuildOptions *options);
