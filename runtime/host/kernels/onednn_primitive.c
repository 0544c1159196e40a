#include "runtime/host/kernels/onednn_primitive.h"

#include "core/target/target.h"
#include "runtime/host/kernels/onednn_cache.h"
#include "runtime/host/kernels/onednn_packed.h"
#include "runtime/host/kernels/onednn_tiling.h"
#include "runtime/host/openmp.h"

enum {
  PAGE = 4096,
  MEMORY_BYTES = 1 << 10, /* About what a memory object takes. */
  TEAM_FLOPS = 100000,    /* Less takes less time than a team's barrier. */
};

struct ged_onednn {
  const ged_host_t *device;
  ged_packed_t *packed;
  ged_arena_t *arena;
  GED_VEC(ged_primitive_t *) primitives;
  GED_VEC(dnnl_memory_t) memories;
  GED_VEC(dnnl_stream_t) streams;
  size_t made_bytes; /* Of the primitives that no other set had when this one asked for them. */
};

/* Where an argument is at each run. */
typedef struct {
  enum { TENSOR, SCRATCH, PACKED } kind;
  size_t at; /* The tensor's role, or an offset into the scratch. */
} source_t;

typedef struct {
  dnnl_primitive_t primitive;
  dnnl_exec_arg_t arguments[GED_ROLE_COUNT + 1];
  source_t sources[GED_ROLE_COUNT + 1];
  int argument_count;
} call_t;

/* The calls that compute a tile of one shape. A tensor that does not lie as the primitive wants is
 * copied into the scratch before it or, if it is the output, out of the scratch after it. */
typedef struct {
  call_t compute;
  call_t *copies[GED_ROLE_COUNT]; /* Or NULL. */
  size_t scratch_bytes;
  int slowdown;   /* Its primitive's. */
  bool prepacked; /* Its weights are constant, and it reads a packed copy. */
} variant_t;

typedef struct {
  const variant_t *variants; /* One for each part of the stage, as a call holds its addresses. */
  int64_t middle;            /* The elements of the result that come before its middle. */
  int64_t offsets[GED_ROLE_COUNT];
  void *packed;
} tile_t;

/* Converts the first two operands from bf16 into the common scratch. */
typedef struct {
  ged_row_fn convert;
  int64_t counts[2];
  size_t offsets[2];
} widening_t;

typedef struct {
  GED_VEC(tile_t) tiles;
  size_t operands[GED_ROLE_COUNT];
  int output; /* A role. */
  dnnl_stream_t stream;
  int parts;                  /* How many threads take whole tiles. */
  int threads;                /* How many share each call. Either this or `parts` is 1. */
  int64_t elements;           /* Of the results of all tiles. */
  const widening_t *widening; /* Or NULL. */
} stage_t;

struct ged_onednn *ged_onednn_create(const ged_host_t *device, ged_packed_t *packed,
                                     ged_arena_t *arena) {
  return ged_arena_copy(arena, &(struct ged_onednn){device, packed, arena},
                        sizeof(struct ged_onednn));
}

size_t ged_onednn_footprint(const struct ged_onednn *o) {
  return o->made_bytes + o->memories.size * MEMORY_BYTES;
}

void ged_onednn_destroy(struct ged_onednn *o) {
  for (size_t i = 0; i < o->primitives.size; i++)
    ged_primitive_release(o->device->onednn, o->primitives.data[i]);
  for (size_t i = 0; i < o->memories.size; i++) dnnl_memory_destroy(o->memories.data[i]);
  for (size_t i = 0; i < o->streams.size; i++) dnnl_stream_destroy(o->streams.data[i]);
  ged_budget_release(o->device->common.budget, o->memories.size * MEMORY_BYTES);
}

