#include "taskgen/search/forecast.h"

#include <math.h>

typedef struct ged_stage_sums {
  ged_layer_sums_t sums;
  ged_scaled_bytes_t working;
  double loss_bytes, largest_read_bytes;
  double sent_bytes; /* To both neighbours, for the whole batch. */
} stage_sums_t;

static void add_peaks(stage_sums_t *stage, const ged_layer_profile_t *layer) {
  stage->working.rows = fmax(stage->working.rows, layer->working.rows);
  stage->working.fixed = fmax(stage->working.fixed, layer->working.fixed);
  stage->loss_bytes = fmax(stage->loss_bytes, layer->loss_bytes);
  stage->largest_read_bytes = fmax(stage->largest_read_bytes, layer->largest_read_bytes);
}

/* Ends one stage's run of layers, and starts another's with layer `next`. */
static void add_boundary(const ged_profile_t *profile, int64_t next, stage_sums_t *before,
                         stage_sums_t *after) {
  ged_add_layer_sums(&before->sums, &profile->layers[next - 1].sums, 1);
  ged_add_layer_sums(&after->sums, &profile->layers[next - 1].sums, -1);
  double one_way = profile->layers[next].crossing_bytes / (profile->trains ? 2 : 1);
  before->sent_bytes += one_way;
  after->sent_bytes += one_way;
}

/* Interleaved stages go in step, so each round of the ring is as slow as its slowest run. */
static double find_stalls(const ged_stage_layout_t *layout, const ged_layer_t *layers,
                          ged_arena_t *arena) {
  int64_t stages = layout->stages, chunks = stages * layout->virtual_stages;
  double *runs = GED_NEW(arena, double, chunks), *sums = GED_NEW(arena, double, stages);
  for (int64_t i = 0; i < layout->profile->layer_count; i++)
    runs[layers[i].stage] += layers[i].seconds;
  double rounds = 0, slowest = 0;
  for (int64_t first = 0; first < chunks; first += stages) {
    double most = 0;
    for (int64_t i = 0; i < stages; i++) {
      most = fmax(most, runs[first + i]);
      slowest = fmax(slowest, sums[i] += runs[first + i]);
    }
    rounds += most;
  }
  return slowest > 0 ? rounds / slowest - 1 : 0;
}

/* The balance hardly depends on a micro-batch's rows, so one serves for all. */
ged_stage_layout_t ged_lay_out_stages(ged_profile_t *profile, int64_t stages,
                                      int64_t virtual_stages, ged_arena_t *arena) {
  int64_t count = profile->layer_count;
  ged_stage_layout_t layout = {profile,
                               stages,
                               virtual_stages,
                               GED_NEW(arena, int64_t, count),
                               GED_NEW(arena, stage_sums_t, stages),
                               .arena = arena};
  ged_layer_t *layers = GED_NEW(arena, ged_layer_t, count + 1);
  const double *seconds = ged_profile_prices(profile, 1).layer_seconds;
  for (int64_t i = 0; i < count; i++)
    layers[i] = (ged_layer_t){seconds[i], profile->layers[i].crossing_bytes};
  ged_cost_model_t costs = ged_cost_model(&profile->options);
  double seconds_per_byte = ged_boundary_seconds_per_byte(&costs, profile->trains);
  if (stages > 1)
    ged_balance_stages(layers, count, stages * virtual_stages,
                       seconds_per_byte / (double)profile->batch, arena);
  for (int64_t i = 0; i < count; i++) {
    int64_t stage = layout.stage_of[i] = layers[i].stage % stages;
    add_peaks(&layout.sums[stage], &profile->layers[i]);
    if (i > 0 && layers[i].stage != layers[i - 1].stage)
      add_boundary(profile, i, &layout.sums[layout.stage_of[i - 1]], &layout.sums[stage]);
  }
  ged_add_layer_sums(&layout.sums[stages - 1].sums, &profile->layers[count - 1].sums, 1);
  layout.stalls = find_stalls(&layout, layers, arena);
  return layout;
}

static ged_prices_t stage_prices(ged_stage_layout_t *layout, int64_t rows) {
  for (size_t i = 0; i < layout->prices.size; i++)
    if (layout->prices.data[i].rows == rows) return layout->prices.data[i];
  ged_prices_t prices = ged_profile_prices(layout->profile, rows);
  double *seconds = GED_NEW(layout->arena, double, layout->stages);
  for (int64_t i = 0; i < layout->profile->layer_count; i++)
    seconds[layout->stage_of[i]] += prices.layer_seconds[i];
  prices.layer_seconds = seconds;
  GED_PUSH(layout->arena, &layout->prices, prices);
  return prices;
}

