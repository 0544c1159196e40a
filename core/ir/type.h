/* Tensor types and layouts.
 *
 * A *type* is an element type and a shape, whose extents may be symbolic (dim.h). Every value of a
 * graph has one. A *layout* says where the elements lie in memory, as an offset and a stride for
 * each axis. The two are kept apart, so a channels-last image still has the shape [N, C, H, W], and
 * a transpose, a slice or a broadcast is only another layout of the same memory. */
#pragma once
#include "core/ir/dim.h"
#include "core/ir/dtype.h"

enum { GED_MAX_RANK = 10 };

typedef struct {
  ged_dtype_t dtype;
  int rank;
  ged_dim_t dims[GED_MAX_RANK];
} ged_type_t;

/* Element (i, j, ...) lies at offset + i * strides[0] + j * strides[1] + ..., in elements. */
typedef struct {
  ged_dim_t offset;
  ged_dim_t strides[GED_MAX_RANK];
} ged_layout_t;

/* A type from outside data. Refuses an unknown dtype, a rank or size past the limits, and a
 * negative extent. */
GED_MUST_USE ged_status_t ged_type_make(int64_t dtype, const int64_t *dims, size_t rank,
                                        ged_type_t *out);

/* Refuses a negative extent or a size past the limit. Symbolic extents pass. */
GED_MUST_USE ged_status_t ged_type_check(const ged_type_t *type);

bool ged_type_known(const ged_type_t *type); /* No extent is symbolic. */
bool ged_same_shape(const ged_type_t *a, const ged_type_t *b);
bool ged_same_type(const ged_type_t *a, const ged_type_t *b);

/* The number of elements, and of bytes, of a checked type. An extent that is not known makes the
 * count GED_MAX_TENSOR_BYTES, unless another is 0; ged_type_count gives the expression. */
int64_t ged_type_elements(const ged_type_t *type);
int64_t ged_type_bytes(const ged_type_t *type);
/* The product of the extents from `from_axis` up to, but not including, `to_axis`. Symbolic ones
 * count as in ged_type_elements. */
int64_t ged_type_span(const ged_type_t *type, int from_axis, int to_axis);

/* The number of elements as an expression, and a likely value of it. */
ged_dim_t ged_type_count(ged_dim_table_t *dims, const ged_type_t *type);
int64_t ged_type_guess(ged_dim_table_t *dims, const ged_type_t *type);

static inline int64_t ged_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ged_max(int64_t a, int64_t b) { return a > b ? a : b; }

static inline bool ged_may_exceed_one(ged_dim_t extent) { return extent != 0 && extent != 1; }

/* A type or a dimension as text for a message, such as "f32[2,3]". It is returned by value, for use
 * within one expression. The table may be NULL. */
typedef struct {
  char text[256];
} ged_type_text_t;
ged_type_text_t ged_type_text(const ged_dim_table_t *table, const ged_type_t *type);
ged_type_text_t ged_dim_text(const ged_dim_table_t *table, ged_dim_t dim);
#define GED_TYPE_TEXT(type) (ged_type_text(NULL, type).text)

/* Below, the table may be NULL if all is known, and a test is true only if it holds in every run.
 *
 * Dense layouts. `order` lists the axes from outermost to innermost. */
ged_layout_t ged_layout_row_major(ged_dim_table_t *dims, const ged_type_t *type);
ged_layout_t ged_layout_channels_last(ged_dim_table_t *dims, const ged_type_t *type);
ged_layout_t ged_layout_ordered(ged_dim_table_t *dims, const ged_type_t *type, const int *order);

/* Fills `order` with the axes, from the largest stride to the smallest. Symbolic strides go by
 * their likely values. */
void ged_layout_order(ged_dim_table_t *dims, const ged_type_t *type, const ged_layout_t *layout,
                      int *order);

/* Whether the strides agree on every axis that may be longer than 1. Offsets are not compared. */
bool ged_same_strides(const ged_type_t *type, const ged_layout_t *a, const ged_layout_t *b);
bool ged_is_row_major(ged_dim_table_t *dims, const ged_type_t *type, const ged_layout_t *layout);

/* Whether the elements fill a range of memory exactly once, in some order of the axes. */
bool ged_is_dense(ged_dim_table_t *dims, const ged_type_t *type, const ged_layout_t *layout);

/* The layout of a tensor when it is broadcast to `rank` axes. */
ged_layout_t ged_layout_broadcast(const ged_type_t *type, const ged_layout_t *layout, int rank);