static void *address_of(const stage_t *stage, const tile_t *tile, source_t source,
                        const ged_share_t *share) {
  if (source.kind == PACKED) return tile->packed;
  if (source.kind == SCRATCH) return (char *)share->scratch + source.at;
  size_t operand = stage->operands[source.at];
  char *whole = stage->widening && operand < 2
                    ? (char *)share->common + stage->widening->offsets[operand]
                    : share->addresses[operand];
  return whole + tile->offsets[source.at];
}

static ged_status_t run_call(const stage_t *stage, const tile_t *tile, const call_t *call,
                             const ged_share_t *share) {
  if (!call) return GED_OK;
  for (int i = 0; i < call->argument_count; i++)
    GED_TRY(ged_onednn_status(dnnl_memory_set_data_handle(
        call->arguments[i].memory, address_of(stage, tile, call->sources[i], share))));
  return ged_onednn_status(dnnl_primitive_execute(call->primitive, stage->stream,
                                                  call->argument_count, call->arguments));
}

/* Weights lie first in the scratch, so a tile may find them there as the one before left them. */
static bool share_packed_weights(const tile_t *previous, const tile_t *tile) {
  if (!previous || previous->offsets[GED_WEIGHTS] != tile->offsets[GED_WEIGHTS]) return false;
  const call_t *last = previous->variants->copies[GED_WEIGHTS];
  const call_t *next = tile->variants->copies[GED_WEIGHTS];
  return last && next && last->primitive == next->primitive;
}

static ged_status_t run_tile(const stage_t *stage, const tile_t *previous, const tile_t *tile,
                             const ged_share_t *share) {
  const variant_t *variant = &tile->variants[share->part];
  omp_set_num_threads(stage->threads);
  for (int role = 0; role < GED_ROLE_COUNT; role++)
    if (role != stage->output && !(role == GED_WEIGHTS && share_packed_weights(previous, tile)))
      GED_TRY(run_call(stage, tile, variant->copies[role], share));
  GED_TRY(run_call(stage, tile, &variant->compute, share));
  return run_call(stage, tile, variant->copies[stage->output], share);
}

static ged_status_t run_stage(const void *state, const ged_share_t *share) {
  const stage_t *stage = state;
  ged_range_t range = ged_share_of(share, stage->elements);
  const tile_t *previous = NULL, *end = stage->tiles.data + stage->tiles.size;
  for (const tile_t *tile = stage->tiles.data; tile < end && tile->middle < range.end; tile++) {
    if (tile->middle < range.first) continue;
    if (previous && ged_must_stop(GED_POLL_WORK)) break;
    GED_TRY(run_tile(stage, previous, tile, share));
    previous = tile;
  }
  return GED_OK;
}

static ged_status_t run_widening(const void *state, const ged_share_t *share) {
  const widening_t *w = state;
  for (int i = 0; i < 2; i++) {
    ged_range_t range = ged_share_of(share, w->counts[i]);
    for (int64_t at = range.first; at < range.end; at += GED_LONGEST_ROW) {
      int64_t count = ged_min(range.end - at, GED_LONGEST_ROW);
      if (ged_must_stop(count)) return GED_OK;
      const uint16_t *from = (const uint16_t *)share->addresses[i] + at;
      w->convert(count, (float *)((char *)share->common + w->offsets[i]) + at, from, from, from);
    }
  }
  return GED_OK;
}

static const widening_t *add_widening(ged_recipe_t *recipe) {
  widening_t *w = GED_NEW(recipe->arena, widening_t, 1);
  w->convert = recipe->simd->to_f32[GED_BF16];
  size_t bytes = 0;
  for (int i = 0; i < 2; i++) {
    w->counts[i] = ged_type_elements(&recipe->kernel->operands[i].type);
    w->offsets[i] = bytes;
    bytes += (size_t)ged_round_up(w->counts[i] * (int64_t)sizeof(float), PAGE);
  }
  ged_set_common_scratch(recipe, bytes);
  ged_add_stage(recipe, run_widening, w, w->counts[0] + w->counts[1], 0);
  return w;
}

