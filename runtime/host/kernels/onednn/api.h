/* oneDNN's C API as version 3 has it. Include this in place of <dnnl.h>.
 *
 * Debian 12 has version 2, where a memory descriptor is a struct instead of an owned handle, and an
 * op is described in one call and given an implementation in a second. For that version this file
 * supplies the functions of version 3 that ged calls, so that no other file tells the two apart. */
#pragma once
#include <dnnl.h>

#if DNNL_VERSION_MAJOR == 2
#include "core/base/alloc.h"

typedef dnnl_memory_desc_t ged_dnnl2_memory_desc_t;
typedef const ged_dnnl2_memory_desc_t *const_dnnl_memory_desc_t;
typedef ged_dnnl2_memory_desc_t *ged_dnnl3_memory_desc_t;
#define dnnl_memory_desc_t ged_dnnl3_memory_desc_t
#define dnnl_post_ops_append_sum dnnl_post_ops_append_sum_v3

static inline dnnl_status_t dnnl_memory_desc_clone(dnnl_memory_desc_t *out,
                                                   const_dnnl_memory_desc_t original) {
  *out = GED_CALLOC(ged_dnnl2_memory_desc_t);
  **out = *original;
  return dnnl_success;
}

static inline dnnl_status_t dnnl_memory_desc_destroy(dnnl_memory_desc_t desc) {
  free(desc);
  return dnnl_success;
}

static inline dnnl_status_t dnnl_memory_desc_create_with_strides(dnnl_memory_desc_t *out, int rank,
                                                                 const dnnl_dims_t dims,
                                                                 dnnl_data_type_t element,
                                                                 const dnnl_dims_t strides) {
  ged_dnnl2_memory_desc_t desc;
  dnnl_status_t code = dnnl_memory_desc_init_by_strides(&desc, rank, dims, element, strides);
  return code ? code : dnnl_memory_desc_clone(out, &desc);
}

static inline dnnl_status_t dnnl_memory_desc_create_with_tag(dnnl_memory_desc_t *out, int rank,
                                                             const dnnl_dims_t dims,
                                                             dnnl_data_type_t element,
                                                             dnnl_format_tag_t tag) {
  ged_dnnl2_memory_desc_t desc;
  dnnl_status_t code = dnnl_memory_desc_init_by_tag(&desc, rank, dims, element, tag);
  return code ? code : dnnl_memory_desc_clone(out, &desc);
}

static inline dnnl_status_t dnnl_convolution_forward_primitive_desc_create(
    dnnl_primitive_desc_t *out, dnnl_engine_t engine, dnnl_prop_kind_t direction,
    dnnl_alg_kind_t algorithm, const_dnnl_memory_desc_t x, const_dnnl_memory_desc_t filter,
    const_dnnl_memory_desc_t bias, const_dnnl_memory_desc_t y, const dnnl_dims_t strides,
    const dnnl_dims_t gaps, const dnnl_dims_t before, const dnnl_dims_t after,
    const_dnnl_primitive_attr_t attributes) {
  dnnl_convolution_desc_t op;
  dnnl_status_t code = dnnl_dilated_convolution_forward_desc_init(
      &op, direction, algorithm, x, filter, bias, y, strides, gaps, before, after);
  return code ? code : dnnl_primitive_desc_create(out, &op, attributes, engine, NULL);
}

static inline dnnl_status_t dnnl_deconvolution_forward_primitive_desc_create(
    dnnl_primitive_desc_t *out, dnnl_engine_t engine, dnnl_prop_kind_t direction,
    dnnl_alg_kind_t algorithm, const_dnnl_memory_desc_t x, const_dnnl_memory_desc_t filter,
    const_dnnl_memory_desc_t bias, const_dnnl_memory_desc_t y, const dnnl_dims_t strides,
    const dnnl_dims_t gaps, const dnnl_dims_t before, const dnnl_dims_t after,
    const_dnnl_primitive_attr_t attributes) {
  dnnl_deconvolution_desc_t op;
  dnnl_status_t code = dnnl_dilated_deconvolution_forward_desc_init(
      &op, direction, algorithm, x, filter, bias, y, strides, gaps, before, after);
  return code ? code : dnnl_primitive_desc_create(out, &op, attributes, engine, NULL);
}

static inline dnnl_status_t dnnl_convolution_backward_weights_primitive_desc_create(
    dnnl_primitive_desc_t *out, dnnl_engine_t engine, dnnl_alg_kind_t algorithm,
    const_dnnl_memory_desc_t x, const_dnnl_memory_desc_t filter, const_dnnl_memory_desc_t bias,
    const_dnnl_memory_desc_t y, const dnnl_dims_t strides, const dnnl_dims_t gaps,
    const dnnl_dims_t before, const dnnl_dims_t after, const_dnnl_primitive_desc_t forward,
    const_dnnl_primitive_attr_t attributes) {
  dnnl_convolution_desc_t op;
  dnnl_status_t code = dnnl_dilated_convolution_backward_weights_desc_init(
      &op, algorithm, x, filter, bias, y, strides, gaps, before, after);
  return code ? code : dnnl_primitive_desc_create(out, &op, attributes, engine, forward);
}

static inline dnnl_status_t dnnl_pooling_forward_primitive_desc_create(
    dnnl_primitive_desc_t *out, dnnl_engine_t engine, dnnl_prop_kind_t direction,
    dnnl_alg_kind_t algorithm, const_dnnl_memory_desc_t x, const_dnnl_memory_desc_t y,
    const dnnl_dims_t strides, const dnnl_dims_t kernel, const dnnl_dims_t gaps,
    const dnnl_dims_t before, const dnnl_dims_t after, const_dnnl_primitive_attr_t attributes) {
  dnnl_pooling_v2_desc_t op;
  dnnl_status_t code = dnnl_pooling_v2_forward_desc_init(&op, direction, algorithm, x, y, strides,
                                                         kernel, gaps, before, after);
  return code ? code : dnnl_primitive_desc_create(out, &op, attributes, engine, NULL);
}

static inline dnnl_status_t
dnnl_matmul_primitive_desc_create(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                  const_dnnl_memory_desc_t x, const_dnnl_memory_desc_t weights,
                                  const_dnnl_memory_desc_t bias, const_dnnl_memory_desc_t y,
                                  const_dnnl_primitive_attr_t attributes) {
  dnnl_matmul_desc_t op;
  dnnl_status_t code = dnnl_matmul_desc_init(&op, x, weights, bias, y);
  return code ? code : dnnl_primitive_desc_create(out, &op, attributes, engine, NULL);
}

/* Version 2 needs an iterator for this, and has none of the implementations that ged skips. */
static inline dnnl_status_t dnnl_primitive_desc_next_impl(dnnl_primitive_desc_t chosen) {
  (void)chosen;
  return dnnl_unimplemented;
}
#endif
