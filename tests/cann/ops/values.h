/* Tensors as operators see them, and their values as dense arrays on the host. */
#pragma once
#include "tests/cann/core/memory.h"

typedef struct {
  const void *handle; /* NULL if an optional tensor is absent. */
  int type, format, rank;
  int64_t dims[MAX_RANK], strides[MAX_RANK], offset;
  int64_t storage; /* The elements of its block, which starts at `data`. */
  char *data;
} view_t;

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
view_t cann_broadcast(const view_t *view, const view_t *shape);

/* Between dense arrays. Integers wrap, and go to integers exactly; floats round to nearest even. */
void cann_convert(void *to, int to_type, const void *from, int from_type, size_t count);

/* The elements in row-major order, as `type`. The caller frees them. */
void *cann_load(const view_t *view, int type);

/* Frees `values`. An absent view takes nothing. */
void cann_store(const view_t *view, int type, void *values);
