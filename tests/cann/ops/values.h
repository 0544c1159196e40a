/* Reads and writes tensors for the operators of the test double of CANN (tests/cann/README.md).
 *
 * A view is a tensor as aclnn describes it: a type, dims, strides and an offset into a block of
 * device memory. An operator loads each input as a dense array of the type that it computes in, and
 * stores a dense result through the output's view. So no operator deals with strides, broadcasting
 * or conversions by itself. Types are api.h's numbers. */
#pragma once
#include "tests/cann/core/memory.h"

typedef struct {
  const void *handle; /* NULL if an optional tensor is absent. */
  int type, format, rank;
  int64_t dims[MAX_RANK], strides[MAX_RANK], offset;
  int64_t storage; /* The elements of its block, which starts at `data`. */
  char *data;
} view_t;

/* The value of a scalar argument. */
typedef struct {
  int type;
  double real;
  int64_t integer;
} number_t;

size_t cann_item_size(int type); /* 0 if there is no such type. */
bool cann_is_float(int type);

size_t cann_elements(const view_t *view);
size_t cann_extent(const view_t *view, int first, int end); /* The product of those dims. */
bool cann_has_dims(const view_t *view, int rank, const int64_t *dims);
bool cann_same_dims(const view_t *a, const view_t *b);
region_t cann_view_region(const view_t *view, bool *repeats);

/* Widens the dims of `shape` by those of `view`. False if they do not broadcast. */
bool cann_broadcast_dims(view_t *shape, const view_t *view);
/* The view with the dims of `shape`, and a stride of 0 along the axes that it repeats. */
view_t cann_broadcast(const view_t *view, const view_t *shape);

/* Between dense arrays. Integers wrap, and go to integers exactly; floats round to nearest even. */
void cann_convert(void *to, int to_type, const void *from, int from_type, size_t count);

/* The elements in row-major order, as `type`. The caller frees them. */
void *cann_load(const view_t *view, int type);

/* Writes a dense array of `type` to the view, unless that is absent, and frees the array. */
void cann_store(const view_t *view, int type, void *values);
