#include "clients/gectl/selftest/rates.h"

#include <math.h>

#include "clients/gectl/selftest/cases.h"
#include "core/target/target_file.h"

enum { FIRST_SIZE = 128, REPEATS = 4 };
#define ENOUGH_SECONDS 0.004

/* In the notation of cases.h. `start` makes t0, of a size #. `kernel` makes > of <. */
typedef struct {
  const char *start, *kernel;
  int64_t largest; /* Size. */
  int kernels;     /* How many more the long run has. */
  uint32_t devices;
} probe_t;

#define SQUARE "a T[#,1]; b T[1,#]; n T[] =#; s = Add a b; t0 = Div s n"
static const probe_t
    launch = {"t0 T[1,16]", "> = Softmax < axis=1", FIRST_SIZE, 48},
    memory = {SQUARE, "> = Softmax < axis=1", 16384, 2},
    product = {SQUARE, "> = MatMul < t0", 8192, 2},
    attention = {"a T[1,8,#,1]; b T[1,1,1,128]; c f32[] =1; t0 = Add a b",
                 "> = ged.Attention < t0 t0 c causal=1", 8192, 2},
    all_reduce = {"a T[2,1,1]; b T[1,#,1]; c T[1,1,#]; k i64[1] =0; s = Add b c; t0 = Relu s",
                  ">m = Mul < a; > = ReduceSum >m k", 8192, 2, 2};

static const char *fill_in(const char *pattern, int64_t size, int number, ged_arena_t *arena) {
  const char *text = "";
  for (;; pattern++) {
    int length = (int)strcspn(pattern, "#<>");
    text = ged_arena_printf(arena, "%s%.*s", text, length, pattern);
    pattern += length;
    if (!*pattern) return text;
    text = *pattern == '#' ? ged_arena_printf(arena, "%s%d", text, (int)size)
                           : ged_arena_printf(arena, "%st%d", text, number + (*pattern == '>'));
  }
}

typedef struct {
  double modelled, measured;
} seconds_t;

typedef struct {
  ged_remote_t *remote;
  ged_arena_t *arena;
  const char *target; /* The name that the daemon's plans give. */
} prober_t;

static ged_status_t time_graph(prober_t *p, const char *text, ged_dtype_t dtype, seconds_t *out) {
  ged_case_graph_t graph;
  GED_TRY(ged_case_graph(&(ged_case_t){.text = text}, dtype, p->arena, &graph));
  Ged__V1__RunOptions options = GED__V1__RUN_OPTIONS__INIT;
  options.repeat = REPEATS;
  options.raw_outputs = true;
  Ged__V1__RunGraphRequest request = GED__V1__RUN_GRAPH_REQUEST__INIT;
  request.options = &options;
  request.inputs = graph.inputs.data;
  request.n_inputs = graph.inputs.size;
  Ged__V1__BuildGraphResponse *build;
  Ged__V1__RunGraphResponse *result;
  GED_TRY(
      ged_remote_build(p->remote, &(ged_model_file_t){p->remote->invocation, graph.model}, &build));
  p->target = build->plan->target;
  GED_TRY(ged_remote_run(p->remote, build->plan, &request, &result));
  *out = (seconds_t){build->plan->estimate ? build->plan->estimate->step_seconds : 0, INFINITY};
  for (size_t i = 0; i < result->n_step_ms; i++)
    out->measured = fmin(out->measured, 1e-3 * result->step_ms[i]);
  return GED_OK;
}

static ged_status_t time_kernels(prober_t *p, const probe_t *probe, ged_dtype_t dtype, int64_t size,
                                 int count, seconds_t *out) {
  const char *text = fill_in(probe->start, size, 0, p->arena);
  for (int i = 0; i < count; i++)
    text = ged_arena_printf(p->arena, "%s; %s", text, fill_in(probe->kernel, size, i, p->arena));
  text = ged_arena_printf(p->arena, "%s; y = ReduceMax t%d", text, count);
  p->remote->invocation->options.devices = probe->devices;
  p->remote->invocation->options.cut = probe->devices ? "n" : "";
  ged_status_t status;
  do status = time_graph(p, text, dtype, out);
  while (ged_remote_retry(p->remote, &status));
  ged_remote_leave(p->remote);
  return status;
}

