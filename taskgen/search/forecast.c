#include "taskgen/search/forecast.h"

#include <math.h>

typedef struct ged_stage_sums {
  ged_layer_sums_t sums;
  ged_scaled_bytes_t working;
  double loss_bytes, largest_read_bytes;
  double sent_bytes; /* To both neighbours, for the whole batch. */
} stage_sums_t;

static void add_layer(stage_sums_t *stage, const ged_layer_profile_t *layer) {
  double sums[sizeof layer->sums / sizeof(double)], terms[GED_COUNT(sums)];
  memcpy(sums, &stage->sums, sizeof sums);
  memcpy(terms, &layer->sums, sizeof terms);
  for (size_t i = 0; i < GED_COUNT(sums); i++) sums[i] += terms[i];
  memcpy(&stage->sums, sums, sizeof sums);
  stage->working.rows = fmax(stage->working.rows, layer->working.rows);
  stage->working.fixed = fmax(stage->working.fixed, layer->working.fixed);
  stage->loss_bytes = fmax(stage->loss_bytes, layer->loss_bytes);
  for (int i = 0; i < GED_PARAMETER_CLASSES; i++)
    stage->largest_read_bytes =
        fmax(stage->largest_read_bytes, layer->sums.parameters[i].read_bytes);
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
  if (stages > 1) ged_balance_stages(layers, count, stages * virtual_stages, arena);
  for (int64_t i = 0; i < count; i++) {
    int64_t stage = layout.stage_of[i] = layers[i].stage % stages;
    add_layer(&layout.sums[stage], &profile->layers[i]);
    if (i == 0 || layers[i].stage == layers[i - 1].stage) continue;
    double one_way = layers[i].bytes / (profile->trains ? 2 : 1);
    layout.sums[stage].sent_bytes += one_way;
    layout.sums[layout.stage_of[i - 1]].sent_bytes += one_way;
  }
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
  bool accumulates;
  double replicas[GED_PARAMETER_CLASSES];
  ged_rank_group_t groups[GED_PARAMETER_CLASSES];
} forecaster_t;

/* The time of all that adds up over a step, and of what one micro-batch has of that. */
typedef struct {
  double looped[GED_TIME_KINDS], once[GED_TIME_KINDS];
} stage_seconds_t;

static double total(const double *parts) {
  double sum = 0;
  for (int i = 0; i < GED_TIME_KINDS; i++) sum += parts[i];
  return sum;
}

static double collective(const forecaster_t *f, ged_opcode_t op, int class, double bytes) {
  if (bytes <= 0 || f->replicas[class] == 1) return 0;
  return ged_collective_seconds(&f->costs, op, bytes, &f->groups[class]);
}

static double stream_seconds(const forecaster_t *f, double bytes) {
  ged_kernel_work_t work = {f->costs.target->vector_engine, GED_F32, .bytes = bytes, GED_OP_ADD};
  return ged_work_seconds(&f->costs, &work);
}

/* Sums that are sharded are reduced for each micro-batch, and weights that are sharded are gathered
 * for each pass. */
static void add_parameters(const forecaster_t *f, const ged_parameter_costs_t *p, int class,
                           stage_seconds_t *out) {
  ged_shard_t shard = f->strategy->shard;
  double *each = &out->looped[GED_AXIS_DATA], *once = &out->once[GED_AXIS_DATA];
  double summed = p->gradient_bytes / (shard >= GED_SHARD_GRADIENT ? f->replicas[class] : 1);
  if (shard >= GED_SHARD_GRADIENT)
    *each += f->rounds * collective(f, GED_OP_REDUCE_SCATTER, class, p->gradient_bytes);
  else
    *once += collective(f, GED_OP_ALL_REDUCE, class, p->gradient_bytes);
  if (shard == GED_SHARD_WEIGHT)
    *each += f->rounds * (1 + f->profile->trains) *
             collective(f, GED_OP_ALL_GATHER, class, p->read_bytes);
  else if (shard)
    *once += collective(f, GED_OP_ALL_GATHER, class, fmin(p->weight_bytes, p->gradient_bytes));
  if (f->accumulates && summed > 0)
    out->looped[GED_TIME_COMPUTE] += f->rounds * stream_seconds(f, 2.5 * summed);
  out->once[GED_TIME_UPDATE] += p->update_seconds / (shard ? f->replicas[class] : 1);
}