/* The set keeps it. Gives NULL if oneDNN has no implementation. */
static ged_status_t acquire(struct ged_onednn *o, const ged_primitive_request_t *request,
                            ged_primitive_t **out) {
  GED_TRY(ged_primitive_acquire(o->device->onednn, request, &o->made_bytes, out));
  if (*out) GED_PUSH(o->arena, &o->primitives, *out);
  return GED_OK;
}

static ged_status_t bind(struct ged_onednn *o, call_t *call, int id,
                         const dnnl_memory_desc_t *layout, source_t source) {
  dnnl_memory_t memory;
  GED_TRY(ged_onednn_status(
      dnnl_memory_create(&memory, layout, ged_onednn_engine(o->device->onednn), DNNL_MEMORY_NONE)));
  GED_PUSH(o->arena, &o->memories, memory);
  ged_budget_charge(o->device->common.budget, MEMORY_BYTES);
  call->arguments[call->argument_count] = (dnnl_exec_arg_t){id, memory};
  call->sources[call->argument_count++] = source;
  return GED_OK;
}

typedef struct {
  const dnnl_memory_desc_t *layout;
  source_t source;
} side_t;

static ged_status_t make_reorder(struct ged_onednn *o, int threads, side_t from, side_t to,
                                 bool accumulates, call_t *call) {
  ged_primitive_request_t request;
  memset(&request, 0, sizeof request);
  request.threads = threads;
  request.accumulates = accumulates;
  request.reorders = true;
  request.from = *from.layout;
  request.to = *to.layout;
  ged_primitive_t *reorder;
  GED_TRY(acquire(o, &request, &reorder));
  call->primitive = reorder->handle;
  GED_TRY(bind(o, call, DNNL_ARG_FROM, from.layout, from.source));
  return bind(o, call, DNNL_ARG_TO, to.layout, to.source);
}

static source_t take_scratch(variant_t *variant, const dnnl_memory_desc_t *layout) {
  source_t source = {SCRATCH, variant->scratch_bytes};
  variant->scratch_bytes += (size_t)ged_round_up((int64_t)dnnl_memory_desc_get_size(layout), PAGE);
  return source;
}

/* What a stage is made from. */
typedef struct {
  ged_recipe_t *recipe;
  stage_t *stage;
  const char *constant; /* The weights, if they are a filter that never changes. */
  ged_arena_t temporary;
  ged_map_t variants; /* By problem. */
  bool unsupported;   /* oneDNN has no implementation for one of the tiles. */
} builder_t;

/* A filter gradient cannot accumulate by itself, and where there is a copy, that does it. */
static bool accumulates_in_place(const ged_problem_t *problem) {
  return problem->accumulates && problem->kind != GED_PROBLEM_FILTER_GRADIENT &&
         ged_problem_in_place(problem, GED_RESULT);
}

/* Gives NULL if oneDNN has no implementation. */
static ged_status_t choose(const builder_t *b, const ged_problem_t *problem,
                           ged_primitive_t **out) {
  ged_primitive_request_t request;
  memset(&request, 0, sizeof request);
  request.threads = b->stage->threads;
  request.accumulates = accumulates_in_place(problem);
  *out = NULL;
  if (!ged_problem_describe(problem, &request.op)) return GED_OK;
  return acquire(b->recipe->onednn, &request, out);
}

