/* Prepares and runs host kernels. */
#include "runtime/host/kernels/kernel.h"

#include <assert.h>
#include <pthread.h>

#include "core/base/alloc.h"
#include "runtime/host/kernels/map.h"
#include "runtime/host/kernels/onednn.h"
#include "runtime/host/kernels/onednn_packed.h"
#include "runtime/host/kernels/tiles.h"
#include "runtime/host/parallel.h"

enum {
  MAX_STAGES = 4,
  TEAM_WORK = 8192, /* Fewer elements take less time than a team's barrier. */
  CACHE_LINE = 64,
};

typedef struct {
  ged_stage_fn run;
  const void *state;
  size_t scratch_bytes; /* Per thread. */
  int threads;
} stage_t;

struct ged_device_kernel {
  const char *node;
  const char *op;
  const ged_collective_t *collective;
  int width;
  size_t scratch_bytes, common_bytes; /* The common scratch is the first part of the whole. */
  size_t stage_count;
  stage_t stages[MAX_STAGES];
};

typedef struct {
  ged_kernel_set_t common;
  ged_packed_t *packed;
  int width;
  ged_arena_t arena;
  struct ged_onednn *onednn;
} set_t;

/* A sum over one rank, or a transfer where there is one memory. */
static ged_status_t prepare_unchanged(ged_recipe_t *recipe) {
  ged_add_whole_copy(recipe, 0);
  return GED_OK;
}

static ged_status_t refuse_alone(const void *state, const ged_share_t *share) {
  (void)state;
  (void)share;
  return ged_error(GED_FAILED_PRECONDITION, "it runs only among the ranks of a deployed plan");
}

static ged_status_t prepare_ranked(ged_recipe_t *recipe) {
  ged_add_stage(recipe, refuse_alone, NULL, 0, 0);
  return GED_OK;
}

/* A shortcut takes the cases that it suits, oneDNN what it can, and the portable kernel the rest.
 * Elementwise ops are all in map.c. */
static const struct {
  ged_prepare_fn *portable, *library, *shortcut;
} kernels[GED_OP_COUNT] = {
    [GED_OP_REDUCE_SUM] = {ged_prepare_reduce},
    [GED_OP_REDUCE_MEAN] = {ged_prepare_reduce},
    [GED_OP_REDUCE_PROD] = {ged_prepare_reduce},
    [GED_OP_REDUCE_MAX] = {ged_prepare_reduce},
    [GED_OP_REDUCE_MIN] = {ged_prepare_reduce},
    [GED_OP_SOFTMAX] = {ged_prepare_softmax},
    [GED_OP_LOG_SOFTMAX] = {ged_prepare_softmax},
    [GED_OP_SOFTMAX_GRADIENT] = {ged_prepare_softmax_gradient},
    [GED_OP_CUMSUM] = {ged_prepare_cumsum},
    [GED_OP_TOP_K] = {ged_prepare_top_k},
    [GED_OP_LAYER_NORM] = {ged_prepare_layer_norm},
    [GED_OP_MATMUL] = {ged_prepare_matmul, ged_onednn_matmul},
    [GED_OP_MIXED_MATMUL] = {ged_prepare_matmul, ged_onednn_matmul},
    [GED_OP_CONV] = {ged_prepare_conv, ged_onednn_conv, ged_prepare_winograd},
    [GED_OP_CONV_TRANSPOSE] = {ged_prepare_conv, ged_onednn_conv, ged_prepare_winograd},
    [GED_OP_MAX_POOL] = {ged_prepare_pool, ged_prepare_max_pool},
    [GED_OP_AVG_POOL] = {ged_prepare_pool, ged_onednn_pool},
    [GED_OP_TRANSFER] = {prepare_unchanged},
    [GED_OP_ALL_REDUCE] = {prepare_unchanged},
    [GED_OP_RANK] = {ged_prepare_sizes}, /* Alone, it is the first. */
    [GED_OP_ALL_GATHER] = {prepare_ranked},
    [GED_OP_HALO] = {prepare_ranked},
    [GED_OP_REDUCE_SCATTER] = {prepare_ranked},
    [GED_OP_SEND_RECEIVE] = {prepare_ranked},
    [GED_OP_CONV_FILTER_GRADIENT] = {ged_prepare_filter_gradient, ged_prepare_split_filter_gradient,
                                     ged_prepare_winograd},
    [GED_OP_MAX_POOL_GRADIENT] = {ged_prepare_pool_gradient},
    [GED_OP_COVARIANCE] = {ged_prepare_covariance},
    [GED_OP_CROSS_ENTROPY] = {ged_prepare_cross_entropy},
    [GED_OP_RANDOM] = {ged_prepare_random},
    [GED_OP_RANDOM_PART] = {ged_prepare_random},
    [GED_OP_EXTENTS] = {ged_prepare_sizes},
    [GED_OP_IOTA] = {ged_prepare_sizes},
    [GED_OP_CONCAT] = {ged_prepare_concat},
    [GED_OP_PAD] = {ged_prepare_pad},
    [GED_OP_GATHER] = {ged_prepare_gather},
    [GED_OP_GATHER_ELEMENTS] = {ged_prepare_gather},
    [GED_OP_GATHER_ND] = {ged_prepare_gather},
    [GED_OP_SCATTER_ELEMENTS] = {ged_prepare_scatter},
    [GED_OP_SCATTER_ND] = {ged_prepare_scatter},
};