static stage_seconds_t time_stage(const forecaster_t *f, const stage_sums_t *stage, int64_t index) {
  const ged_layer_sums_t *sums = &stage->sums;
  double batches = (double)f->strategy->micro_batches;
  stage_seconds_t out = {0};
  for (int i = 0; i < GED_TIME_KINDS; i++)
    out.looped[i] = batches * f->price_scale * f->prices.layer_seconds[index] * f->prices.parts[i];
  out.looped[GED_TIME_RECOMPUTE] = sums->marked_seconds * f->whole;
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
  return out;
}

/* The slowest stage sets the pace, and waits for one run of layers on each of the others as the
 * pipeline fills and drains. It does so twice if the micro-batches come in two sizes. */
static void forecast_time(const forecaster_t *f, const ged_stage_layout_t *layout, bool is_even,
                          ged_forecast_t *out) {
  stage_seconds_t slowest = {0}, latest = {0};
  double all = 0;
  for (int64_t i = 0; i < layout->stages; i++) {
    stage_seconds_t own = time_stage(f, &layout->sums[i], i);
    all += total(own.looped);
    if (total(own.looped) > total(slowest.looped)) slowest = own;
    if (total(own.once) > total(latest.once)) latest = own;
    out->gather_seconds = fmax(out->gather_seconds, layout->sums[i].sums.gather_seconds);
    out->drop_seconds = fmax(out->drop_seconds, layout->sums[i].sums.drop_seconds);
  }
  double busy = total(slowest.looped);
  double bubble = (all - busy) * (is_even ? 1 : 2) /
                  (double)(f->strategy->micro_batches * layout->virtual_stages);
  for (int i = 0; i < GED_TIME_KINDS; i++) out->seconds[i] = slowest.looped[i] + latest.once[i];
  out->seconds[GED_TIME_BUBBLE] = bubble;
  double stretch = f->whole * (busy > 0 ? 1 + bubble / busy : 1);
  out->gather_seconds *= stretch;
  out->drop_seconds *= stretch;
}

/* How many micro-batches' activations wait on a stage. */
static double count_in_flight(const ged_strategy_t *s, int64_t stage) {
  int64_t later = s->stages - 1 - stage, runs = s->virtual_stages;
  if (s->micro_batches == 1) return 1;
  return runs == 1 ? (double)(later + 1)
                   : (double)(2 * later + (runs - 1) * s->stages + 1) / (double)runs;
}

static ged_stage_bytes_t size_stage(const forecaster_t *f, const stage_sums_t *stage,
                                    int64_t index) {
  const ged_profile_t *profile = f->profile;
  const ged_strategy_t *s = f->strategy;
  ged_layer_sums_t sums = stage->sums;
  if (s->shard == GED_SHARD_WEIGHT || s->stages > 1)
    sums.kept.fixed = sums.droppable.fixed = sums.cheap.fixed = 0;
  double in_flight = count_in_flight(s, index);
  ged_stage_bytes_t out = {sums.constant_bytes + ged_bytes_at(profile->io, f->whole),
                           .kept = in_flight * ged_bytes_at(sums.kept, f->share),
                           .working = ged_bytes_at(stage->working, f->share) +
                                      2 * stage->largest_read_bytes +
                                      stage->loss_bytes * fmin(f->share, profile->loss_share),
                           .gathered = in_flight * sums.gathered_bytes * f->share,
                           .cheap = in_flight > 1 ? 0 : ged_bytes_at(sums.cheap, f->share),
                           .droppable = in_flight * ged_bytes_at(sums.droppable, f->share),
                           .replayed = profile->replayed.rows * f->share,
                           .sums_wait = f->accumulates};
  for (int i = 0; i < GED_PARAMETER_CLASSES; i++) {
    const ged_parameter_costs_t *p = &sums.parameters[i];
    out.certain += p->weight_bytes / (s->shard >= GED_SHARD_WEIGHT ? f->replicas[i] : 1) +
                   p->state_bytes / (s->shard >= GED_SHARD_STATE ? f->replicas[i] : 1);
    out.gradients += p->gradient_bytes / (s->shard >= GED_SHARD_GRADIENT ? f->replicas[i] : 1);
  }
  return out;
}

