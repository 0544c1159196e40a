/* Looks for deadlocks by simulating a step's communication: each send and receive waits for its
 * peer, and each other collective for all replicas of its stage. */
#include <inttypes.h>

#include "core/plan/ranks.h"
#include "core/plan/route.h"
#include "core/verify/verifier.h"

enum { MAX_EXCHANGES = 1 << 26 };

typedef struct {
  const Ged__V1__Task *task;
  int64_t to, from;
  bool meets; /* It is among replicas. */
} exchange_t;

typedef GED_VEC(exchange_t) exchanges_t;

/* What the ranks of a class do. */
typedef struct {
  exchanges_t *programs;
  size_t *unplayed; /* By program: its sends, until some gear's route has had it. */
  size_t sends;
  ged_route_t route; /* In the gear at hand, and only the programs that communicate. */
} script_t;

typedef struct {
  const script_t *script;
  size_t program, index; /* Where in its route it stands. */
  bool sent, received;
} stage_t;

typedef struct {
  const Ged__V1__Plan *plan;
  ged_arena_t arena;
  ged_arena_t routes; /* Rewound for each gear. */
  script_t *scripts;
  int64_t stage_count, played;
  /* The stages of one replica after another, but for those that are like the one before. */
  GED_VEC(stage_t) stages;
} player_t;

static ged_status_t list_exchanges(const Ged__V1__Deployment *deployment,
                                   const Ged__V1__Program *program, ged_arena_t *arena,
                                   exchanges_t *out, size_t *sends) {
  for (size_t i = 0; i < program->n_tasks; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    ged_opcode_t op = ged_task_collective(task);
    if (op != GED_OP_COUNT && op != GED_OP_SEND_RECEIVE &&
        !ged_stays_within_class(deployment, task))
      GED_PUSH(arena, out, (exchange_t){task, .meets = true});
    if (op != GED_OP_SEND_RECEIVE) continue;
    ++*sends;
    Ged__V1__StepAttribute *const *attrs = task->steps[0]->attributes;
    bool plain = program->role != GED__V1__ROLE__ROLE_LOAD &&
                 task->steps[0]->n_attributes > GED_RECEIVE_FROM && task->n_inputs == 1 &&
                 task->n_outputs == 1 && !task->inputs[0]->n_open_dims &&
                 !task->outputs[0]->n_open_dims;
    for (int j = GED_SEND_TO; plain && j <= GED_RECEIVE_FROM; j++)
      plain = attrs[j]->n_ints == 1 && !attrs[j]->n_open_ints;
    if (!plain)
      return ged_invalid("node \"%s\" exchanges tensors that only a run knows", task->node);
    GED_PUSH(arena, out,
             (exchange_t){task, attrs[GED_SEND_TO]->ints[0], attrs[GED_RECEIVE_FROM]->ints[0]});
  }
  return GED_OK;
}

static ged_status_t read_script(player_t *p, size_t rank_class) {
  Ged__V1__Plan plan = ged_class_plan(p->plan, rank_class);
  script_t *script = &p->scripts[rank_class];
  script->unplayed = GED_NEW(&p->arena, size_t, plan.n_programs);
  script->programs = GED_NEW(&p->arena, exchanges_t, plan.n_programs);
  for (size_t i = 0; i < plan.n_programs; i++) {
    GED_TRY(list_exchanges(p->plan->deployment, plan.programs[i], &p->arena, &script->programs[i],
                           &script->unplayed[i]));
    script->sends += script->unplayed[i];
  }
  return ged_arena_check(&p->arena);
}

static ged_status_t read_route(player_t *p, size_t rank_class, size_t gear) {
  Ged__V1__Plan plan = ged_class_plan(p->plan, rank_class);
  script_t *script = &p->scripts[rank_class];
  if (!script->sends) return GED_OK;
  if (!ged_plan_route(&plan, gear, &p->routes, &script->route))
    return ged_invalid(
        "how often it sends and receives depends on a run, or is too often to check");
  size_t kept = 0;
  for (size_t i = 0; i < script->route.size; i++) {
    uint32_t program = script->route.data[i];
    if (script->programs[program].size) script->route.data[kept++] = program;
    script->unplayed[program] = 0;
  }
  script->route.size = kept;
  for (size_t i = 0; i < plan.n_programs && gear + 1 == ged_route_count(&plan); i++)
    if (script->unplayed[i]) return ged_invalid("it sends or receives outside its step");
  return ged_arena_check(&p->routes);
}

/* NULL once the stage has ended. */
static const exchange_t *pending(const stage_t *stage) {
  const script_t *script = stage->script;
  if (stage->program == script->route.size) return NULL;
  return &script->programs[script->route.data[stage->program]].data[stage->index];
}

static void move_on(stage_t *stage) {
  stage->sent = stage->received = false;
  if (++stage->index < stage->script->programs[stage->script->route.data[stage->program]].size)
    return;
  stage->index = 0;
  stage->program++;
}

