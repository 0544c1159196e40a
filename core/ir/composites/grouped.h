/* The grouped product of a mixture of experts, and its gradient by the weights.
 *
 *   GroupedMatMul(x[rows, k], w[groups, k, n], group[rows]): y[r] = x[r] w[group[r]].
 *   GroupedMatMulGradient(x[rows, k], dy[rows, n], group[rows]), groups: dw[groups, k, n], in which
 *     dw[g] is the sum over the rows r of group g of the outer product of x[r] and dy[r].
 *
 * The matrices have one type. `group` is i32 or i64, and a number outside 0 to groups - 1 puts its
 * row in no group: that row of y is 0, and it adds nothing to dw.
 *
 * Each row names its group, so the rows need no sorting, and devices can share them as they do the
 * rows of any product. Groups may be of any sizes, and no shape depends on those. */
#pragma once

enum { GED_GROUPED_X, GED_GROUPED_W, GED_GROUPED_DY = GED_GROUPED_W, GED_GROUPED_GROUP };
