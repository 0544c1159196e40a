/* Checks that the ranks of each group (core/ir/mesh.h) issue matching collectives, and that no
 * order among groups can deadlock. Sizes that only a run knows are compared at run time.
 *
 * A group at one place of the data axis has ranks of one class, which match by running the same
 * programs. All classes of a stage must issue the other collectives in one order, with the same
 * groups. The earliest one that any rank has yet to pass is then reached by all of its group. */
#include <inttypes.h>

#include "core/plan/ranks.h"
#include "core/plan/route.h"
#include "core/verify/verifier.h"

enum { MAX_WORK = 1 << 27 };

typedef GED_VEC(const Ged__V1__Task *) tasks_t;

typedef struct {
  Ged__V1__Plan plan;
  tasks_t *collectives; /* By program: those whose groups may span classes. */
  bool *communicates;   /* By program: whether it has any collective among replicas. */
  bool routed;          /* Whether every step takes `route`. */
  ged_route_t route;
} script_t;

typedef struct {
  ged_arena_t *scratch;
  const Ged__V1__Deployment *deployment;
  int64_t replicas, work;
} matcher_t;

static ged_status_t spend(matcher_t *m, int64_t work) {
  if ((m->work += work) <= MAX_WORK) return GED_OK;
  return ged_invalid("its collectives are too many to check");
}

/* The attribute that names the group of a task with one op, or NULL if it leaves that out. */
static const Ged__V1__StepAttribute *group_attribute(const Ged__V1__Task *task) {
  const Ged__V1__Step *step = task->steps[0];
  size_t count = (size_t)ged_op_attr_count(ged_op_find(step->op));
  return step->n_attributes < count ? NULL : step->attributes[count - 1];
}

static ged_rank_group_t group_of(const Ged__V1__Task *task) {
  const Ged__V1__StepAttribute *attr = group_attribute(task);
  ged_rank_group_t group = {attr ? (int)attr->n_ints / 2 : 0};
  if (group.count) memcpy(group.factors, attr->ints, attr->n_ints * sizeof *attr->ints);
  return group;
}

/* The tasks of a program with unknown shapes have not been decoded. */
static ged_status_t check_group(const matcher_t *m, const Ged__V1__Task *task) {
  const Ged__V1__StepAttribute *attr = group_attribute(task);
  if (!attr) return GED_OK;
  if (attr->n_open_ints) return ged_invalid("its group depends on a run");
  GED_TRY(ged_rank_group_check(&GED_INTS(attr->ints, attr->n_ints)));
  ged_rank_group_t group = group_of(task);
  if (ged_rank_group_fits(&group, m->replicas)) return GED_OK;
  return ged_invalid("%" PRId64 " ranks do not form whole groups of its kind", m->replicas);
}

uint32_t ged_data_stride(const Ged__V1__Deployment *deployment) {
  return deployment->replicas / (uint32_t)ged_deployment_mesh(deployment).sizes[GED_AXIS_DATA];
}

bool ged_stays_within_class(const Ged__V1__Deployment *deployment, const Ged__V1__Task *task) {
  ged_rank_group_t group = group_of(task);
  return group.count && ged_rank_group_fits(&group, ged_data_stride(deployment));
}

static bool is_open(const Ged__V1__Task *task) {
  bool open = task->inputs[0]->n_open_dims || task->outputs[0]->n_open_dims;
  for (size_t i = 0; i < task->steps[0]->n_attributes; i++)
    open |= task->steps[0]->attributes[i]->n_open_ints > 0;
  return open;
}

static ged_status_t check_share(const ged_kernel_t *kernel, int64_t replica) {
  const ged_attr_t *attrs = kernel->operations->attrs;
  ged_rows_t own =
      ged_shared_rows(NULL, attrs[GED_ROWS_EXTENT].ints[0], attrs[GED_ROWS_RANKS].ints[0], replica);
  if (kernel->operands[0].type.dims[1] != ged_rows_count(NULL, own))
    return ged_invalid("replica %" PRId64 " gives other rows than its share", replica);
  if (kernel->operations->op != GED_OP_HALO) return GED_OK;
  ged_halo_t halo = ged_halo_of(attrs);
  if (kernel->operands[1].type.dims[1] == ged_rows_count(NULL, ged_halo_rows(NULL, &halo, replica)))
    return GED_OK;
  return ged_invalid("replica %" PRId64 " takes other rows than its windows reach", replica);
}

