/* Lists a search's candidates (candidates.h), taking a profile for each set of tensor, context and
 * expert degrees. It leaves out what would be refused, and what would change the result.
 *
 * A large graph cannot afford every profile. So it goes best first, from small degrees to larger
 * ones, in the direction in which the forecasts are best. */
#include <math.h>

#include "taskgen/search/candidates.h"

enum {
  MODEL_AXES = GED_AXIS_DATA,
  MAX_MICRO_BATCHES = 1 << 14, /* Unless the user asks for more. */
  MAX_CANDIDATES = 50000,      /* No further profile is taken after so many. */
};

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

/* It tries the powers of two, and those counts that cut a replica's rows evenly and are not close
 * to the one before. Virtual stages leave gaps unless the count is a multiple of the stages. */
static void add_micro_batches(const lister_t *l, ged_strategy_t s) {
  const ged_profile_t *profile = l->profile;
  int64_t rows = profile->batch / s.mesh.sizes[GED_AXIS_DATA];
  int64_t most =
      profile->divides_batch && l->options->deploy.cut <= GED_CUT_N ? ged_max(rows, 1) : 1;
  if (!is_searched(l, GED_OPTION_MICRO_BATCHES)) {
    if (s.micro_batches <= most) add_shard_levels(l, s);
    return;
  }
  most = profile->has_statistics ? 1 : ged_min(most, MAX_MICRO_BATCHES);
  int64_t step = s.virtual_stages > 1 && s.stages <= most ? s.stages : 1;
  for (int64_t count = step, last = 0; count <= most; count += step) {
    bool is_even = rows % count == 0 && (count == rows || 8 * count > 9 * last);
    if (!is_even && (count / step & (count / step - 1))) continue;
    s.micro_batches = last = count;
    add_shard_levels(l, s);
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

static bool divides(const int64_t *sizes, const ged_mesh_t *mesh) {
  for (int axis = 0; axis < MODEL_AXES; axis++)
    if (mesh->sizes[axis] % sizes[axis]) return false;
  return true;
}

/* The same degrees if they are known, or else some that divide them and were refused, or NULL. */
static degrees_t *find_degrees(const ged_profiles_t *profiles, const ged_mesh_t *mesh) {
  for (size_t i = 0; i < profiles->degrees.size; i++) {
    degrees_t *known = profiles->degrees.data[i];
    if (known->refused ? divides(known->sizes, mesh)
                       : !memcmp(known->sizes, mesh->sizes, sizeof known->sizes))
      return known;
  }
  return NULL;
}

static ged_status_t add_degrees(ged_profiles_t *profiles, const ged_mesh_t *mesh, degrees_t **out) {
  degrees_t *degrees = *out = GED_NEW(profiles->arena, degrees_t, 1);
  memcpy(degrees->sizes, mesh->sizes, sizeof degrees->sizes);
  GED_PUSH(profiles->arena, &profiles->degrees, degrees);
  ged_strategy_t strategy = {*mesh, 1, 1, profiles->options->deploy.micro_batches};
  ged_options_t options = ged_strategy_options(profiles->options, &strategy);
  ged_status_t status =
      ged_take_profile(profiles->graph, &options, profiles->arena, &degrees->profile);
  degrees->refused = ged_refuses_strategy(status);
  profiles->profiles_left -= !degrees->refused;
  if (!degrees->refused) return status;
  ged_status_free(status);
  return GED_OK;
}

/* A mesh that is yet to be listed. Its data axis has all that the others leave. */
typedef struct {
  ged_mesh_t mesh;
  double score; /* The least goes first. */
} waiting_t;

typedef GED_VEC(waiting_t) queue_t;

/* Those that have a profile come first, and then those with one axis within a machine. */
static double first_score(const lister_t *l, const ged_mesh_t *mesh, int64_t ranks) {
  ged_cost_model_t costs = ged_cost_model(l->options);
  if (find_degrees(l->profiles, mesh)) return -2;
  bool has_one_axis = false;
  for (int axis = 0; axis < MODEL_AXES; axis++) has_one_axis |= mesh->sizes[axis] == ranks;
  return has_one_axis && ranks <= ged_devices_per_node(&costs) ? -1 : INFINITY;
}

/* Adds the meshes whose first three axes have `ranks` in all. */
static void queue_meshes(const lister_t *l, int64_t ranks, queue_t *queue) {
  for (int64_t tensor = ranks; tensor >= 1; tensor--) {
    if (ranks % tensor || !ged_strategy_allows(l->options, GED_OPTION_TENSOR_PARALLEL, tensor))
      continue;
    for (int64_t context = 1, left = ranks / tensor; context <= left; context++) {
      ged_mesh_t mesh = {{tensor, context, left / context, l->devices / ranks}};
      if (left % context == 0 &&
          ged_strategy_allows(l->options, GED_OPTION_CONTEXT_PARALLEL, context) &&
          ged_strategy_allows(l->options, GED_OPTION_EXPERT_PARALLEL, left / context))
        GED_PUSH(l->arena, queue, (waiting_t){mesh, first_score(l, &mesh, ranks)});
    }
  }
}

static ged_mesh_t take_next(queue_t *queue) {
  size_t next = 0;
  for (size_t i = 1; i < queue->size; i++)
    if (queue->data[i].score < queue->data[next].score) next = i;
  ged_mesh_t mesh = queue->data[next].mesh;
  memmove(queue->data + next, queue->data + next + 1, (--queue->size - next) * sizeof *queue->data);
  return mesh;
}

/* A mesh scores as well as the best that has one axis a half or a third as long. That one's
 * candidates start at `first`. Any step that fits scores better than one that does not. */
static void score_neighbours(const lister_t *l, const ged_mesh_t *mesh, size_t first,
                             queue_t *queue) {
  double best = INFINITY;
  for (size_t i = first; i < l->out->size; i++) {
    ged_prediction_t own = ged_predict(&l->out->data[i], l->options, 0);
    best = fmin(best, own.fits ? own.seconds : 0x1p64 * own.bytes);
  }
  for (waiting_t *each = queue->data; each < queue->data + queue->size; each++)
    if (divides(mesh->sizes, &each->mesh) &&
        mesh->sizes[GED_AXIS_DATA] <= 3 * each->mesh.sizes[GED_AXIS_DATA])
      each->score = fmin(each->score, best);
}

ged_status_t ged_list_candidates(ged_profiles_t *profiles, int64_t devices, ged_arena_t *arena,
                                 ged_candidates_t *out) {
  lister_t l = {profiles, profiles->options, devices, arena, out};
  *out = (ged_candidates_t){0};
  queue_t queue = {0};
  for (int64_t ranks = 1; ranks <= devices; ranks++)
    if (devices % ranks == 0 && devices / ranks % l.options->deploy.stages == 0)
      queue_meshes(&l, ranks, &queue);
  while (queue.size && out->size < MAX_CANDIDATES) {
    ged_mesh_t mesh = take_next(&queue);
    degrees_t *degrees = find_degrees(profiles, &mesh);
    if (!degrees && profiles->profiles_left <= 0) break;
    if (!degrees) GED_TRY(add_degrees(profiles, &mesh, &degrees));
    if (degrees->refused) continue;
    size_t first = out->size;
    l.profile = &degrees->profile;
    add_stages(&l, mesh);
    score_neighbours(&l, &mesh, first, &queue);
    GED_TRY(ged_graph_poll(profiles->graph));
    GED_TRY(ged_arena_check(arena));
  }
  return GED_OK;
}
