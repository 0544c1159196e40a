/* Plays a step's sends and receives through, for each replica's stages, with each waiting for its
 * peer. Replicas issue their collectives in one order, so they cannot hold one another up. */
#include <inttypes.h>

#include "core/ranks.h"
#include "core/route.h"
#include "core/verify/verifier.h"

enum { MAX_EXCHANGES = 1 << 26 };

typedef struct {
  const Ged__V1__Task *task;
  int64_t to, from;
} exchange_t;

typedef GED_VEC(exchange_t) exchanges_t;

/* What the ranks of a class do. */
typedef struct {
  exchanges_t *programs;
  ged_route_t route;
} script_t;

typedef struct {
  const script_t *script;
  size_t program, index; /* Where in its route it stands. */
  bool sent, received;
} stage_t;

typedef struct {
  const Ged__V1__Plan *plan;
  ged_arena_t arena;
  script_t *scripts;
  int64_t stage_count, played;
  stage_t *stages;
} player_t;

static ged_status_t list_exchanges(const Ged__V1__Program *program, ged_arena_t *arena, exchanges_t *out) {
  for (size_t i = 0; i < program->n_tasks; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    if (!task->n_steps || strcmp(task->steps[0]->op, ged_ops[GED_OP_SEND_RECEIVE].name) != 0) continue;
    Ged__V1__StepAttribute *const *attrs = task->steps[0]->attributes;
    bool plain = program->role != GED__V1__ROLE__ROLE_LOAD && task->steps[0]->n_attributes > GED_RECEIVE_FROM &&
                 task->n_inputs == 1 && task->n_outputs == 1 && !task->inputs[0]->n_open_dims &&
                 !task->outputs[0]->n_open_dims;
    for (int j = GED_SEND_TO; plain && j <= GED_RECEIVE_FROM; j++)
      plain = attrs[j]->n_ints == 1 && !attrs[j]->n_open_ints;
    if (!plain) return ged_invalid("node \"%s\" exchanges tensors that only a run knows", task->node);
    GED_PUSH(arena, out, (exchange_t){task, attrs[GED_SEND_TO]->ints[0], attrs[GED_RECEIVE_FROM]->ints[0]});
  }
  return GED_OK;
}

static ged_status_t read_script(player_t *p, size_t rank_class) {
  Ged__V1__Plan plan = ged_class_plan(p->plan, rank_class);
  script_t *script = &p->scripts[rank_class];
  size_t listed = 0, on_route = 0;
  script->programs = GED_NEW(&p->arena, exchanges_t, plan.n_programs);
  for (size_t i = 0; i < plan.n_programs; i++) {
    GED_TRY(list_exchanges(plan.programs[i], &p->arena, &script->programs[i]));
    listed += script->programs[i].size;
  }
  if (listed && !ged_plan_route(&plan, &p->arena, &script->route))
    return ged_invalid("how often it sends and receives depends on a run, or is too often to check");
  bool *met = GED_NEW(&p->arena, bool, plan.n_programs);
  size_t kept = 0;
  for (size_t i = 0; i < script->route.size; i++) {
    uint32_t program = script->route.data[i];
    if (script->programs[program].size) script->route.data[kept++] = program;
    if (!met[program]) on_route += script->programs[program].size;
    met[program] = true;
  }
  script->route.size = kept;
  if (on_route != listed) return ged_invalid("it sends or receives outside its step");
  return ged_arena_check(&p->arena);
}

/* NULL once the stage has ended. */
static const exchange_t *pending(const stage_t *stage) {
  const script_t *script = stage->script;
  if (stage->program == script->route.size) return NULL;
  return &script->programs[script->route.data[stage->program]].data[stage->index];
}

static void finish_if_done(stage_t *stage) {
  const exchange_t *now = pending(stage);
  if (!now || (now->to && !stage->sent) || (now->from && !stage->received)) return;
  stage->sent = stage->received = false;
  if (++stage->index < stage->script->programs[stage->script->route.data[stage->program]].size) return;
  stage->index = 0;
  stage->program++;
}