static ged_status_t check_rows(matcher_t *m, const Ged__V1__Task *task, ged_rank_span_t span) {
  ged_opcode_t op = ged_task_collective(task);
  if (op == GED_OP_ALL_REDUCE || is_open(task)) return GED_OK;
  ged_kernel_t kernel;
  GED_TRY(ged_task_decode(task, m->scratch, &kernel));
  bool by_rows = op == GED_OP_ALL_GATHER || op == GED_OP_HALO;
  int64_t ranks =
      by_rows ? kernel.operations->attrs[GED_ROWS_RANKS].ints[0] : kernel.operands[0].type.dims[0];
  ged_rank_group_t group = group_of(task);
  int64_t size = ged_rank_group_size(&group, m->replicas);
  if (ranks != size)
    return ged_invalid("it is among %" PRId64 " ranks, and there are %" PRId64 " in its group",
                       ranks, size);
  if (!by_rows) return GED_OK;
  /* A class has every position of a group that stays within it. */
  bool within = ged_stays_within_class(m->deployment, task);
  int64_t count = within ? size : span.end - span.first;
  GED_TRY(spend(m, count));
  for (int64_t i = 0; i < count; i++)
    GED_TRY(check_share(
        &kernel, within ? i : ged_rank_group_position(&group, (span.first + i) % m->replicas)));
  return GED_OK;
}

static bool gives_rank(const Ged__V1__Task *task) {
  return task->n_steps && strcmp(task->steps[0]->op, ged_ops[GED_OP_RANK].name) == 0;
}

/* Each stream and event counts the collectives that are known to have finished. */
static ged_status_t list_collectives(matcher_t *m, const Ged__V1__Program *program,
                                     ged_rank_span_t span, tasks_t *out, bool *out_communicates) {
  uint32_t *streams = GED_NEW(m->scratch, uint32_t, program->stream_count), listed = 0;
  uint32_t *events = GED_NEW(m->scratch, uint32_t, program->event_count);
  for (size_t i = 0; i < program->n_tasks; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    uint32_t *finished = &streams[task->stream];
    if (task->kind == GED__V1__TASK_KIND__TASK_KIND_EVENT_RECORD) events[task->event] = *finished;
    if (task->kind == GED__V1__TASK_KIND__TASK_KIND_EVENT_WAIT && events[task->event] > *finished)
      *finished = events[task->event];
    ged_opcode_t op = ged_task_collective(task);
    if (gives_rank(task) || (op != GED_OP_COUNT && op != GED_OP_SEND_RECEIVE))
      GED_TRY(ged_status_wrap(check_group(m, task), "node \"%s\"", task->node));
    if (op == GED_OP_COUNT) continue;
    if (task->n_steps != 1 || task->n_inputs != 1 || task->n_outputs != 1)
      return ged_invalid("node \"%s\" is not one collective", task->node);
    if ((*finished)++ != listed++)
      return ged_invalid("node \"%s\" may overtake the collective before it", task->node);
    if (op == GED_OP_SEND_RECEIVE) continue;
    GED_TRY(ged_status_wrap(check_rows(m, task, span), "node \"%s\"", task->node));
    *out_communicates = true;
    if (!ged_stays_within_class(m->deployment, task)) GED_PUSH(m->scratch, out, task);
  }
  return ged_arena_check(m->scratch);
}

/* Ranks load, and go round the loop of steps, each by itself. */
static ged_status_t check_within_step(const matcher_t *m, const script_t *script) {
  const Ged__V1__Plan *plan = &script->plan;
  bool *after = GED_NEW(m->scratch, bool, plan->n_programs);
  for (size_t i = 0; i < plan->n_programs; i++) {
    const Ged__V1__Task *control = ged_program_control(plan->programs[i]);
    bool outside = (i && after[i]) || plan->programs[i]->role == GED__V1__ROLE__ROLE_LOAD;
    if (outside && (script->communicates[i] || (control && control->n_targets > 1)))
      return ged_invalid("program \"%s\" communicates or branches outside the step",
                         plan->programs[i]->name);
    for (size_t j = 0; control && j < control->n_targets; j++)
      after[control->targets[j]] |=
          outside || control->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH;
  }
  return GED_OK;
}

static ged_status_t read_script(matcher_t *m, ged_rank_span_t span, script_t *script) {
  script->collectives = GED_NEW(m->scratch, tasks_t, script->plan.n_programs);
  script->communicates = GED_NEW(m->scratch, bool, script->plan.n_programs);
  for (size_t i = 0; i < script->plan.n_programs; i++)
    GED_TRY(list_collectives(m, script->plan.programs[i], span, &script->collectives[i],
                             &script->communicates[i]));
  if (span.end - span.first < m->replicas && !script->plan.n_gears)
    script->routed = ged_plan_route(&script->plan, 0, m->scratch, &script->route);
  GED_TRY(spend(m, (int64_t)script->route.size));
  return check_within_step(m, script);
}