static size_t whole_lines(size_t bytes) {
  return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

void ged_set_common_scratch(ged_recipe_t *recipe, size_t bytes) {
  recipe->out->common_bytes = whole_lines(bytes);
}

void ged_add_stage(ged_recipe_t *recipe, ged_stage_fn run, const void *state, int64_t work,
                   size_t scratch_bytes) {
  struct ged_device_kernel *kernel = recipe->out;
  assert(kernel->stage_count < MAX_STAGES);
  stage_t stage = {run, state, whole_lines(scratch_bytes), work >= TEAM_WORK ? recipe->threads : 1};
  kernel->stages[kernel->stage_count++] = stage;
  size_t total = kernel->common_bytes + stage.scratch_bytes * (size_t)stage.threads;
  if (total > kernel->scratch_bytes) kernel->scratch_bytes = total;
}

static ged_status_t add_stages(ged_recipe_t *recipe) {
  const ged_kernel_t *kernel = recipe->kernel;
  ged_opcode_t op = kernel->steps->op;
  recipe->out->op = ged_ops[op].name;
  recipe->out->width = recipe->threads;
  if (ged_type_elements(&kernel->steps->type) == 0) return GED_OK;
  if (!ged_op_is(op, GED_ELEMENTWISE)) {
    recipe->steps_done = 1;
    if (recipe->onednn && kernels[op].shortcut) GED_TRY(kernels[op].shortcut(recipe));
    if (recipe->onednn && kernels[op].library && recipe->out->stage_count == 0)
      GED_TRY(kernels[op].library(recipe));
    if (recipe->out->stage_count == 0) GED_TRY(kernels[op].portable(recipe));
  }
  if (recipe->steps_done < kernel->step_count) ged_prepare_map(recipe);
  return GED_OK;
}

ged_status_t ged_prepare_inner(const ged_recipe_t *recipe, const ged_kernel_t *kernel,
                               ged_prepare_fn *prepare, const struct ged_device_kernel **out,
                               size_t *scratch_bytes) {
  ged_recipe_t inner = *recipe;
  inner.kernel = kernel;
  inner.threads = 1;
  inner.out = GED_NEW(recipe->arena, struct ged_device_kernel, 1);
  GED_TRY(prepare(&inner));
  *out = inner.out->stage_count ? inner.out : NULL;
  if (inner.out->scratch_bytes > *scratch_bytes) *scratch_bytes = inner.out->scratch_bytes;
  return GED_OK;
}

/* One run of a stage. */
typedef struct {
  const stage_t *stage;
  void *const *addresses;
  void *common, *scratch;
  pthread_mutex_t mutex; /* For these two. */
  ged_status_t failure;  /* That of the lowest part, so that timing does not choose the message. */
  int failed_part;
} stage_run_t;

static void run_part(void *data, int part) {
  stage_run_t *run = data;
  const stage_t *stage = run->stage;
  ged_share_t share = {run->addresses, (char *)run->scratch + (size_t)part * stage->scratch_bytes,
                       part, stage->threads, run->common};
  ged_status_t status = stage->run(stage->state, &share);
  if (!status) return;
  pthread_mutex_lock(&run->mutex);
  bool is_lowest = !run->failure || part < run->failed_part;
  ged_status_free(is_lowest ? run->failure : status);
  if (is_lowest) run->failure = status, run->failed_part = part;
  pthread_mutex_unlock(&run->mutex);
}

static ged_status_t run_stage(const stage_t *stage, void *const *addresses, void *common,
                              void *scratch) {
  if (stage->threads == 1)
    return stage->run(stage->state, &(ged_share_t){addresses, scratch, 0, 1, common});
  stage_run_t run = {stage, addresses, common, scratch, PTHREAD_MUTEX_INITIALIZER};
  ged_parallel(stage->threads, run_part, &run);
  return run.failure;
}

ged_status_t ged_run_stages(const struct ged_device_kernel *kernel, void *const *addresses,
                            void *scratch) {
  void *own = kernel->common_bytes ? (char *)scratch + kernel->common_bytes : scratch;
  for (size_t i = 0; i < kernel->stage_count; i++) {
    GED_TRY(run_stage(&kernel->stages[i], addresses, scratch, own));
    GED_TRY(ged_check_stopped());
  }
  return GED_OK;
}

ged_status_t ged_kernel_run(const struct ged_device_kernel *kernel, void *const *addresses,
                            void *scratch) {
  return ged_status_wrap(ged_run_stages(kernel, addresses, scratch), "node \"%s\" (%s)",
                         kernel->node, kernel->op);
}

const ged_collective_t *ged_kernel_collective(const struct ged_device_kernel *kernel) {
  return kernel->collective;
}

int ged_kernel_width(const struct ged_device_kernel *kernel) { return kernel->width; }

ged_kernel_set_t *ged_host_create_kernels(ged_device_t *device, ged_packed_t *packed,
                                          uint32_t stream_count, bool narrow) {
  const ged_host_t *host = (ged_host_t *)device;
  set_t *set = GED_CALLOC(set_t);
  set->common.device = device;
  set->packed = packed;
  set->width = host->threads / (int)ged_min(stream_count ? stream_count : 1, host->threads);
  if (narrow) set->width = 1;
  set->arena.budget = device->budget;
  set->onednn = ged_onednn_create(host, packed, &set->arena);
  return &set->common;
}

size_t ged_host_footprint(const ged_kernel_set_t *common) {
  const set_t *set = (const set_t *)common;
  return set->arena.bytes + ged_onednn_footprint(set->onednn);
}

void ged_host_destroy_kernels(ged_kernel_set_t *common) {
  set_t *set = (set_t *)common;
  ged_onednn_destroy(set->onednn);
  ged_arena_clear(&set->arena);
  free(set);
}

ged_status_t ged_host_prepare(ged_kernel_set_t *common, const ged_device_program_t *work,
                              size_t task) {
  set_t *set = (set_t *)common;
  ged_launch_t *launch = &work->launches[task];
  set->arena.overdrawn = false; /* An earlier call has reported that, and may be repeated. */
  struct ged_device_kernel *prepared = GED_NEW(&set->arena, struct ged_device_kernel, 1);
  prepared->node = work->message->tasks[task]->node;
  prepared->collective = ged_collective_describe(&launch->decoded, prepared->node, &set->arena);
  ged_recipe_t recipe = {&launch->decoded,
                         (const void *const *)launch->addresses,
                         ((ged_host_t *)common->device)->simd,
                         set->onednn,
                         &set->arena,
                         set->width,
                         prepared};
  ged_packed_lock(set->packed);
  ged_status_t status = add_stages(&recipe);
  ged_packed_unlock(set->packed);
  GED_TRY(status);
  launch->handle = prepared;
  launch->scratch_bytes = prepared->scratch_bytes;
  launch->absorbed = recipe.absorbed;
  return ged_arena_check(&set->arena);
}

ged_status_t ged_host_evaluate(const ged_kernel_t *kernel, void *const *addresses,
                               const ged_cancel_t *cancel) {
  ged_arena_t arena = {0};
  struct ged_device_kernel prepared = {0};
  ged_recipe_t recipe = {kernel, NULL, &ged_simd_portable, NULL, &arena, 1, &prepared};
  ged_status_t status = add_stages(&recipe);
  ged_preemption_t own = {cancel}, *outer = ged_preemption;
  ged_preemption = outer ? outer : &own;
  if (!status)
    status = ged_run_stages(&prepared, addresses, ged_arena_alloc(&arena, prepared.scratch_bytes));
  ged_preemption = outer;
  ged_arena_clear(&arena);
  return status;
}
