#include "core/plan/timeline.h"

#include <stdlib.h>

#include "core/base/map.h"
#include "core/plan/ranks.h"
#include "core/plan/route.h"
#include "core/plan/statistics.h"
#include "core/plan/task.h"

static uint64_t later(uint64_t a, uint64_t b) { return a > b ? a : b; }

static uint64_t after(uint64_t time, uint64_t ns) {
  return ns > INT64_MAX - time ? INT64_MAX : time + ns;
}

/* The times at which the sender, and at which the receiver, came to each of the messages from one
 * stage to another. */
typedef struct {
  GED_VEC(uint64_t) arrivals[2];
} channel_t;

/* What the time line needs of a task, or of several in a row on one stream. A pipeline plays these
 * once for each micro-batch. */
typedef struct {
  enum { WORK, RECORD, WAIT, EXCHANGE } kind;
  uint32_t stream, event;
  uint64_t ns;
  channel_t *channels[2]; /* Of an exchange, by GED_SEND_TO and GED_RECEIVE_FROM, or NULL. */
} action_t;

static action_t action_of(const Ged__V1__Task *task) {
  action_t action = {WORK, task->stream, task->event, task->modelled_ns};
  if (task->kind == GED__V1__TASK_KIND__TASK_KIND_EVENT_RECORD) action.kind = RECORD;
  if (task->kind == GED__V1__TASK_KIND__TASK_KIND_EVENT_WAIT) action.kind = WAIT;
  return action;
}

/* How far one execution of a program has come. */
typedef struct {
  uint64_t *streams, *events;
  uint64_t end;
} clocks_t;

static clocks_t new_clocks(size_t streams, size_t events, ged_arena_t *arena) {
  return (clocks_t){GED_NEW(arena, uint64_t, streams), GED_NEW(arena, uint64_t, events)};
}

/* Runs an action, which starts no sooner than `ready`. */
static void play(clocks_t *clocks, const action_t *action, uint64_t ready) {
  uint64_t *clock = &clocks->streams[action->stream];
  uint64_t start = action->kind == WAIT ? clocks->events[action->event] : later(*clock, ready);
  *clock = later(*clock, after(start, action->ns));
  if (action->kind == RECORD) clocks->events[action->event] = *clock;
  clocks->end = later(clocks->end, *clock);
}

typedef struct {
  uint64_t start, end;
} interval_t;

static int by_start(const void *a, const void *b) {
  uint64_t x = ((const interval_t *)a)->start, y = ((const interval_t *)b)->start;
  return (x > y) - (x < y);
}

static uint64_t union_ns(interval_t *intervals, size_t count) {
  if (count > 1) qsort(intervals, count, sizeof *intervals, by_start);
  uint64_t total = 0, reached = 0;
  for (size_t i = 0; i < count; i++) {
    total += later(intervals[i].end, reached) - later(intervals[i].start, reached);
    reached = later(reached, intervals[i].end);
  }
  return total;
}

static bool computes(const Ged__V1__Task *task) {
  return task->kind == GED__V1__TASK_KIND__TASK_KIND_KERNEL &&
         strcmp(task->engine, ged_engine_names[GED_ENGINE_COLLECTIVE]) != 0 &&
         strcmp(task->engine, ged_engine_names[GED_ENGINE_TRANSFER]) != 0;
}

ged_step_split_t ged_program_split(const Ged__V1__Program *program, ged_arena_t *scratch) {
  clocks_t clocks = new_clocks(program->stream_count, program->event_count, scratch);
  GED_VEC(interval_t) busy = {0};
  for (size_t i = 0; i < program->n_tasks; i++) {
    action_t action = action_of(program->tasks[i]);
    uint64_t start = clocks.streams[action.stream];
    play(&clocks, &action, 0);
    if (!computes(program->tasks[i])) continue;
    if (!busy.size || busy.data[busy.size - 1].end != start)
      GED_PUSH(scratch, &busy, (interval_t){start});
    busy.data[busy.size - 1].end = clocks.streams[action.stream];
  }
  uint64_t compute_ns = union_ns(busy.data, busy.size);
  return (ged_step_split_t){compute_ns, clocks.end - compute_ns};
}

typedef struct {
  ged_step_split_t alone;
  GED_VEC(action_t) actions; /* Empty unless it may wait for another stage. */
  uint32_t executions;
} digest_t;

typedef struct {
  Ged__V1__Plan plan;
  ged_route_t route;
  digest_t *digests;  /* By program. */
  size_t hop, action; /* Where it is: on the route, and in that program. */
  bool arrived;       /* It has told its peers that it is at that action. */
  clocks_t clocks;
  uint64_t span_start;
  ged_stage_timeline_t *result;
} stage_t;

typedef struct {
  ged_arena_t scratch;
  ged_arena_t *span_arena; /* NULL if no spans are wanted. */
  ged_map_t channels;
} player_t;

