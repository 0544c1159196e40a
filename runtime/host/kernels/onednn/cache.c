#include "runtime/host/kernels/onednn/cache.h"

#include <dnnl_debug.h>
#include <pthread.h>
#include <search.h>
#include <string.h>
#include <sys/resource.h>

#include "core/base/alloc.h"
#include "core/base/sanitizer.h"
#include "runtime/host/kernels/onednn/onednn.h"
#include "runtime/host/openmp.h"

enum {
  PAGE = 4096,
  MIN_BYTES = 32 << 10,   /* Of a primitive, with its generated code. */
  COLUMN_BYTES = 1 << 10, /* The least that a direct convolution's tables take for each column. */
  REFERENCE_SLOWDOWN = 256,
  IM2COL_SLOWDOWN = 8,
};

struct ged_onednn_cache {
  dnnl_engine_t engine;
  ged_budget_t *budget;
  /* Guards the tree and the references. Nothing is reserved under it, since the budget may then
   * evict a shape instance, which releases primitives. */
  pthread_mutex_t mutex;
  void *entries; /* A tsearch tree. */
};

/* oneDNN's layouts can be tested for equality but not ordered. So the tree is ordered by the rest
 * of a request, and holds the first of a list of entries that differ only in the layout. */
typedef struct cache_entry {
  /* First, as the tree's key. Its layout is the primitive's own. */
  ged_primitive_request_t request;
  ged_primitive_t primitive;
  size_t references;
  struct cache_entry *next;
} entry_t;

ged_status_t ged_onednn_status(dnnl_status_t code) {
  if (code == dnnl_success) return GED_OK;
  return ged_error(code == dnnl_out_of_memory ? GED_RESOURCE_EXHAUSTED : GED_INTERNAL,
                   "oneDNN failed: %s", dnnl_status2str(code));
}

ged_status_t ged_onednn_open(ged_budget_t *budget, ged_onednn_cache_t **out) {
  *out = GED_CALLOC(ged_onednn_cache_t);
  **out = (ged_onednn_cache_t){NULL, budget, PTHREAD_MUTEX_INITIALIZER};
  GED_TRY(ged_onednn_status(dnnl_set_primitive_cache_capacity(0)));
  /* Or ONEDNN_DEFAULT_FPMATH_MODE could round the factors of f32 products to 16 bits. */
  GED_TRY(ged_onednn_status(dnnl_set_default_fpmath_mode(dnnl_fpmath_mode_strict)));
  return ged_onednn_status(dnnl_engine_create(&(*out)->engine, dnnl_cpu, 0));
}

void ged_onednn_close(ged_onednn_cache_t *cache) {
  if (!cache) return;
  dnnl_engine_destroy(cache->engine);
  pthread_mutex_destroy(&cache->mutex);
  free(cache);
}

dnnl_engine_t ged_onednn_engine(const ged_onednn_cache_t *cache) { return cache->engine; }

static int compare(const void *a, const void *b) {
  return memcmp(a, b, offsetof(ged_primitive_request_t, layout));
}

static dnnl_status_t choose(dnnl_engine_t engine, const ged_primitive_request_t *request,
                            dnnl_primitive_attr_t attributes, dnnl_primitive_desc_t *out) {
  if (request->problem.accumulates || request->action == GED_PRIMITIVE_ADD_OUT) {
    dnnl_post_ops_t sum;
    dnnl_status_t code = dnnl_post_ops_create(&sum);
    if (code != dnnl_success) return code;
    code = dnnl_post_ops_append_sum(sum, 1, 0, dnnl_data_type_undef);
    if (code == dnnl_success) code = dnnl_primitive_attr_set_post_ops(attributes, sum);
    dnnl_post_ops_destroy(sum);
    if (code != dnnl_success) return code;
  }
  if (request->action == GED_PRIMITIVE_COMPUTE) {
    dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user);
    return ged_problem_choose(&request->problem, engine, attributes, out);
  }
  dnnl_memory_desc_t tensor;
  dnnl_status_t code = ged_onednn_describe(&request->tensor, &tensor);
  if (code != dnnl_success) return code;
  bool inward = request->action == GED_PRIMITIVE_COPY_IN;
  code = dnnl_reorder_primitive_desc_create(out, inward ? tensor : request->layout, engine,
                                            inward ? request->layout : tensor, engine, attributes);
  dnnl_memory_desc_destroy(tensor);
  return code;
}

static dnnl_status_t create(dnnl_engine_t engine, const ged_primitive_request_t *request,
                            ged_primitive_t *out) {
  omp_set_num_threads(request->threads); /* A primitive is made for a number of threads. */
  dnnl_primitive_attr_t attributes = NULL;
  dnnl_primitive_desc_t chosen = NULL;
  dnnl_status_t code = dnnl_primitive_attr_create(&attributes);
  if (code == dnnl_success) code = choose(engine, request, attributes, &chosen);
  if (code == dnnl_success) code = dnnl_primitive_create(&out->handle, chosen);
  if (code == dnnl_success) code = dnnl_primitive_get_primitive_desc(out->handle, &out->chosen);
  dnnl_primitive_desc_destroy(chosen);
  dnnl_primitive_attr_destroy(attributes);
  return code;
}