static bool same_tensor(const Ged__V1__Operand *a, const Ged__V1__Operand *b) {
  return a->dtype == b->dtype && a->n_dims == b->n_dims &&
         (a->n_dims == 0 || memcmp(a->dims, b->dims, a->n_dims * sizeof *a->dims) == 0);
}

/* Completes a stage's send if its peer waits for it. */
static ged_status_t try_send(player_t *p, int64_t number) {
  stage_t *stage = &p->stages[number];
  const exchange_t *own = pending(stage);
  if (own && !own->to && !own->from) p->played++;
  if (!own || !own->to || stage->sent) return GED_OK;
  if (own->to < -number || own->to >= p->stage_count - number)
    return ged_invalid("node \"%s\" of stage %" PRId64 " sends to no stage", own->task->node, number);
  stage_t *peer = stage + own->to;
  const exchange_t *other = pending(peer);
  if (!other || other->from != -own->to || peer->received) return GED_OK;
  if (!same_tensor(own->task->inputs[0], other->task->outputs[0]))
    return ged_invalid("node \"%s\" of stage %" PRId64 " sends another tensor than stage %" PRId64 " receives",
                       own->task->node, number, number + own->to);
  stage->sent = peer->received = true;
  finish_if_done(peer);
  p->played++;
  return GED_OK;
}

static ged_status_t play(player_t *p, int64_t *work) {
  for (int64_t before = -1; before < p->played;) {
    before = p->played;
    if ((*work += p->stage_count) > MAX_EXCHANGES) return ged_invalid("they are too many to check");
    for (int64_t i = 0; i < p->stage_count; i++) {
      GED_TRY(try_send(p, i));
      finish_if_done(&p->stages[i]);
    }
  }
  for (int64_t i = 0; i < p->stage_count; i++)
    if (pending(&p->stages[i]))
      return ged_invalid("stage %" PRId64 " would wait for ever at node \"%s\"", i, pending(&p->stages[i])->task->node);
  return GED_OK;
}

/* A replica whose stages are of the same classes as the one before needs no playing. */
static ged_status_t check_replicas(player_t *p) {
  const Ged__V1__Deployment *deployment = p->plan->deployment;
  int64_t work = 0;
  for (size_t i = 0; i < deployment->n_classes; i++) GED_TRY(ged_status_wrap(read_script(p, i), "class %zu", i));
  for (size_t replica = 0; replica < deployment->replicas; replica++) {
    bool differs = false;
    for (int64_t i = 0; i < p->stage_count; i++) {
      uint32_t rank_class = deployment->ranks[(size_t)i * deployment->replicas + replica]->rank_class;
      if (rank_class >= deployment->n_classes) return ged_invalid("a rank is of no class");
      differs |= p->stages[i].script != &p->scripts[rank_class];
      p->stages[i] = (stage_t){&p->scripts[rank_class]};
    }
    if (differs) GED_TRY(play(p, &work));
  }
  return GED_OK;
}

ged_status_t ged_verify_exchanges(const Ged__V1__Plan *plan, ged_budget_t *budget) {
  const Ged__V1__Deployment *deployment = plan->deployment;
  if (deployment->replicas == 0 || deployment->n_ranks < deployment->replicas)
    return ged_invalid("its ranks are not the replicas of stages");
  player_t p = {plan, {.budget = budget}, .stage_count = (int64_t)(deployment->n_ranks / deployment->replicas)};
  p.scripts = GED_NEW(&p.arena, script_t, deployment->n_classes);
  p.stages = GED_NEW(&p.arena, stage_t, p.stage_count);
  ged_status_t status = ged_status_wrap(check_replicas(&p), "sends and receives");
  ged_arena_clear(&p.arena);
  return status;
}