/* One strategy's figures that all its stages share. */
typedef struct {
  const ged_profile_t *profile;
  const ged_strategy_t *strategy;
  ged_cost_model_t costs;
  ged_prices_t prices;
  double price_scale;  /* Below 1 where ranks divide the rows of an image. */
  double share, whole; /* Of one micro-batch, and of a replica. */
  double rounds;       /* Micro-batches in a step. */
  bool accumulates, overlaps;
  double replicas[GED_PARAMETER_CLASSES];
  ged_rank_group_t groups[GED_PARAMETER_CLASSES];
} forecaster_t;

/* A stage's time in a step: for its micro-batches, and before and after them. */
typedef struct {
  double looped[GED_TIME_KINDS], once[GED_TIME_KINDS];
} stage_seconds_t;

static double total(const double *parts) {
  double sum = 0;
  for (int i = 0; i < GED_TIME_KINDS; i++) sum += parts[i];
  return sum;
}

static double collective(const forecaster_t *f, ged_opcode_t op, int class, double bytes) {
  return bytes > 0 ? ged_collective_seconds(&f->costs, op, bytes, &f->groups[class]) : 0;
}

static double stream_seconds(const forecaster_t *f, double bytes) {
  ged_kernel_work_t work = {f->costs.target->vector_engine, GED_F32, .bytes = bytes, GED_OP_ADD};
  return bytes > 0 ? ged_work_seconds(&f->costs, &work) : 0;
}

/* A pipeline casts its weights once, and holds them. Without stages each pass does it anew. */
static bool holds_casts(const ged_strategy_t *s) {
  return s->stages > 1 && s->shard < GED_SHARD_WEIGHT;
}

/* Sums that are sharded are reduced for each micro-batch, and weights that are sharded are gathered
 * for each pass. What goes through a bucket is copied on the way. */
static void add_exchanges(const forecaster_t *f, const ged_parameter_costs_t *p, int class,
                          stage_seconds_t *out) {
  ged_shard_t shard = f->strategy->shard;
  double passes = f->rounds * (1 + f->profile->trains);
  double updated = fmin(p->weight_bytes, p->sum_bytes);
  if (shard >= GED_SHARD_GRADIENT) {
    out->looped[GED_AXIS_DATA] +=
        f->rounds * collective(f, GED_OP_REDUCE_SCATTER, class, p->gradient_bytes);
    out->looped[GED_TIME_COPIES] += f->rounds * stream_seconds(f, 2 * p->gradient_bytes);
  } else {
    (f->accumulates ? out->once : out->looped)[GED_AXIS_DATA] +=
        collective(f, GED_OP_ALL_REDUCE, class, p->gradient_bytes);
  }
  if (shard == GED_SHARD_WEIGHT) {
    out->looped[GED_AXIS_DATA] += passes * collective(f, GED_OP_ALL_GATHER, class, p->read_bytes);
    out->looped[GED_TIME_COPIES] += passes * stream_seconds(f, 2 * p->read_bytes);
  } else if (shard) {
    out->once[GED_AXIS_DATA] += collective(f, GED_OP_ALL_GATHER, class, updated);
    out->once[GED_TIME_COPIES] += stream_seconds(f, 4 * updated);
  }
}

static void add_parameters(const forecaster_t *f, const ged_parameter_costs_t *p, int class,
                           stage_seconds_t *out) {
  ged_shard_t shard = f->strategy->shard;
  double summed = p->sum_bytes / (shard >= GED_SHARD_GRADIENT ? f->replicas[class] : 1);
  if (f->accumulates) {
    out->looped[GED_TIME_COMPUTE] += f->rounds * stream_seconds(f, 2 * summed);
    out->once[GED_TIME_COMPUTE] += stream_seconds(f, 3.5 * summed);
  }
  if (holds_casts(f->strategy))
    out->once[GED_TIME_COMPUTE] += p->cast_seconds;
  else
    out->looped[GED_TIME_COMPUTE] += f->rounds * (1 + f->profile->trains) * p->cast_seconds /
                                     (shard == GED_SHARD_WEIGHT ? f->replicas[class] : 1);
  out->once[GED_TIME_UPDATE] += p->update_seconds / (shard ? f->replicas[class] : 1);
  if (f->replicas[class] > 1) add_exchanges(f, p, class, out);
}

/* Takes off the traffic that runs beside compute (taskgen/schedule/overlap.c). Of an axis's, only
 * so much has products to hide behind: under tensor parallelism, some of the backward pass's. */
