#include "runtime/host/kernels/onednn_primitive.h"

#include <dnnl_debug.h>
#include <omp.h>

#include "core/target.h"
#include "runtime/host/kernels/onednn_packed.h"

enum {
  PAGE = 4096,
  PRIMITIVE_BYTES = 32 << 10, /* About what one takes, with its generated code. */
  MEMORY_BYTES = 1 << 10,     /* And a memory object. */
  TEAM_FLOPS = 100000,        /* Less takes less time than a team's barrier. */
};

struct ged_onednn {
  const ged_host_t *device;
  ged_packed_t *packed;
  ged_arena_t *arena;
  GED_VEC(dnnl_primitive_t) primitives;
  GED_VEC(dnnl_memory_t) memories;
  GED_VEC(dnnl_stream_t) streams;
  ged_map_t by_descriptor; /* Layers repeat, and choosing a primitive takes long. */
};

/* Where an argument is at each run. */
typedef struct {
  enum { FIXED, OPERAND, SCRATCH, COMMON } kind;
  size_t at; /* The operand's number, or an offset into that scratch. */
} source_t;

typedef struct {
  dnnl_primitive_t primitive;
  dnnl_exec_arg_t arguments[GED_MAX_ARGUMENTS + 1];
  source_t sources[GED_MAX_ARGUMENTS + 1];
  int argument_count;
} call_t;

/* Converts the first two operands from bf16 into the common scratch. */
typedef struct {
  ged_row_fn convert;
  int64_t counts[2];
  size_t offsets[2];
} widening_t;

/* The primitive, between reorders of weights that change from run to run, where it needs them. */
enum { PACK, COMPUTE, UNPACK, CALL_COUNT };

typedef struct {
  call_t calls[CALL_COUNT];
  dnnl_stream_t stream;
  int threads;
  size_t scratch_bytes;
  const widening_t *widening; /* Or NULL. */
} stage_t;

static ged_status_t checked(dnnl_status_t code) {
  if (code == dnnl_success) return GED_OK;
  return ged_error(code == dnnl_out_of_memory ? GED_RESOURCE_EXHAUSTED : GED_INTERNAL,
                   "oneDNN failed: %s", dnnl_status2str(code));
}

ged_status_t ged_onednn_open(struct dnnl_engine **out) {
  return checked(dnnl_engine_create(out, dnnl_cpu, 0));
}

void ged_onednn_close(struct dnnl_engine *engine) { dnnl_engine_destroy(engine); }

struct ged_onednn *ged_onednn_create(const ged_host_t *device, ged_packed_t *packed,
                                     ged_arena_t *arena) {
  return ged_arena_copy(arena, &(struct ged_onednn){device, packed, arena},
                        sizeof(struct ged_onednn));
}

size_t ged_onednn_footprint(const struct ged_onednn *o) {
  return o->primitives.size * PRIMITIVE_BYTES + o->memories.size * MEMORY_BYTES;
}

void ged_onednn_destroy(struct ged_onednn *o) {
  for (size_t i = 0; i < o->primitives.size; i++) dnnl_primitive_destroy(o->primitives.data[i]);
  for (size_t i = 0; i < o->memories.size; i++) dnnl_memory_destroy(o->memories.data[i]);
  for (size_t i = 0; i < o->streams.size; i++) dnnl_stream_destroy(o->streams.data[i]);
  ged_budget_release(o->device->common.budget, ged_onednn_footprint(o));
}

static ged_status_t bind(struct ged_onednn *o, call_t *call, int id,
                         const dnnl_memory_desc_t *layout, source_t source, const void *fixed) {
  dnnl_memory_t memory;
  GED_TRY(checked(dnnl_memory_create(&memory, layout, o->device->engine, (void *)fixed)));
  GED_PUSH(o->arena, &o->memories, memory);
  ged_budget_charge(o->device->common.budget, MEMORY_BYTES);
  call->arguments[call->argument_count] = (dnnl_exec_arg_t){id, memory};
  call->sources[call->argument_count++] = source;
  return GED_OK;
}

static source_t take_scratch(stage_t *stage, const dnnl_memory_desc_t *layout) {
  source_t source = {SCRATCH, stage->scratch_bytes};
  stage->scratch_bytes += (size_t)ged_round_up((int64_t)dnnl_memory_desc_get_size(layout), PAGE);
  return source;
}