/* How many times faster than modelled the device is, at the largest size that ran, or 0. */
static ged_status_t find_speed(prober_t *p, const probe_t *probe, ged_dtype_t dtype, double *out) {
  *out = 0;
  double measured = 0;
  for (int64_t size = FIRST_SIZE; size <= probe->largest && measured < ENOUGH_SECONDS; size *= 2) {
    seconds_t few = {0}, many = {0};
    ged_status_t status = time_kernels(p, probe, dtype, size, 1, &few);
    if (!status) status = time_kernels(p, probe, dtype, size, 1 + probe->kernels, &many);
    if (ged_status_code(status) == GED_UNAVAILABLE || ged_status_code(status) == GED_CANCELLED)
      return status;
    if (status) {
      ged_status_free(status);
      break;
    }
    measured = many.measured - few.measured;
    if (measured > 0) *out = (many.modelled - few.modelled) / measured;
  }
  return GED_OK;
}

static void scale(const prober_t *p, const char *key, ged_quantity_t quantity, double *figure,
                  double factor, ged_rates_t *out) {
  if (!(factor > 0) || !isfinite(factor)) return;
  GED_PUSH(p->arena, &out->rates, (ged_rate_t){key, quantity, *figure, *figure * factor});
  *figure *= factor;
}

/* Attention's efficiency is relative to products, and is at most 1. */
static ged_status_t measure_products(prober_t *p, ged_target_t *target, ged_rates_t *out) {
  static const ged_dtype_t dtypes[] = {GED_F32, GED_F16, GED_BF16};
  double *rates = target->engines[target->vector_engine].matrix_flops_per_second;
  double speed = 0, fused = 0;
  for (size_t i = 0; i < GED_COUNT(dtypes); i++)
    if (rates[dtypes[i]] == 0) rates[dtypes[i]] = rates[GED_F32];
  for (size_t i = 0; i < GED_COUNT(dtypes); i++) {
    GED_TRY(find_speed(p, &product, dtypes[i], &speed));
    scale(p, ged_arena_printf(p->arena, "matrix.%s", ged_dtype_name(dtypes[i])),
          GED_QUANTITY_FLOPS_PER_SECOND, &rates[dtypes[i]], speed, out);
  }
  GED_TRY(find_speed(p, &attention, GED_BF16, &fused));
  double *efficiency = &target->attention_efficiency;
  if (speed > 0 && fused > 0)
    scale(p, "attention_efficiency", GED_QUANTITY_NUMBER, efficiency,
          fmin(1, fmax(1e-3, *efficiency * fused / speed)) / *efficiency, out);
  return GED_OK;
}

ged_status_t ged_measure_rates(ged_remote_t *remote, ged_rates_t *out) {
  prober_t p = {remote, &remote->invocation->arena};
  remote->invocation->name = "selftest: rates";
  double speed;
  GED_TRY(find_speed(&p, &launch, GED_F32, &speed));
  if (!p.target) return GED_OK;
  const ged_target_t *base;
  GED_TRY(ged_target_find(p.target, &base));
  ged_target_t target = *base;
  target.base = base;
  target.name = ged_arena_printf(p.arena, "measured %s", base->name);
  ged_engine_rates_t *engine = &target.engines[target.vector_engine];
  scale(&p, "launch_time", GED_QUANTITY_SECONDS, &engine->launch_seconds, 1 / speed, out);
  GED_TRY(find_speed(&p, &memory, GED_F32, &speed));
  scale(&p, "memory_bandwidth", GED_QUANTITY_BYTES_PER_SECOND, &engine->bytes_per_second, speed,
        out);
  GED_TRY(measure_products(&p, &target, out));
  if (target.accelerator) { /* The host's ranks share its memory, and have no link. */
    GED_TRY(find_speed(&p, &all_reduce, GED_F32, &speed));
    scale(&p, "peer_link.bandwidth", GED_QUANTITY_BYTES_PER_SECOND,
          &target.peer_link.bytes_per_second, speed, out);
  }
  out->target_file = ged_arena_printf(p.arena, "%s\n", ged_target_text(&target, false, p.arena));
  return GED_OK;
}