static void finish_if_done(stage_t *stage) {
  const exchange_t *now = pending(stage);
  if (now && !now->meets && (!now->to || stage->sent) && (!now->from || stage->received))
    move_on(stage);
}

/* Lets a stage's replicas go on if all have reached their next collective. */
static void try_meeting(player_t *p, int64_t number) {
  for (size_t i = (size_t)number; i < p->stages.size; i += (size_t)p->stage_count)
    if (!pending(&p->stages.data[i]) || !pending(&p->stages.data[i])->meets) return;
  for (size_t i = (size_t)number; i < p->stages.size; i += (size_t)p->stage_count)
    move_on(&p->stages.data[i]);
  p->played++;
}

static bool same_tensor(const Ged__V1__Operand *a, const Ged__V1__Operand *b) {
  return a->dtype == b->dtype && a->n_dims == b->n_dims &&
         (a->n_dims == 0 || memcmp(a->dims, b->dims, a->n_dims * sizeof *a->dims) == 0);
}

/* Completes a stage's send if its peer waits for it. */
static ged_status_t try_send(player_t *p, stage_t *stage) {
  int64_t number = (stage - p->stages.data) % p->stage_count;
  const exchange_t *own = pending(stage);
  if (own && !own->meets && !own->to && !own->from) p->played++;
  if (!own || !own->to || stage->sent) return GED_OK;
  if (own->to < -number || own->to >= p->stage_count - number)
    return ged_invalid("node \"%s\" of stage %" PRId64 " sends to no stage", own->task->node,
                       number);
  stage_t *peer = stage + own->to;
  const exchange_t *other = pending(peer);
  if (!other || other->from != -own->to || peer->received) return GED_OK;
  if (!same_tensor(own->task->inputs[0], other->task->outputs[0]))
    return ged_invalid("node \"%s\" of stage %" PRId64 " sends another tensor than stage %" PRId64
                       " receives",
                       own->task->node, number, number + own->to);
  stage->sent = peer->received = true;
  finish_if_done(peer);
  p->played++;
  return GED_OK;
}

static ged_status_t play(player_t *p) {
  stage_t *first = p->stages.data, *end = first + p->stages.size;
  for (int64_t before = -1, work = 0; before < p->played;) {
    before = p->played;
    if ((work += end - first) > MAX_EXCHANGES) return ged_invalid("they are too many to check");
    for (stage_t *stage = first; stage < end; stage++) {
      GED_TRY(try_send(p, stage));
      finish_if_done(stage);
    }
    for (int64_t i = 0; i < p->stage_count; i++) try_meeting(p, i);
  }
  for (const stage_t *stage = first; stage < end; stage++)
    if (pending(stage))
      return ged_invalid("stage %" PRId64 " would wait for ever at node \"%s\"",
                         (stage - first) % p->stage_count, pending(stage)->task->node);
  return GED_OK;
}

static ged_status_t check_gear(player_t *p, size_t gear) {
  const Ged__V1__Deployment *deployment = p->plan->deployment;
  ged_arena_rewind(&p->routes);
  p->stages.size = 0;
  for (size_t i = 0; i < deployment->n_classes; i++)
    GED_TRY(ged_status_wrap(read_route(p, i, gear), "class %zu", i));
  for (size_t replica = 0; replica < deployment->replicas; replica++) {
    bool differs = replica == 0;
    for (size_t rank = replica; rank < deployment->n_ranks && !differs;
         rank += deployment->replicas)
      differs = deployment->ranks[rank]->rank_class != deployment->ranks[rank - 1]->rank_class;
    for (size_t rank = replica; rank < deployment->n_ranks && differs; rank += deployment->replicas)
      GED_PUSH(&p->arena, &p->stages, (stage_t){&p->scripts[deployment->ranks[rank]->rank_class]});
  }
  return play(p);
}

static ged_status_t check_gears(player_t *p) {
  for (size_t i = 0; i < p->plan->deployment->n_classes; i++)
    GED_TRY(ged_status_wrap(read_script(p, i), "class %zu", i));
  for (size_t gear = 0; gear < ged_route_count(p->plan); gear++) GED_TRY(check_gear(p, gear));
  return GED_OK;
}

ged_status_t ged_verify_exchanges(const Ged__V1__Plan *plan, ged_budget_t *budget) {
  const Ged__V1__Deployment *deployment = plan->deployment;
  player_t p = {plan,
                {.budget = budget},
                {.budget = budget},
                .stage_count = (int64_t)(deployment->n_ranks / deployment->replicas)};
  p.scripts = GED_NEW(&p.arena, script_t, deployment->n_classes);
  ged_status_t status = ged_status_wrap(check_gears(&p), "sends and receives");
  ged_arena_clear(&p.arena);
  ged_arena_clear(&p.routes);
  return status;
}