/* The rows that a rank gives and takes are its own, and are checked by themselves. */
static bool same_collective(const Ged__V1__Task *a, const Ged__V1__Task *b) {
  ged_opcode_t op = ged_task_collective(a);
  const Ged__V1__Operand *x = a->inputs[0], *y = b->inputs[0];
  if (op != ged_task_collective(b) || x->dtype != y->dtype || x->n_dims != y->n_dims) return false;
  ged_rank_group_t groups[] = {group_of(a), group_of(b)};
  if (!ged_same_rank_group(&groups[0], &groups[1])) return false;
  if (is_open(a) || is_open(b)) return true;
  bool by_rows = op == GED_OP_ALL_GATHER || op == GED_OP_HALO, same = true;
  for (size_t axis = 0; axis < x->n_dims; axis++)
    same &= x->dims[axis] == y->dims[axis] || (by_rows && axis == 1);
  for (size_t i = 0; by_rows && i < a->steps[0]->n_attributes && i < GED_HALO_ROWS; i++) {
    const Ged__V1__StepAttribute *p = a->steps[0]->attributes[i], *q = b->steps[0]->attributes[i];
    same &= p->n_ints == q->n_ints && memcmp(p->ints, q->ints, p->n_ints * sizeof *p->ints) == 0;
  }
  return same;
}

/* A place in a script. With `routed`, `program` is a place in its route. */
typedef struct {
  const script_t *script;
  bool routed;
  size_t program, index;
} cursor_t;

/* The next collective; or the switch at which a run decides; or NULL at the step's end. */
static const Ged__V1__Task *advance(matcher_t *m, cursor_t *at) {
  for (const script_t *script = at->script;; at->index = 0, m->work++) {
    if (at->routed && at->program == script->route.size) return NULL;
    size_t number = at->routed ? script->route.data[at->program] : at->program;
    if (at->index < script->collectives[number].size)
      return script->collectives[number].data[at->index++];
    const Ged__V1__Task *control = ged_program_control(script->plan.programs[number]);
    if (at->routed)
      at->program++;
    else if (!control || control->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH ||
             control->n_targets == 0 || control->targets[0] == 0)
      return NULL;
    else if (control->kind != GED__V1__TASK_KIND__TASK_KIND_STREAM_ACTIVE)
      return control;
    else
      at->program = control->targets[0];
  }
}

static const char *describe(const matcher_t *m, const Ged__V1__Task *task) {
  if (!task) return "the step's end";
  const char *what = ged_task_is_control(task) ? "a switch" : task->steps[0]->op;
  return ged_arena_printf(m->scratch, "%s of node \"%s\"", what, task->node);
}

/* Goes on to the step's end, or to a switch that both have. */
static ged_status_t match_run(matcher_t *m, cursor_t at[2], const Ged__V1__Task *next[2]) {
  for (;;) {
    const Ged__V1__Task *a = next[0] = advance(m, &at[0]), *b = next[1] = advance(m, &at[1]);
    GED_TRY(spend(m, 1));
    if (!a && !b) return GED_OK;
    if (a && b && ged_task_is_control(a) && a->kind == b->kind && a->n_targets == b->n_targets)
      return spend(m, (int64_t)a->n_targets);
    if (!a || !b || a->kind != b->kind || ged_task_is_control(a) || !same_collective(a, b))
      return ged_invalid("it reaches %s, where the stage's first replica reaches %s%s",
                         describe(m, b), describe(m, a), a && b ? ", and they do not match" : "");
  }
}

/* Where constants decide all switches, the routes are compared. Otherwise both must switch at the
 * same points, and match in each branch. */
static ged_status_t match(matcher_t *m, const script_t *leader, const script_t *script) {
  bool routed = leader->routed && script->routed;
  GED_VEC(uint64_t) starts = {0};
  ged_map_t seen = {0};
  GED_PUSH(m->scratch, &starts, 0);
  while (starts.size) {
    uint64_t start = starts.data[--starts.size];
    cursor_t at[] = {{leader, routed, start >> 32}, {script, routed, (uint32_t)start}};
    const Ged__V1__Task *next[2];
    GED_TRY(match_run(m, at, next));
    for (size_t i = 0; next[0] && i < next[0]->n_targets; i++) {
      uint64_t pair = (uint64_t)next[0]->targets[i] << 32 | next[1]->targets[i];
      if (ged_map_find(&seen, &pair, sizeof pair)) continue;
      *ged_map_slot(&seen, m->scratch, ged_arena_copy(m->scratch, &pair, sizeof pair),
                    sizeof pair) = m;
      GED_PUSH(m->scratch, &starts, pair);
    }
    GED_TRY(ged_arena_check(m->scratch));
  }
  return GED_OK;
}

ged_status_t ged_verify_collectives(ged_verifier_t *v, const ged_rank_span_t *spans) {
  const Ged__V1__Deployment *deployment = v->plan->deployment;
  matcher_t m = {&v->scratch, deployment, deployment->replicas};
  script_t *scripts = GED_NEW(m.scratch, script_t, deployment->n_classes);
  for (size_t i = 0; i < deployment->n_classes; i++) {
    scripts[i].plan = ged_class_plan(v->plan, i);
    ged_status_t status = read_script(&m, spans[i], &scripts[i]);
    if (!status && spans[i].leader != i) status = match(&m, &scripts[spans[i].leader], &scripts[i]);
    GED_TRY(ged_status_wrap(status, "class %zu", i));
  }
  return GED_OK;
}