static void hide_traffic(const forecaster_t *f, double *parts, double compute) {
  static const double hideable[GED_MESH_AXES] = {0.3, 0.15, 0.15, 0.9};
  double all = 0;
  for (int axis = 0; axis < GED_MESH_AXES; axis++) all += hideable[axis] * parts[axis];
  for (int axis = 0; axis < GED_MESH_AXES && f->overlaps && all > 0; axis++)
    parts[axis] *= 1 - hideable[axis] * fmin(1, compute / all);
}

static stage_seconds_t time_stage(const forecaster_t *f, const stage_sums_t *stage, int64_t index) {
  const ged_layer_sums_t *sums = &stage->sums;
  double batches = (double)f->strategy->micro_batches;
  stage_seconds_t out = {0};
  for (int i = 0; i < GED_TIME_KINDS; i++)
    out.looped[i] = batches * f->price_scale * f->prices.layer_seconds[index] * f->prices.parts[i];
  out.once[GED_TIME_COMPUTE] = sums->unlooped_seconds * f->whole;
  double sends = 2 * (double)f->strategy->virtual_stages;
  if (stage->sent_bytes > 0)
    out.looped[GED_TIME_SENDS] =
        f->rounds * sends * ged_send_seconds(&f->costs, stage->sent_bytes * f->share / sends);
  ged_rank_group_t data = ged_mesh_group(&f->strategy->mesh, 1 << GED_AXIS_DATA);
  if (sums->blocking_count > 0 && f->strategy->mesh.sizes[GED_AXIS_DATA] > 1)
    out.once[GED_AXIS_DATA] =
        sums->blocking_count * ged_collective_seconds(&f->costs, GED_OP_ALL_REDUCE,
                                                      sums->blocking_bytes / sums->blocking_count,
                                                      &data);
  for (int i = 0; i < GED_PARAMETER_CLASSES; i++) add_parameters(f, &sums->parameters[i], i, &out);
  bool in_both_passes = f->strategy->shard == GED_SHARD_WEIGHT;
  hide_traffic(f, out.looped, (in_both_passes ? 0.85 : 0.6) * out.looped[GED_TIME_COMPUTE]);
  hide_traffic(f, out.once, 0.5 * (out.once[GED_TIME_UPDATE] + out.once[GED_TIME_COPIES]));
  return out;
}

/* With recompute=full, every level drops all. */
static int effective_index(const ged_profile_t *profile, int index) {
  return profile->options.recompute == GED_RECOMPUTE_FULL ? GED_LEVELS - 1 : index;
}

/* The slowest stage sets the pace, and waits for one run of layers on each of the others as the
 * pipeline fills and drains. It does so twice if the micro-batches come in two sizes. */
static void forecast_time(const forecaster_t *f, const ged_stage_layout_t *layout, bool is_even,
                          ged_forecast_t *out) {
  stage_seconds_t slowest = {0}, latest = {0};
  double all[GED_LEVELS] = {0}, busiest[GED_LEVELS] = {0};
  for (int64_t i = 0; i < layout->stages; i++) {
    stage_seconds_t own = time_stage(f, &layout->sums[i], i);
    double looped = total(own.looped);
    if (looped > total(slowest.looped)) slowest = own;
    if (total(own.once) > total(latest.once)) latest = own;
    for (int j = 0; j < GED_LEVELS; j++) {
      double busy =
          looped + f->whole * layout->sums[i].sums.levels[effective_index(f->profile, j)].seconds;
      all[j] += busy;
      if (busy > busiest[j]) busiest[j] = busy;
    }
  }
  double waiting =
      (is_even ? 1 : 2) / (double)(f->strategy->micro_batches * layout->virtual_stages);
  for (int j = 0; j < GED_LEVELS; j++)
    out->levels[j].seconds = (float)((1 + layout->stalls) * busiest[j] +
                                     waiting * (all[j] - busiest[j]) + total(latest.once));
  for (int i = 0; i < GED_TIME_KINDS; i++) out->parts[i] = slowest.looped[i] + latest.once[i];
  out->parts[GED_TIME_RECOMPUTE] = busiest[0] - total(slowest.looped);
  out->parts[GED_TIME_BUBBLE] = layout->stalls * busiest[0] + waiting * (all[0] - busiest[0]);
}

/* How many micro-batches' activations wait on a stage, counting each as all of its layers'. */
static double count_in_flight(const ged_strategy_t *s, int64_t stage) {
  int64_t later = s->stages - 1 - stage, runs = s->virtual_stages;
  int64_t lag = runs > 1 ? (runs - 1) * s->stages + 2 * later : later;
  return fmin((double)(lag + 1) / (double)runs, (double)s->micro_batches);
}