static ged_status_t bind_tensor(const builder_t *b, const ged_problem_t *problem, int role,
                                const_dnnl_primitive_desc_t chosen, variant_t *variant) {
  struct ged_onednn *o = b->recipe->onednn;
  int id = ged_problem_argument(problem, role);
  dnnl_memory_desc_t layout = ged_problem_layout(problem, role);
  side_t tensor = {&layout, {TENSOR, (size_t)role}};
  side_t copy = {dnnl_primitive_desc_query_md(chosen, dnnl_query_exec_arg_md, id)};
  bool written = role == b->stage->output;
  bool adds = written && problem->accumulates && !accumulates_in_place(problem);
  bool filter = role == GED_WEIGHTS && ged_problem_has_window(problem);
  bool fits =
      filter ? dnnl_memory_desc_equal(copy.layout, &layout) : ged_problem_in_place(problem, role);
  if (fits && !adds) return bind(o, &variant->compute, id, &layout, tensor.source);
  if (filter && b->constant) {
    variant->prepacked = true;
    return bind(o, &variant->compute, id, copy.layout, (source_t){PACKED});
  }
  copy.source = take_scratch(variant, copy.layout);
  variant->copies[role] = GED_NEW(o->arena, call_t, 1);
  GED_TRY(make_reorder(o, b->stage->threads, written ? copy : tensor, written ? tensor : copy, adds,
                       variant->copies[role]));
  return bind(o, &variant->compute, id, copy.layout, copy.source);
}

static ged_status_t bind_variant(const builder_t *b, const ged_problem_t *problem,
                                 const ged_primitive_t *primitive, variant_t *variant) {
  variant->compute.primitive = primitive->handle;
  variant->slowdown = primitive->slowdown;
  for (int role = 0; role < GED_ROLE_COUNT; role++)
    if (problem->tensors[role].type.rank)
      GED_TRY(bind_tensor(b, problem, role, primitive->chosen, variant));
  const dnnl_memory_desc_t *pad =
      dnnl_primitive_desc_query_md(primitive->chosen, dnnl_query_scratchpad_md, 0);
  if (!dnnl_memory_desc_get_size(pad)) return GED_OK;
  return bind(b->recipe->onednn, &variant->compute, DNNL_ARG_SCRATCHPAD, pad,
              take_scratch(variant, pad));
}

/* Gives NULL if oneDNN has no implementation. */
static ged_status_t find_variants(builder_t *b, const ged_problem_t *problem, variant_t **out) {
  *out = ged_map_find(&b->variants, problem, sizeof *problem);
  if (*out) return GED_OK;
  ged_primitive_t *primitive;
  GED_TRY(choose(b, problem, &primitive));
  if (!primitive) return GED_OK;
  *out = GED_NEW(b->recipe->arena, variant_t, b->stage->parts);
  const void *key = ged_arena_copy(&b->temporary, problem, sizeof *problem);
  *ged_map_slot(&b->variants, &b->temporary, key, sizeof *problem) = *out;
  for (int part = 0; part < b->stage->parts; part++)
    GED_TRY(bind_variant(b, problem, primitive, *out + part));
  return GED_OK;
}

/* Packs on one thread, since this may be a worker, which has no helpers. */
static ged_status_t pack_now(const builder_t *b, const ged_problem_t *problem, tile_t *tile) {
  struct ged_onednn *o = b->recipe->onednn;
  const dnnl_memory_desc_t *wanted;
  GED_TRY(ged_onednn_status(
      dnnl_memory_get_memory_desc(tile->variants->compute.arguments[GED_WEIGHTS].memory, &wanted)));
  ged_packing_t packing = {b->constant + tile->offsets[GED_WEIGHTS],
                           ged_problem_layout(problem, GED_WEIGHTS), *wanted};
  tile->packed = ged_packed_find(o->packed, &packing);
  if (tile->packed) return GED_OK;
  GED_TRY(ged_packed_allocate(o->packed, &packing, &tile->packed));
  call_t reorder = {0};
  GED_TRY(make_reorder(o, 1, (side_t){&packing.from, {TENSOR, GED_WEIGHTS}},
                       (side_t){wanted, {PACKED}}, false, &reorder));
  omp_set_num_threads(1);
  ged_share_t constants = {(void *const *)b->recipe->constants};
  GED_TRY(run_call(b->stage, tile, &reorder, &constants));
  ged_packed_add(o->packed, &packing, tile->packed);
  return GED_OK;
}

static double max_tile_cost(const builder_t *b, int slowdown) {
  return b->recipe->onednn->device->max_call_flops * b->stage->threads / slowdown;
}

