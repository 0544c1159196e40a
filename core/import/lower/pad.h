/* Lowers padding in each of its modes, for ONNX's Pad and GE's alike.
 *
 * The core's Pad only fills a border with a constant. The other modes repeat elements of x, which
 * for [a b c] padded by two in front gives c b (reflect), a a (edge) or b c (wrap). A negative pad
 * removes elements. Pads and axes may be known only to a run (dims.h). */
#pragma once
#include "core/import/lower/emit.h"

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } pad_mode_t;

/* Pads the axes of x that `list` names, or all of them if it is not given. `pads` has how many
 * elements go before each of those axes, and then how many go after each. `value`, of one element,
 * fills PAD_CONSTANT's border. */
ged_value_t *emit_pad(import_node_t *n, ged_value_t *x, pad_mode_t mode, import_dims_t pads,
                      import_dims_t list, ged_value_t *value);
