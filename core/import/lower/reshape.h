/* Lowers the operators that take a shape as a tensor, here called the `list`: Reshape, Squeeze,
 * Expand and Tile.
 *
 * The core's ops have their result's whole shape as an attribute. So these functions read the list
 * as dimensions, which may be symbolic (dims.h), and resolve its special entries such as -1. */
#pragma once
#include "core/import/lower/emit.h"

/* Reshapes x to the listed shape. An entry of -1 is inferred. With `zero_copies`, one of 0 stands
 * for x's own extent. */
ged_value_t *emit_listed_reshape(import_node_t *n, ged_value_t *x, ged_value_t *list,
                                 bool zero_copies);

/* Removes the listed axes or, if there are none, all that have extent 1. */
ged_value_t *emit_listed_squeeze(import_node_t *n, ged_value_t *x, import_dims_t list);

/* Broadcasts x and the listed shape against each other. */
ged_value_t *emit_listed_expand(import_node_t *n, ged_value_t *x, ged_value_t *list);

/* Repeats each axis as a whole, as often as its entry says. */
ged_value_t *emit_tile(import_node_t *n, ged_value_t *x, ged_value_t *list);