static ged_status_t instantiate(struct ged_onednn *o, const_dnnl_primitive_desc_t chosen,
                                call_t *call) {
  GED_TRY(checked(dnnl_primitive_create(&call->primitive, chosen)));
  GED_PUSH(o->arena, &o->primitives, call->primitive);
  ged_budget_charge(o->device->common.budget, PRIMITIVE_BYTES);
  return GED_OK;
}

static ged_status_t make_reorder(struct ged_onednn *o, const ged_packing_t *packing, call_t *call) {
  dnnl_engine_t engine = o->device->engine;
  dnnl_primitive_desc_t chosen;
  GED_TRY(checked(dnnl_reorder_primitive_desc_create(&chosen, &packing->from, engine, &packing->to,
                                                     engine, NULL)));
  ged_status_t status = instantiate(o, chosen, call);
  dnnl_primitive_desc_destroy(chosen);
  return status;
}

static ged_status_t execute(const call_t *call, dnnl_stream_t stream) {
  return checked(
      dnnl_primitive_execute(call->primitive, stream, call->argument_count, call->arguments));
}

/* Packs on one thread: a team here, on a worker, would slow the lanes' team for good. */
static ged_status_t pack_now(struct ged_onednn *o, const stage_t *stage,
                             const ged_packing_t *packing, void **out) {
  *out = ged_packed_find(o->packed, packing);
  if (*out) return GED_OK;
  GED_TRY(ged_packed_allocate(o->packed, packing, out));
  omp_set_num_threads(1);
  call_t reorder = {0};
  GED_TRY(make_reorder(o, packing, &reorder));
  GED_TRY(bind(o, &reorder, DNNL_ARG_FROM, &packing->from, (source_t){FIXED}, packing->source));
  GED_TRY(bind(o, &reorder, DNNL_ARG_TO, &packing->to, (source_t){FIXED}, *out));
  GED_TRY(execute(&reorder, stage->stream));
  ged_packed_add(o->packed, packing, *out);
  return GED_OK;
}

/* Has the primitive read or write an argument in scratch, which a reorder fills or empties. */
static ged_status_t bind_reordered(struct ged_onednn *o, stage_t *stage,
                                   const ged_argument_t *argument,
                                   const dnnl_memory_desc_t *wanted) {
  bool written = argument->id == DNNL_ARG_DIFF_WEIGHTS;
  call_t *reorder = &stage->calls[written ? UNPACK : PACK];
  source_t operand = {OPERAND, argument->operand}, scratch = take_scratch(stage, wanted);
  ged_packing_t packing = {NULL, written ? *wanted : argument->layout,
                           written ? argument->layout : *wanted};
  GED_TRY(make_reorder(o, &packing, reorder));
  GED_TRY(bind(o, reorder, DNNL_ARG_FROM, &packing.from, written ? scratch : operand, NULL));
  GED_TRY(bind(o, reorder, DNNL_ARG_TO, &packing.to, written ? operand : scratch, NULL));
  return bind(o, &stage->calls[COMPUTE], argument->id, wanted, scratch, NULL);
}

static ged_status_t bind_argument(ged_recipe_t *recipe, stage_t *stage,
                                  const ged_argument_t *argument,
                                  const_dnnl_primitive_desc_t chosen) {
  struct ged_onednn *o = recipe->onednn;
  call_t *call = &stage->calls[COMPUTE];
  int id = argument->id;
  if (stage->widening && argument->operand < 2)
    return bind(o, call, id, &argument->layout,
                (source_t){COMMON, stage->widening->offsets[argument->operand]}, NULL);
  const dnnl_memory_desc_t *wanted =
      dnnl_primitive_desc_query_md(chosen, dnnl_query_exec_arg_md, id);
  if ((id != DNNL_ARG_WEIGHTS && id != DNNL_ARG_DIFF_WEIGHTS) ||
      dnnl_memory_desc_equal(wanted, &argument->layout))
    return bind(o, call, id, &argument->layout, (source_t){OPERAND, argument->operand}, NULL);
  if (id != DNNL_ARG_WEIGHTS || !recipe->constants[argument->operand])
    return bind_reordered(o, stage, argument, wanted);
  ged_packing_t packing = {recipe->constants[argument->operand], argument->layout, *wanted};
  void *packed;
  GED_TRY(pack_now(o, stage, &packing, &packed));
  recipe->absorbed |= 1U << argument->operand;
  return bind(o, call, id, wanted, (source_t){FIXED}, packed);
}