/* With recompute=full, every level drops all. */
static int effective_level(const ged_profile_t *profile, int level) {
  return profile->options.recompute == GED_RECOMPUTE_FULL ? GED_TOP_LEVEL : level;
}

/* Without a loop, gradients come as activations go. */
static double uncertain_bytes(const ged_profile_t *profile, const ged_stage_bytes_t *b, int level) {
  level = effective_level(profile, level);
  double fraction = fmax(level, 0) / GED_TOP_LEVEL;
  double kept = b->kept - (level < 0 ? 0 : b->gathered) - fmax(b->cheap, fraction * b->droppable);
  double working = b->working + b->replayed * (profile->has_marks ? 1 : fraction);
  return working + (b->sums_wait ? fmax(kept, 0) + b->gradients : fmax(kept, b->gradients));
}

static double stage_bytes(const ged_profile_t *profile, const ged_stage_bytes_t *b, int level,
                          double scale) {
  return b->certain + scale * uncertain_bytes(profile, b, level);
}

static void forecast_memory(const forecaster_t *f, const ged_stage_layout_t *layout,
                            ged_forecast_t *out) {
  const int levels[] = {GED_KEEPS_GATHERED, ged_highest_level(&f->profile->options)};
  double most[GED_COUNT(levels)] = {0};
  for (int64_t i = 0; i < layout->stages; i++) {
    ged_stage_bytes_t own = size_stage(f, &layout->sums[i], i);
    for (size_t j = 0; j < GED_COUNT(levels); j++) {
      double bytes = stage_bytes(f->profile, &own, levels[j], 1);
      if (bytes > most[j]) most[j] = bytes, out->fullest[j] = own;
    }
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
  if (profile->divides_height && !ged_strategy_loops(strategy)) whole = 1 / (double)data;
  forecaster_t f = {profile,
                    strategy,
                    ged_cost_model(&options),
                    stage_prices(layout, rows),
                    whole * (double)profile->batch / ((double)rows * batches),
                    batches > 1 ? (double)rows / (double)profile->batch : whole,
                    whole,
                    batches * profile->repeats,
                    batches * profile->repeats > 1};
  for (int i = 0; i < GED_PARAMETER_CLASSES; i++) {
    unsigned axes = GED_REPLICA_AXES & ~(i == GED_OF_ONE_EXPERT ? 1U << GED_AXIS_EXPERT : 0);
    f.replicas[i] = (double)ged_mesh_size(&strategy->mesh, axes);
    f.groups[i] = ged_mesh_group(&strategy->mesh, axes);
  }
  ged_forecast_t out = {profile};
  forecast_time(&f, layout, own_rows % strategy->micro_batches == 0, &out);
  forecast_memory(&f, layout, &out);
  return out;
}

double ged_forecast_seconds(const ged_forecast_t *forecast, int level, double *parts) {
  double own[GED_TIME_KINDS];
  if (!parts) parts = own;
  memcpy(parts, forecast->seconds, sizeof own);
  if (!forecast->profile) return 0;
  level = effective_level(forecast->profile, level);
  if (level < 0) return total(parts);
  parts[GED_AXIS_TENSOR] += forecast->gather_seconds;
  parts[GED_TIME_RECOMPUTE] += forecast->drop_seconds * forecast->profile->drop_curve[level];
  return total(parts);
}

double ged_forecast_bytes(const ged_forecast_t *forecast, int level, double scale) {
  if (!forecast->profile) return 0;
  return fmax(stage_bytes(forecast->profile, &forecast->fullest[0], level, scale),
              stage_bytes(forecast->profile, &forecast->fullest[1], level, scale));
}

double ged_forecast_scale(const ged_forecast_t *forecast, int level, double bytes) {
  double scale = INFINITY;
  for (size_t i = 0; i < GED_COUNT(forecast->fullest) && forecast->profile; i++) {
    double uncertain = uncertain_bytes(forecast->profile, &forecast->fullest[i], level);
    if (uncertain > 0) scale = fmin(scale, (bytes - forecast->fullest[i].certain) / uncertain);
  }
  return isinf(scale) ? 1 : fmax(scale, 0);
}
