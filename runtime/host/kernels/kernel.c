/* Prepares and runs the CPU back end's kernels (kernel.h). The table `kernels` chooses each op's
 * implementation, and a new op's kernel is added there. */
#include "runtime/host/kernels/kernel.h"

#include <assert.h>
#include <pthread.h>

#include "core/base/alloc.h"
#include "runtime/host/kernels/map.h"
#include "runtime/host/kernels/onednn/onednn.h"
#include "runtime/host/kernels/onednn/packed.h"
#include "runtime/host/kernels/products/grouped.h"
#include "runtime/host/kernels/products/products.h"
#include "runtime/host/kernels/tiles.h"
#include "runtime/host/parallel.h"

enum {
  MAX_PHASES = 5,
  TEAM_WORK = 8192, /* Fewer elements take less time than a team's barrier. */
  CACHE_LINE = 64,
};

typedef struct {
  ged_phase_fn run;
  const void *state;
  size_t scratch_bytes; /* Per thread. */
  int threads;
} phase_t;

struct ged_device_kernel {
  const char *node;
  const char *op;
  const ged_collective_t *collective;
  int width;
  size_t scratch_bytes, common_bytes; /* The common scratch is the first part of the whole. */
  size_t phase_count;
  phase_t phases[MAX_PHASES];
};

typedef struct {
  ged_kernel_set_t common;
  ged_packed_t *packed;
  int width;
  ged_arena_t arena;
  struct ged_onednn *onednn;
} set_t;

/* A sum over one rank, or a transfer where there is one memory. */
static ged_status_t prepare_unchanged(ged_kernel_builder_t *builder) {
  ged_add_whole_copy(builder, 0);
  return GED_OK;
}

static ged_status_t refuse_alone(const void *state, const ged_phase_thread_t *thread) {
  (void)state;
  (void)thread;
  return ged_error(GED_FAILED_PRECONDITION, "it runs only among the ranks of a deployed plan");
}

