/* Graphs with control flow and open sizes, and their meaning without the cut. */
#pragma once
#include "tests/support/harness.h"

/* A seeded nest of Cases, Whiles and Measures over i32[rows,3]. The caller frees it. */
char *random_flow(uint64_t seed);

/* Runs one plan at several values of the inputs' open extents. At each it unrolls the graph as
 * written, by computing it node by node, and compares outputs and variables bit for bit. A graph
 * that assigns makes two steps. Queues are not fed. Gears must be 1, 2, 3 and 5, and no node may
 * read their switch. */
void expect_unrolled(const char *text, const Ged__V1__BuildOptions *options);