static size_t faulted_bytes(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return (size_t)usage.ru_minflt * PAGE;
}

/* oneDNN does not say what a primitive holds. The pages that this thread touched first while making
 * it are all of its code, and all of its heap unless malloc had used ones at hand. For that case
 * there is a floor, and what it misses is found by the daemon (daemon/resident.c). */
static size_t measure(entry_t *entry, size_t faulted) {
  ged_primitive_t *primitive = &entry->primitive;
  const ged_problem_t *problem = &entry->request.problem;
  const char *name;
  dnnl_primitive_desc_query(primitive->chosen, dnnl_query_impl_info_str, 0, (void *)&name);
  bool im2col = ged_problem_has_window(problem) && strstr(name, "gemm:");
  primitive->slowdown = strstr(name, "ref") ? REFERENCE_SLOWDOWN : im2col ? IM2COL_SLOWDOWN : 1;
  size_t least = MIN_BYTES;
  const ged_type_t *y = &problem->tensors[GED_RESULT].type;
  if (strstr(name, "brgconv:") || strstr(name, "brg_conv_fwd:"))
    least += COLUMN_BYTES * (size_t)y->dims[y->rank - 1];
  return faulted > least && !GED_SANITIZED ? faulted : least;
}

static void destroy(ged_onednn_cache_t *cache, entry_t *entry) {
  dnnl_primitive_destroy(entry->primitive.handle);
  ged_budget_release(cache->budget, entry->primitive.bytes);
  free(entry);
}

/* Gives NULL if oneDNN has no implementation. */
static ged_status_t make(ged_onednn_cache_t *cache, const ged_primitive_request_t *request,
                         entry_t **out) {
  size_t before = faulted_bytes();
  entry_t *entry = GED_CALLOC(entry_t);
  entry->request = *request;
  dnnl_status_t code = create(cache->engine, request, &entry->primitive);
  ged_status_t status = code == dnnl_unimplemented && request->action == GED_PRIMITIVE_COMPUTE
                            ? GED_OK
                            : ged_onednn_status(code);
  if (code == dnnl_success) {
    if (request->layout)
      entry->request.layout = dnnl_primitive_desc_query_md(
          entry->primitive.chosen,
          request->action == GED_PRIMITIVE_COPY_IN ? dnnl_query_dst_md : dnnl_query_src_md, 0);
    size_t bytes = measure(entry, faulted_bytes() - before);
    status = ged_budget_reserve(cache->budget, bytes, "the kernel's code");
    if (!status) entry->primitive.bytes = bytes;
  }
  *out = entry->primitive.bytes ? entry : NULL;
  if (!*out) destroy(cache, entry);
  return status;
}

/* Takes a reference to the entry for a request. If there is none, `made` becomes it. */
static entry_t *take_reference(ged_onednn_cache_t *cache, const ged_primitive_request_t *request,
                               entry_t *made) {
  pthread_mutex_lock(&cache->mutex);
  entry_t **node = made ? ged_allocated(tsearch(made, &cache->entries, compare))
                        : tfind(request, &cache->entries, compare);
  entry_t *entry = node ? *node : NULL;
  while (entry && request->layout &&
         !dnnl_memory_desc_equal(entry->request.layout, request->layout))
    entry = entry->next;
  if (!entry && made) {
    made->next = *node;
    entry = *node = made;
  }
  if (entry) entry->references++;
  pthread_mutex_unlock(&cache->mutex);
  return entry;
}

ged_status_t ged_primitive_acquire(ged_onednn_cache_t *cache,
                                   const ged_primitive_request_t *request, size_t *made_bytes,
                                   ged_primitive_t **out) {
  *out = NULL;
  entry_t *entry = take_reference(cache, request, NULL), *made;
  if (!entry) {
    GED_TRY(make(cache, request, &made));
    if (!made) return GED_OK;
    entry = take_reference(cache, request, made);
    if (entry == made)
      *made_bytes += made->primitive.bytes;
    else
      destroy(cache, made); /* Another thread was quicker. */
  }
  *out = &entry->primitive;
  return GED_OK;
}

/* With the mutex held. */
static void unlink_entry(ged_onednn_cache_t *cache, const entry_t *entry) {
  entry_t **link = tfind(entry, &cache->entries, compare);
  if (*link == entry && !entry->next) {
    tdelete(entry, &cache->entries, compare);
    return;
  }
  while (*link != entry) link = &(*link)->next;
  *link = entry->next;
}

void ged_primitive_release(ged_onednn_cache_t *cache, ged_primitive_t *primitive) {
  entry_t *entry = (entry_t *)((char *)primitive - offsetof(entry_t, primitive));
  pthread_mutex_lock(&cache->mutex);
  bool last = --entry->references == 0;
  if (last) unlink_entry(cache, entry);
  pthread_mutex_unlock(&cache->mutex);
  if (last) destroy(cache, entry);
}