/* Without a loop, gradients come as activations go. */
static void size_stage(const forecaster_t *f, const stage_sums_t *stage, int64_t index,
                       ged_forecast_t *out) {
  const ged_profile_t *profile = f->profile;
  const ged_strategy_t *s = f->strategy;
  double certain = stage->sums.constant_bytes + ged_bytes_at(profile->io, f->whole), gradients = 0;
  double working = ged_bytes_at(stage->working, f->share) + 2 * stage->largest_read_bytes +
                   stage->loss_bytes * fmin(f->share, profile->loss_share);
  for (int i = 0; i < GED_PARAMETER_CLASSES; i++) {
    const ged_parameter_costs_t *p = &stage->sums.parameters[i];
    double part = 1 / f->replicas[i];
    certain += p->weight_bytes * (s->shard >= GED_SHARD_WEIGHT ? part : 1) +
               p->state_bytes * (s->shard >= GED_SHARD_STATE ? part : 1);
    if (holds_casts(s) && p->read_bytes < p->weight_bytes) certain += p->read_bytes;
    if (f->accumulates)
      certain += p->sum_bytes * (s->shard >= GED_SHARD_GRADIENT ? part : 1);
    else
      gradients += p->gradient_bytes * (s->shard >= GED_SHARD_GRADIENT ? part : 1);
  }
  double in_flight = count_in_flight(s, index), replayed = profile->replayed.rows * f->share;
  for (int j = 0; j < GED_LEVELS; j++) {
    int own = effective_index(profile, j);
    double fraction = profile->has_marks ? 1 : (double)own / (GED_LEVELS - 1);
    double kept = in_flight * ged_bytes_at(stage->sums.levels[own].kept, f->share);
    double other = working + fraction * replayed + (kept > gradients ? kept : gradients);
    if (certain + other <= out->levels[j].certain_bytes + out->levels[j].other_bytes) continue;
    out->levels[j].certain_bytes = (float)certain;
    out->levels[j].other_bytes = (float)other;
  }
}

static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

ged_forecast_t ged_forecast(ged_stage_layout_t *layout, const ged_strategy_t *strategy) {
  const ged_profile_t *profile = layout->profile;
  ged_options_t options = ged_strategy_options(&profile->options, strategy);
  int64_t data = strategy->mesh.sizes[GED_AXIS_DATA], own_rows = divide_up(profile->batch, data);
  int64_t rows = divide_up(own_rows, strategy->micro_batches);
  double batches = (double)strategy->micro_batches,
         whole = (double)own_rows / (double)profile->batch;
  if (profile->bands_pay && !ged_strategy_loops(strategy)) whole = 1 / (double)data;
  forecaster_t f = {
      profile,
      strategy,
      ged_cost_model(&options),
      stage_prices(layout, rows),
      whole * (double)profile->batch / ((double)rows * batches),
      batches > 1 ? (double)rows / (double)profile->batch : whole,
      whole,
      batches * profile->repeats,
      batches * profile->repeats > 1,
      !options.single_stream &&
          (options.deploy.hcom_parallel || (options.target->accelerator && !options.deploy.swap))};
  for (int i = 0; i < GED_PARAMETER_CLASSES; i++) {
    unsigned axes = GED_REPLICA_AXES & ~(i == GED_OF_ONE_EXPERT ? 1U << GED_AXIS_EXPERT : 0);
    f.replicas[i] = (double)ged_mesh_size(&strategy->mesh, axes);
    f.groups[i] = ged_mesh_group(&strategy->mesh, axes);
  }
  ged_forecast_t out = {true};
  forecast_time(&f, layout, own_rows % strategy->micro_batches == 0, &out);
  for (int64_t i = 0; i < layout->stages; i++) size_stage(&f, &layout->sums[i], i, &out);
  return out;
}

double ged_forecast_seconds(const ged_forecast_t *forecast, int level, double *parts) {
  double seconds = forecast->levels[ged_level_index(level)].seconds;
  if (!parts) return seconds;
  memcpy(parts, forecast->parts, sizeof forecast->parts);
  double gathering = forecast->levels[ged_level_index(level < 0 ? level : 0)].seconds;
  parts[GED_AXIS_TENSOR] += gathering - forecast->levels[0].seconds;
  parts[GED_TIME_RECOMPUTE] += seconds - gathering;
  return seconds;
}