static ged_status_t run_stage(const void *state, const ged_share_t *share) {
  const stage_t *stage = state;
  omp_set_num_threads(stage->threads);
  for (const call_t *call = stage->calls; call < stage->calls + CALL_COUNT; call++) {
    if (!call->primitive) continue;
    for (int i = 0; i < call->argument_count; i++) {
      source_t source = call->sources[i];
      if (source.kind == FIXED) continue;
      char *scratch = source.kind == COMMON ? share->common : share->scratch;
      void *address = source.kind == OPERAND ? share->addresses[source.at] : scratch + source.at;
      GED_TRY(checked(dnnl_memory_set_data_handle(call->arguments[i].memory, address)));
    }
    GED_TRY(execute(call, stage->stream));
  }
  return GED_OK;
}

static ged_status_t run_widening(const void *state, const ged_share_t *share) {
  const widening_t *w = state;
  for (int i = 0; i < 2; i++) {
    ged_range_t range = ged_share_of(share, w->counts[i]);
    const uint16_t *from = (const uint16_t *)share->addresses[i] + range.first;
    float *to = (float *)((char *)share->common + w->offsets[i]) + range.first;
    w->convert(range.end - range.first, to, from, from, from);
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

static ged_status_t build_stage(ged_recipe_t *recipe, const ged_primitive_t *primitive,
                                stage_t *stage) {
  struct ged_onednn *o = recipe->onednn;
  GED_TRY(checked(dnnl_stream_create(&stage->stream, o->device->engine, dnnl_stream_in_order)));
  GED_PUSH(o->arena, &o->streams, stage->stream);
  call_t *call = &stage->calls[COMPUTE];
  const_dnnl_primitive_desc_t chosen;
  GED_TRY(checked(dnnl_primitive_get_primitive_desc(call->primitive, &chosen)));
  if (primitive->widens) stage->widening = add_widening(recipe);
  for (size_t i = 0; i < primitive->argument_count; i++)
    GED_TRY(bind_argument(recipe, stage, &primitive->arguments[i], chosen));
  const dnnl_memory_desc_t *pad = dnnl_primitive_desc_query_md(chosen, dnnl_query_scratchpad_md, 0);
  if (dnnl_memory_desc_get_size(pad))
    GED_TRY(bind(o, call, DNNL_ARG_SCRATCHPAD, pad, take_scratch(stage, pad), NULL));
  ged_add_stage(recipe, run_stage, stage, 0, stage->scratch_bytes);
  recipe->steps_done = primitive->steps;
  return GED_OK;
}

/* Leaves the call without a primitive if oneDNN has no implementation. */
static ged_status_t choose(struct ged_onednn *o, const ged_primitive_t *primitive, int threads,
                           call_t *call) {
  omp_set_num_threads(threads); /* A primitive is made for a number of threads. */
  size_t bytes = primitive->descriptor_bytes;
  call->primitive = ged_map_find(&o->by_descriptor, primitive->descriptor, bytes);
  if (call->primitive) return GED_OK;
  dnnl_primitive_attr_t attributes;
  GED_TRY(checked(dnnl_primitive_attr_create(&attributes)));
  dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user);
  dnnl_primitive_desc_t chosen;
  dnnl_status_t code = dnnl_primitive_desc_create(&chosen, primitive->descriptor, attributes,
                                                  o->device->engine, NULL);
  dnnl_primitive_attr_destroy(attributes);
  if (code != dnnl_success) return code == dnnl_unimplemented ? GED_OK : checked(code);
  ged_status_t status = instantiate(o, chosen, call);
  dnnl_primitive_desc_destroy(chosen);
  GED_TRY(status);
  const void *key = ged_arena_copy(o->arena, primitive->descriptor, bytes);
  *ged_map_slot(&o->by_descriptor, o->arena, key, bytes) = call->primitive;
  return GED_OK;
}

ged_status_t ged_add_primitive(ged_recipe_t *recipe, const ged_primitive_t *primitive) {
  stage_t *stage = GED_NEW(recipe->arena, stage_t, 1);
  stage->threads = primitive->flops < TEAM_FLOPS ? 1 : recipe->threads;
  GED_TRY(choose(recipe->onednn, primitive, stage->threads, &stage->calls[COMPUTE]));
  return stage->calls[COMPUTE].primitive ? build_stage(recipe, primitive, stage) : GED_OK;
}
