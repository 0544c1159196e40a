/* Lists a search's candidates (candidates.h), taking a profile for each set of tensor, context and
 * expert degrees. It leaves out what would be refused, and what would change the result. */
#include "taskgen/search/candidates.h"

enum { MODEL_AXES = GED_AXIS_DATA };

typedef struct ged_degrees {
  int64_t sizes[MODEL_AXES];
  bool refused;
  ged_profile_t profile;
} degrees_t;

typedef struct {
  ged_profiles_t *profiles;
  const ged_options_t *options;
  int64_t devices;
  ged_arena_t *arena;
  ged_candidates_t *out;
  ged_profile_t *profile;     /* Of the degrees at hand. */
  ged_stage_layout_t *layout; /* Of the stages at hand. NULL if the profile has no layers. */
} lister_t;

static bool is_searched(const lister_t *l, ged_strategy_option_t option) {
  return l->options->deploy.searched >> option & 1;
}

static bool has_shards(const lister_t *l, const ged_strategy_t *s) {
  if (ged_mesh_size(&s->mesh, GED_REPLICA_AXES) == 1) return false;
  if (!is_searched(l, GED_OPTION_SHARD) || !l->layout) return true;
  const ged_profile_t *profile = l->profile;
  return profile->has_weights && (s->shard == GED_SHARD_WEIGHT || profile->trains) &&
         (s->shard != GED_SHARD_STATE || profile->has_state);
}

static void add_shard_levels(const lister_t *l, ged_strategy_t s) {
  for (s.shard = GED_SHARD_NONE; s.shard <= GED_SHARD_WEIGHT; s.shard++) {
    if (!ged_strategy_allows(l->options, GED_OPTION_SHARD, s.shard) ||
        (s.shard && !has_shards(l, &s)))
      continue;
    ged_options_t options = ged_strategy_options(l->options, &s);
    GED_PUSH(l->arena, l->out,
             (ged_candidate_t){s, l->layout ? ged_forecast(l->layout, &s) : (ged_forecast_t){0},
                               ged_lowest_level(&options)});
  }
}

/* For each size of a micro-batch, the counts that cut a replica's rows evenly, and the powers of
 * two. */
static void add_micro_batches(const lister_t *l, ged_strategy_t s) {
  const ged_profile_t *profile = l->profile;
  bool searched = is_searched(l, GED_OPTION_MICRO_BATCHES);
  int64_t rows = profile->batch / s.mesh.sizes[GED_AXIS_DATA];
  int64_t most = profile->divides_batch && l->options->deploy.cut <= GED_CUT_N ? rows : 1;
  if (searched && profile->has_statistics) most = 1;
  for (s.micro_batches = 1; s.micro_batches <= ged_max(most, 1); s.micro_batches++) {
    int64_t count = s.micro_batches;
    if (searched ? rows % count && count & (count - 1) : count != l->options->deploy.micro_batches)
      continue;
    if (s.virtual_stages == 1 || count % s.stages == 0) add_shard_levels(l, s);
  }
}

/* Statistics that are each rank's or each micro-batch's own depend on how the batch is divided. */
static bool keeps_result(const lister_t *l, const ged_strategy_t *s) {
  const ged_deploy_options_t *given = &l->options->deploy;
  return !l->profile->has_statistics || (!given->local_batch_norm && given->micro_batches < 2) ||
         s->mesh.sizes[GED_AXIS_DATA] * given->devices ==
             given->mesh.sizes[GED_AXIS_DATA] * l->devices;
}

static bool may_stage(const lister_t *l, const ged_strategy_t *s) {
  const ged_profile_t *profile = l->profile;
  bool has_replicas = s->mesh.sizes[GED_AXIS_DATA] > 1;
  if (s->stages == 1)
    return s->virtual_stages == 1 &&
           (!has_replicas || profile->divides_batch || profile->divides_height);
  return s->stages * s->virtual_stages <= profile->layer_count &&
         l->options->deploy.cut <= GED_CUT_N && (!has_replicas || profile->divides_batch);
}

static void add_virtual_stages(lister_t *l, ged_strategy_t s) {
  static const int64_t counts[] = {1, 2, 3, 4, 6, 8};
  bool searched = is_searched(l, GED_OPTION_VIRTUAL_STAGES);
  for (size_t i = 0; i < (searched ? GED_COUNT(counts) : 1); i++) {
    s.virtual_stages = searched ? counts[i] : l->options->deploy.virtual_stages;
    if (!may_stage(l, &s) || !keeps_result(l, &s)) continue;
    ged_arena_t scratch = {.budget = l->arena->budget};
    ged_stage_layout_t layout =
        ged_lay_out_stages(l->profile, s.stages, s.virtual_stages, &scratch);
    l->layout = &layout;
    add_micro_batches(l, s);
    l->layout = NULL;
    ged_arena_clear(&scratch);
  }
}