static channel_t *find_channel(player_t *p, int64_t from, int64_t to) {
  if (from == to) return NULL;
  int64_t key[] = {from, to};
  void **slot = ged_map_slot(&p->channels, &p->scratch,
                             ged_arena_copy(&p->scratch, key, sizeof key), sizeof key);
  if (!*slot) *slot = GED_NEW(&p->scratch, channel_t, 1);
  return *slot;
}

static digest_t digest_program(player_t *p, const Ged__V1__Program *program, int64_t stage) {
  digest_t digest = {ged_program_split(program, &p->scratch)};
  bool exchanges = false;
  for (size_t i = 0; i < program->n_tasks; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    action_t action = action_of(task);
    if (!computes(task) && ged_task_collective(task) == GED_OP_SEND_RECEIVE) {
      Ged__V1__StepAttribute *const *attributes = task->steps[0]->attributes;
      exchanges = true;
      action.kind = EXCHANGE;
      action.channels[GED_SEND_TO] =
          find_channel(p, stage, stage + attributes[GED_SEND_TO]->ints[0]);
      action.channels[GED_RECEIVE_FROM] =
          find_channel(p, stage + attributes[GED_RECEIVE_FROM]->ints[0], stage);
    }
    action_t *last = digest.actions.size ? &digest.actions.data[digest.actions.size - 1] : NULL;
    if (last && last->kind == WORK && action.kind == WORK && last->stream == action.stream)
      last->ns = after(last->ns, action.ns);
    else
      GED_PUSH(&p->scratch, &digest.actions, action);
  }
  if (!exchanges) digest.actions.size = 0;
  return digest;
}

/* Whether both peers of an exchange have come to it, and then when the later did. */
static bool meet_peers(player_t *p, stage_t *stage, const action_t *action, uint64_t *ready) {
  bool met = true;
  for (int side = GED_SEND_TO; side <= GED_RECEIVE_FROM; side++) {
    channel_t *channel = action->channels[side];
    if (!channel) continue;
    if (!stage->arrived)
      GED_PUSH(&p->scratch, &channel->arrivals[side], stage->clocks.streams[action->stream]);
    size_t count = channel->arrivals[side].size;
    met &= channel->arrivals[!side].size >= count;
    if (met) *ready = later(*ready, channel->arrivals[!side].data[count - 1]);
  }
  stage->arrived = !met;
  return met;
}

/* Ends the stage's span where it has come to. The next starts at `next_start`. */
static void end_span(const player_t *p, stage_t *stage, uint64_t next_start) {
  uint32_t index = stage->route.data[stage->hop];
  const digest_t *digest = &stage->digests[index];
  if (p->span_arena && stage->clocks.end > stage->span_start)
    GED_PUSH(p->span_arena, &stage->result->spans,
             ((ged_stage_span_t){stage->span_start, stage->clocks.end, stage->plan.programs[index],
                                 digest->executions,
                                 digest->alone.compute_ns > digest->alone.exposed_ns}));
  stage->span_start = next_start;
}

/* Plays the rest of the program at hand. False if it must wait for a peer. */
static bool play_exchanges(player_t *p, stage_t *stage, const digest_t *digest, bool *moved) {
  uint32_t streams = stage->plan.programs[stage->route.data[stage->hop]]->stream_count;
  for (uint32_t i = 0; stage->action == 0 && i < streams; i++)
    stage->clocks.streams[i] = stage->clocks.end;
  for (; stage->action < digest->actions.size; stage->action++) {
    const action_t *action = &digest->actions.data[stage->action];
    uint64_t ready = 0;
    *moved |= !stage->arrived;
    if (action->kind == EXCHANGE && !meet_peers(p, stage, action, &ready)) return false;
    if (ready > stage->clocks.end) end_span(p, stage, ready);
    play(&stage->clocks, action, ready);
  }
  return true;
}

/* Plays a stage until it must wait. Returns whether it got anywhere. */
static bool advance(player_t *p, stage_t *stage) {
  bool moved = false;
  for (; stage->hop < stage->route.size; stage->hop++, stage->action = 0) {
    digest_t *digest = &stage->digests[stage->route.data[stage->hop]];
    if (!digest->actions.size)
      stage->clocks.end =
          after(stage->clocks.end, digest->alone.compute_ns + digest->alone.exposed_ns);
    else if (!play_exchanges(p, stage, digest, &moved))
      return moved;
    end_span(p, stage, stage->clocks.end);
    digest->executions++;
    ged_step_split_t *split = &stage->result->split;
    split->compute_ns = after(split->compute_ns, digest->alone.compute_ns);
    split->exposed_ns = after(split->exposed_ns, digest->alone.exposed_ns);
  }
  return moved;
}

