/* Samples an image at fractional positions, by nearest, linear or cubic interpolation. GridSample,
 * RoiAlign and the like are lowered through it.
 *
 * The core has no such op. Each neighbour of a position is fetched by a gather from the flattened
 * image, and the neighbours are weighted and summed by elementwise ops. */
#pragma once
#include "core/import/onnx/window.h"

typedef enum { SAMPLE_LINEAR, SAMPLE_NEAREST, SAMPLE_CUBIC } sample_method_t;
/* What a position outside the image gives, as GridSample's padding_mode. */
typedef enum { OUTSIDE_ZEROS, OUTSIDE_BORDER, OUTSIDE_REFLECTION } sample_outside_t;

typedef struct {
  sample_method_t method;
  sample_outside_t outside;
  bool align_corners;       /* Reflection is at the outer elements' centres, not at their edges. */
  bool takes_largest;       /* Of the weighted neighbours, instead of their sum. */
  int spatial;              /* How many spatial axes the image has. */
  const ged_dim_t *extents; /* Of those axes. */
  ged_value_t *image;       /* [N, C, elements]. */
  ged_value_t *start;       /* i64[N, 1, points]: where each point's image starts. NULL for 0. */
} sampler_t;

/* Returns the samples, [N, C, points]. `positions` has one tensor [N, 1, points] for each spatial
 * axis, with the points' coordinates in elements. */
ged_value_t *onnx_sample(import_node_t *n, const sampler_t *s, ged_value_t *const *positions);

/* Keys' cubic kernel with the parameter `a`, at distances that are not negative. */
ged_value_t *onnx_cubic_weight(import_node_t *n, ged_value_t *distance, double a);