static ged_status_t prepare_ranked(ged_kernel_builder_t *builder) {
  ged_add_phase(builder, refuse_alone, NULL, 0, 0);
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
    [GED_OP_LAYER_NORM] = {ged_prepare_norm},
    [GED_OP_RMS_NORM] = {ged_prepare_norm},
    [GED_OP_LAYER_NORM_GRADIENT] = {ged_prepare_norm_gradient},
    [GED_OP_RMS_NORM_GRADIENT] = {ged_prepare_norm_gradient},
    [GED_OP_ROTARY] = {ged_prepare_rotary},
    [GED_OP_ROTARY_GRADIENT] = {ged_prepare_rotary},
    [GED_OP_MATMUL] = {ged_prepare_matmul, ged_onednn_matmul, ged_choose_matmul},
    [GED_OP_MIXED_MATMUL] = {ged_prepare_matmul, NULL, ged_choose_matmul},
    [GED_OP_ROUNDED_MATMUL] = {ged_prepare_matmul, NULL, ged_choose_matmul},
    [GED_OP_GROUPED_MATMUL] = {ged_prepare_grouped_matmul},
    [GED_OP_GROUPED_MATMUL_GRADIENT] = {ged_prepare_grouped_matmul},
    [GED_OP_CONV] = {ged_prepare_conv, ged_onednn_conv, ged_choose_convolution},
    [GED_OP_CONV_TRANSPOSE] = {ged_prepare_conv, ged_onednn_conv, ged_choose_convolution},
    [GED_OP_MAX_POOL] = {ged_prepare_pool, ged_prepare_max_pool},
    [GED_OP_AVG_POOL] = {ged_prepare_pool, ged_onednn_pool},
    [GED_OP_TRANSFER] = {prepare_unchanged},
    [GED_OP_ALL_REDUCE] = {prepare_unchanged},
    [GED_OP_RANK] = {ged_prepare_sizes}, /* A lone device is rank 0. */
    [GED_OP_ALL_GATHER] = {prepare_ranked},
    [GED_OP_HALO] = {prepare_ranked},
    [GED_OP_REDUCE_SCATTER] = {prepare_ranked},
    [GED_OP_ALL_TO_ALL] = {prepare_ranked},
    [GED_OP_SEND_RECEIVE] = {prepare_ranked},
    [GED_OP_CONV_FILTER_GRADIENT] = {ged_prepare_filter_gradient, ged_prepare_split_filter_gradient,
                                     ged_choose_convolution},
    [GED_OP_MAX_POOL_GRADIENT] = {ged_prepare_pool_gradient},
    [GED_OP_COVARIANCE] = {ged_prepare_covariance},
    [GED_OP_MIXED_COVARIANCE] = {ged_prepare_covariance},
    [GED_OP_MIXED_REDUCE_SUM] = {ged_prepare_reduce},
    [GED_OP_CROSS_ENTROPY] = {ged_prepare_cross_entropy},
    [GED_OP_ATTENTION] = {ged_prepare_attention},
    [GED_OP_ATTENTION_GRADIENT] = {ged_prepare_attention_gradient},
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

bool ged_has_phases(const ged_kernel_builder_t *builder) { return builder->out->phase_count > 0; }

void ged_set_common_scratch(ged_kernel_builder_t *builder, size_t bytes) {
  struct ged_device_kernel *kernel = builder->out;
  if (whole_lines(bytes) <= kernel->common_bytes) return;
  kernel->scratch_bytes += whole_lines(bytes) - kernel->common_bytes;
  kernel->common_bytes = whole_lines(bytes);
}

void ged_add_phase(ged_kernel_builder_t *builder, ged_phase_fn run, const void *state, int64_t work,
                   size_t scratch_bytes) {
  struct ged_device_kernel *kernel = builder->out;
  assert(kernel->phase_count < MAX_PHASES);
  phase_t phase = {run, state, whole_lines(scratch_bytes),
                   work >= TEAM_WORK ? builder->threads : 1};
  kernel->phases[kernel->phase_count++] = phase;
  size_t total = kernel->common_bytes + phase.scratch_bytes * (size_t)phase.threads;
  if (total > kernel->scratch_bytes) kernel->scratch_bytes = total;
}

/* The first result may be empty while another is not: a sum over no rows is zero. */
static bool has_results(const ged_kernel_t *kernel) {
  for (size_t i = 0; i < kernel->output_count; i++)
    if (ged_type_elements(&ged_first_output(kernel)[i].type)) return true;
  return false;
}

static ged_status_t add_leader(ged_kernel_builder_t *builder, ged_opcode_t op) {
  if (builder->onednn && kernels[op].shortcut) GED_TRY(kernels[op].shortcut(builder));
  if (builder->onednn && kernels[op].library && builder->out->phase_count == 0)
    GED_TRY(kernels[op].library(builder));
  return builder->out->phase_count ? GED_OK : kernels[op].portable(builder);
}

static ged_status_t add_phases(ged_kernel_builder_t *builder) {
  const ged_kernel_t *kernel = builder->kernel;
  ged_opcode_t op = kernel->operations->op;
  builder->out->op = ged_ops[op].name;
  builder->out->width = builder->threads;
  if (!has_results(kernel)) return GED_OK;
  if (!ged_op_is(op, GED_ELEMENTWISE)) {
    builder->operations_done = 1;
    /* A group's sum may be all that it has to write. */
    if (kernel->operation_count == 1 || ged_type_elements(&kernel->operations->type))
      GED_TRY(add_leader(builder, op));
  } else {
    GED_TRY(ged_prepare_adam(builder));
  }
  if (builder->operations_done < kernel->operation_count) ged_prepare_map(builder);
  return GED_OK;
}

ged_status_t ged_prepare_nested(const ged_kernel_builder_t *builder, const ged_kernel_t *kernel,
                                ged_prepare_fn *prepare, const struct ged_device_kernel **out,
                                size_t *scratch_bytes) {
  ged_kernel_builder_t inner = *builder;
  inner.kernel = kernel;
  inner.operations_done = 1;
  inner.out = GED_NEW(builder->arena, struct ged_device_kernel, 1);
  GED_TRY(prepare(&inner));
  *out = inner.out->phase_count ? inner.out : NULL;
  if (*out && inner.operations_done < kernel->operation_count) ged_prepare_map(&inner);
  if (inner.out->scratch_bytes > *scratch_bytes) *scratch_bytes = inner.out->scratch_bytes;
  return GED_OK;
}

ged_status_t ged_prepare_inner(const ged_kernel_builder_t *builder, const ged_kernel_t *kernel,
                               ged_prepare_fn *prepare, const struct ged_device_kernel **out,
                               size_t *scratch_bytes) {
  ged_kernel_builder_t alone = *builder;
  alone.threads = 1;
  return ged_prepare_nested(&alone, kernel, prepare, out, scratch_bytes);
}

/* One run of a phase. */
typedef struct {
  const phase_t *phase;
  void *const *addresses;
  void *common, *scratch;
  pthread_mutex_t mutex; /* For these two. */
  ged_status_t failure;  /* That of the lowest part, so that timing does not choose the message. */
  int failed_part;
} phase_run_t;

static void run_part(void *data, int part) {
  phase_run_t *run = data;
  const phase_t *phase = run->phase;
  ged_phase_thread_t thread = {run->addresses,
                               (char *)run->scratch + (size_t)part * phase->scratch_bytes, part,
                               phase->threads, run->common};
  ged_status_t status = phase->run(phase->state, &thread);
  if (!status) return;
  pthread_mutex_lock(&run->mutex);
  bool is_lowest = !run->failure || part < run->failed_part;
  ged_status_free(is_lowest ? run->failure : status);
  if (is_lowest) run->failure = status, run->failed_part = part;
  pthread_mutex_unlock(&run->mutex);
}

static ged_status_t run_phase(const phase_t *phase, void *const *addresses, void *common,
                              void *scratch) {
  if (phase->threads == 1)
    return phase->run(phase->state, &(ged_phase_thread_t){addresses, scratch, 0, 1, common});
  phase_run_t run = {phase, addresses, common, scratch, PTHREAD_MUTEX_INITIALIZER};
  ged_parallel(phase->threads, run_part, &run);
  return run.failure;
}

ged_status_t ged_run_phases(const struct ged_device_kernel *kernel, void *const *addresses,
                            void *scratch) {
  void *own = kernel->common_bytes ? (char *)scratch + kernel->common_bytes : scratch;
  for (size_t i = 0; i < kernel->phase_count; i++) {
    GED_TRY(run_phase(&kernel->phases[i], addresses, scratch, own));
    GED_TRY(ged_check_stopped());
  }
  return GED_OK;
}

ged_status_t ged_kernel_run(const struct ged_device_kernel *kernel, void *const *addresses,
                            void *scratch) {
  return ged_status_wrap(ged_run_phases(kernel, addresses, scratch), "node \"%s\" (%s)",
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
  ged_kernel_builder_t builder = {&launch->decoded,
                                  (const void *const *)launch->addresses,
                                  ((ged_host_t *)common->device)->simd,
                                  set->onednn,
                                  &set->arena,
                                  set->width,
                                  prepared};
  ged_packed_lock(set->packed);
  ged_status_t status = add_phases(&builder);
  ged_packed_unlock(set->packed);
  GED_TRY(status);
  launch->handle = prepared;
  launch->scratch_bytes = prepared->scratch_bytes;
  launch->absorbed = builder.absorbed;
  return ged_arena_check(&set->arena);
}

ged_status_t ged_host_evaluate(const ged_kernel_t *kernel, void *const *addresses,
                               const ged_cancel_t *cancel) {
  ged_arena_t arena = {0};
  struct ged_device_kernel prepared = {0};
  ged_kernel_builder_t builder = {kernel, NULL, &ged_simd_portable, NULL, &arena, 1, &prepared};
  ged_status_t status = add_phases(&builder);
  ged_preemption_t own = {cancel}, *outer = ged_preemption;
  ged_preemption = outer ? outer : &own;
  if (!status)
    status = ged_run_phases(&prepared, addresses, ged_arena_alloc(&arena, prepared.scratch_bytes));
  ged_preemption = outer;
  ged_arena_clear(&arena);
  return status;
}