static Ged__V1__Plan slowest_rank(const Ged__V1__Plan *whole, size_t stage) {
  const Ged__V1__Deployment *deployment = whole->deployment;
  if (!deployment) return *whole;
  Ged__V1__Rank *const *ranks = deployment->ranks + stage * deployment->replicas;
  uint32_t slowest = ranks[0]->rank_class;
  for (uint32_t i = 1; i < deployment->replicas; i++)
    if (deployment->classes[ranks[i]->rank_class]->modelled_step_ns >
        deployment->classes[slowest]->modelled_step_ns)
      slowest = ranks[i]->rank_class;
  return ged_class_plan(whole, slowest);
}

/* A stage whose route only a run knows has its statistics and nothing to play. */
static void open_stage(player_t *p, stage_t *stage, int64_t number, size_t gear) {
  if (!ged_plan_route(&stage->plan, gear, &p->scratch, &stage->route)) {
    ged_step_statistics_t step = ged_step_statistics(&stage->plan, 1);
    stage->route.size = 0;
    stage->clocks.end = step.step_ns;
    stage->result->split = (ged_step_split_t){step.step_ns - step.exposed_ns, step.exposed_ns};
    return;
  }
  stage->digests = GED_NEW(&p->scratch, digest_t, stage->plan.n_programs);
  uint64_t streams = 0, events = 0;
  bool *on_route = GED_NEW(&p->scratch, bool, stage->plan.n_programs);
  for (size_t i = 0; i < stage->route.size; i++) on_route[stage->route.data[i]] = true;
  for (size_t i = 0; i < stage->plan.n_programs; i++) {
    const Ged__V1__Program *program = stage->plan.programs[i];
    if (!on_route[i]) continue;
    stage->digests[i] = digest_program(p, program, number);
    streams = later(streams, program->stream_count);
    events = later(events, program->event_count);
  }
  stage->clocks = new_clocks(streams, events, &p->scratch);
}

static bool is_timed(const Ged__V1__Plan *whole) {
  const Ged__V1__Deployment *deployment = whole->deployment;
  if (!deployment) return ged_step_statistics(whole, 1).step_ns;
  for (size_t i = 0; i < deployment->n_classes; i++)
    if (!deployment->classes[i]->modelled_step_ns) return false;
  return true;
}

static void add_bubbles(ged_timeline_t *timeline) {
  for (size_t i = 0; i < timeline->stage_count; i++) {
    ged_step_split_t *split = &timeline->stages[i].split;
    if (split->exposed_ns > timeline->step_ns - split->compute_ns) /* The sums have saturated. */
      split->exposed_ns = timeline->step_ns - split->compute_ns;
    split->bubble_ns = timeline->step_ns - split->compute_ns - split->exposed_ns;
    if (i == 0 || split->bubble_ns < timeline->split.bubble_ns) timeline->split = *split;
  }
}

static ged_timeline_t play_gear(const Ged__V1__Plan *whole, size_t gear, bool with_spans,
                                ged_arena_t *arena) {
  size_t count = whole->deployment ? whole->deployment->n_ranks / whole->deployment->replicas : 1;
  ged_timeline_t timeline = {.stages = GED_NEW(arena, ged_stage_timeline_t, count), count};
  player_t p = {.span_arena = with_spans ? arena : NULL};
  stage_t *stages = GED_NEW(&p.scratch, stage_t, count);
  for (size_t i = 0; i < count; i++) {
    stages[i] = (stage_t){slowest_rank(whole, i), .result = &timeline.stages[i]};
    open_stage(&p, &stages[i], (int64_t)i, gear);
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (size_t i = 0; i < count; i++) moved |= advance(&p, &stages[i]);
  }
  for (size_t i = 0; i < count; i++)
    timeline.step_ns = later(timeline.step_ns, stages[i].clocks.end);
  ged_arena_clear(&p.scratch);
  add_bubbles(&timeline);
  return timeline;
}

static ged_timeline_t play_plan(const Ged__V1__Plan *whole, bool with_spans, ged_arena_t *arena) {
  if (!is_timed(whole)) return (ged_timeline_t){0};
  size_t slowest = 0;
  uint64_t longest = 0;
  for (size_t gear = 0; gear < whole->n_gears; gear++) {
    uint64_t step_ns = play_gear(whole, gear, false, arena).step_ns;
    if (step_ns >= longest) slowest = gear, longest = step_ns;
  }
  return play_gear(whole, slowest, with_spans, arena);
}

ged_timeline_t ged_plan_timeline(const Ged__V1__Plan *whole, ged_arena_t *arena) {
  return play_plan(whole, true, arena);
}

uint64_t ged_plan_step_ns(const Ged__V1__Plan *whole) {
  ged_arena_t arena = {0};
  uint64_t step_ns = play_plan(whole, false, &arena).step_ns;
  ged_arena_clear(&arena);
  return step_ns;
}