/* A graph without a profile has only the stages and micro-batches that are given. */
static void add_stages(lister_t *l, ged_mesh_t mesh) {
  int64_t left = mesh.sizes[GED_AXIS_DATA];
  ged_strategy_t s = ged_given_strategy(l->options);
  for (int64_t stages = 1; stages <= left; stages++) {
    if (left % stages || !ged_strategy_allows(l->options, GED_OPTION_PIPELINE_STAGES, stages))
      continue;
    s.mesh = mesh;
    s.mesh.sizes[GED_AXIS_DATA] = left / stages;
    s.stages = stages;
    if (l->profile->layer_count)
      add_virtual_stages(l, s);
    else if (stages == l->options->deploy.stages)
      add_shard_levels(l, s);
  }
}

static bool divides(const degrees_t *degrees, const ged_mesh_t *mesh) {
  for (int axis = 0; axis < MODEL_AXES; axis++)
    if (mesh->sizes[axis] % degrees->sizes[axis]) return false;
  return true;
}

/* Leaves *out NULL if the model refuses these degrees or their divisors, or if no more profiles can
 * be afforded. */
static ged_status_t find_profile(ged_profiles_t *profiles, const ged_mesh_t *mesh,
                                 ged_profile_t **out) {
  *out = NULL;
  for (size_t i = 0; i < profiles->degrees.size; i++) {
    degrees_t *known = profiles->degrees.data[i];
    if (known->refused && divides(known, mesh)) return GED_OK;
    if (memcmp(known->sizes, mesh->sizes, sizeof known->sizes) == 0) *out = &known->profile;
  }
  if (*out || profiles->profiles_left <= 0) return GED_OK;
  degrees_t *degrees = GED_NEW(profiles->arena, degrees_t, 1);
  memcpy(degrees->sizes, mesh->sizes, sizeof degrees->sizes);
  GED_PUSH(profiles->arena, &profiles->degrees, degrees);
  ged_options_t options = ged_strategy_options(profiles->options, &(ged_strategy_t){*mesh, 1, 1});
  options.deploy.micro_batches = profiles->options->deploy.micro_batches;
  ged_status_t status =
      ged_take_profile(profiles->graph, &options, profiles->arena, &degrees->profile);
  degrees->refused = ged_refuses_strategy(status);
  if (!degrees->refused) GED_TRY(status);
  ged_status_free(status);
  profiles->profiles_left -= !degrees->refused;
  *out = degrees->refused ? NULL : &degrees->profile;
  return GED_OK;
}

/* The meshes whose first three axes have `ranks` in all. */
static ged_status_t add_meshes(lister_t *l, int64_t ranks) {
  for (int64_t tensor = ranks; tensor >= 1; tensor--) {
    if (ranks % tensor || !ged_strategy_allows(l->options, GED_OPTION_TENSOR_PARALLEL, tensor))
      continue;
    for (int64_t context = 1, left = ranks / tensor; context <= left; context++) {
      if (left % context ||
          !ged_strategy_allows(l->options, GED_OPTION_CONTEXT_PARALLEL, context) ||
          !ged_strategy_allows(l->options, GED_OPTION_EXPERT_PARALLEL, left / context))
        continue;
      ged_mesh_t mesh = {{tensor, context, left / context, l->devices / ranks}};
      GED_TRY(find_profile(l->profiles, &mesh, &l->profile));
      if (l->profile) add_stages(l, mesh);
      GED_TRY(ged_graph_poll(l->profiles->graph));
      GED_TRY(ged_arena_check(l->arena));
    }
  }
  return GED_OK;
}

ged_status_t ged_list_candidates(ged_profiles_t *profiles, int64_t devices, ged_arena_t *arena,
                                 ged_candidates_t *out) {
  lister_t l = {profiles, profiles->options, devices, arena, out};
  *out = (ged_candidates_t){0};
  for (int64_t ranks = 1; ranks <= devices; ranks++)
    if (devices % ranks == 0 && devices / ranks % l.options->deploy.stages == 0)
      GED_TRY(add_meshes(&l, ranks));
  return GED_OK;
}