/* Adds the tiles of a part of the problem, cut for a kernel of that slowdown. One for which oneDNN
 * has only a slower kernel is cut again. Its own tiles may add to each other, so they all keep its
 * `middle`, and with that one thread. */
static ged_status_t add_tiles(builder_t *b, const ged_problem_t *problem, const tile_t *outer,
                              int slowdown) {
  stage_t *stage = b->stage;
  ged_onednn_tiling_t tiling;
  ged_tiling_init(&tiling, problem, stage->threads, max_tile_cost(b, slowdown));
  for (ged_problem_tile_t next; !b->unsupported && ged_tiling_next(&tiling, &next);) {
    if (ged_must_stop(GED_POLL_WORK)) return ged_check_stopped();
    variant_t *variants;
    GED_TRY(find_variants(b, &next.problem, &variants));
    b->unsupported = !variants;
    if (!variants) break;
    tile_t tile = *outer;
    tile.variants = variants;
    for (int role = 0; role < GED_ROLE_COUNT; role++) tile.offsets[role] += next.offsets[role];
    if (slowdown == 1) {
      int64_t elements = ged_type_elements(&next.problem.tensors[GED_RESULT].type);
      tile.middle = stage->elements + elements / 2;
      stage->elements += elements;
    }
    if (variants->slowdown > slowdown) {
      GED_TRY(add_tiles(b, &next.problem, &tile, variants->slowdown));
      continue;
    }
    if (variants->prepacked) GED_TRY(pack_now(b, &next.problem, &tile));
    GED_PUSH(b->recipe->arena, &stage->tiles, tile);
  }
  return GED_OK;
}

static void divide_team(stage_t *stage, const ged_recipe_t *recipe, const ged_onednn_op_t *op) {
  int team = op->flops < TEAM_FLOPS ? 1 : recipe->threads;
  ged_onednn_tiling_t tiling;
  ged_tiling_init(&tiling, &op->problem, 1, recipe->onednn->device->max_call_flops);
  stage->parts = ged_tiling_suits_team(&tiling, team) ? team : 1;
  stage->threads = team / stage->parts;
}

ged_status_t ged_add_onednn_stage(ged_recipe_t *recipe, const ged_onednn_op_t *op) {
  struct ged_onednn *o = recipe->onednn;
  stage_t *stage = GED_NEW(recipe->arena, stage_t, 1);
  divide_team(stage, recipe, op);
  stage->output = ged_problem_output(&op->problem);
  memcpy(stage->operands, op->operands, sizeof op->operands);
  GED_TRY(ged_onednn_status(dnnl_stream_create(&stage->stream, ged_onednn_engine(o->device->onednn),
                                               dnnl_stream_in_order)));
  GED_PUSH(o->arena, &o->streams, stage->stream);
  builder_t builder = {recipe, stage};
  if (stage->output != GED_WEIGHTS) builder.constant = recipe->constants[op->operands[GED_WEIGHTS]];
  ged_status_t status = add_tiles(&builder, &op->problem, &(tile_t){0}, 1);
  ged_arena_clear(&builder.temporary);
  if (status || builder.unsupported) return status;
  size_t scratch_bytes = 0;
  bool prepacked = true;
  for (size_t i = 0; i < stage->tiles.size; i++) {
    const variant_t *variant = stage->tiles.data[i].variants;
    if (variant->scratch_bytes > scratch_bytes) scratch_bytes = variant->scratch_bytes;
    prepacked &= variant->prepacked;
  }
  if (prepacked) recipe->absorbed |= 1U << op->operands[GED_WEIGHTS];
  if (op->widens) stage->widening = add_widening(recipe);
  ged_add_stage(recipe, run_stage, stage, stage->parts > 1 ? GED_WHOLE_TEAM : 0, scratch_bytes);
  recipe->steps_done = op->steps;
  return GED_OK;
}
