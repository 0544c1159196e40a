/* Writes a stage's schedule (schedule.h) as a While, each iteration of which is a tick.
 *
 * Each action of a tick is a Case, with a branch for every pass or exchange that it ever runs and
 * an empty one for the bubbles. The schedule's table, as constants, selects the branches. Tensors
 * travel between them through stashes (stage_stashes.h), so the loop carries only its place in the
 * table, and the passes' sums and rows, which are updated in place. */
#include "core/ir/subgraph.h"
#include "passes/distribute/pipeline/stage_stashes.h"

typedef struct {
  ged_stage_builder_t *c;
  int64_t stage, chunk_count;
  ged_chunk_t *chunks;
  ged_stage_schedule_t schedule;
  ged_builder_t *outer, body;
  ged_values_t arguments;
  ged_value_t *tick,
      *repeats; /* The row of the table, and how often the period has started anew. */
  /* For the forward and the backward passes: the body's inputs with the sums and rows of all
   * chunks, and the values of the one-device graph that those stand for. */
  ged_values_t totals[2], exits;
} loop_builder_t;

/* A Case of the body. Branch 0 is the empty one. */
typedef struct {
  const ged_action_t *action;
  /* By branch: the chunk that runs or whose results are sent, and the one that receives. */
  GED_VEC(int64_t) givers, takers;
  ged_value_t *index, *micro_batch;
} choice_t;

static const char *name_of(const ged_value_t *value) {
  return value->name ? value->name : value->producer->origin.name;
}

/* NULL for the backward pass of the model's last chunk, and for a pass without work. */
static const ged_stage_graph_t *pass_of(const loop_builder_t *l, int64_t chunk, bool backward) {
  if (chunk == GED_NO_CHUNK) return NULL;
  const ged_stage_graph_t *const *passes = l->chunks[chunk].passes;
  const ged_graph_t *graph = passes[backward]->b.graph;
  bool has_work = graph->output_count || graph->input_count > 1;
  return has_work && (!backward || passes[0] != passes[1]) ? passes[backward] : NULL;
}

static ged_flow_t flow_of(ged_message_t message) {
  return message.backward ? GED_FLOW_GRADIENT : GED_FLOW_ACTIVATION;
}

static const ged_values_t *contents(const loop_builder_t *l, int64_t chunk, ged_message_t message,
                                    bool sent) {
  static const ged_values_t none = {0};
  ged_flow_t flow = flow_of(message);
  if (chunk == GED_NO_CHUNK) return &none;
  return sent ? &ged_giver(&l->chunks[chunk], flow)->out.of[flow]
              : &ged_taker(&l->chunks[chunk], flow)->in.of[flow];
}

static const ged_scheduled_pass_t *scheduled(const loop_builder_t *l, int64_t tick, bool backward) {
  return backward ? &l->schedule.ticks[tick].backward : &l->schedule.ticks[tick].forward;
}

/* The chunk whose tensors a message has in a tick, if it has any. */
static int64_t chunk_of(const loop_builder_t *l, int64_t tick, ged_message_t message, bool sent) {
  int64_t chunk = scheduled(l, tick - message.age, message.backward)->chunk;
  return contents(l, chunk, message, sent)->size ? chunk : GED_NO_CHUNK;
}

static int64_t find_branch(const loop_builder_t *l, choice_t *choice, int64_t giver,
                           int64_t taker) {
  for (size_t i = 0; i < choice->givers.size; i++)
    if (choice->givers.data[i] == giver && choice->takers.data[i] == taker) return (int64_t)i;
  GED_PUSH(l->c->scratch, &choice->givers, giver);
  GED_PUSH(l->c->scratch, &choice->takers, taker);
  return (int64_t)choice->givers.size - 1;
}

static ged_value_t *with_number(ged_builder_t *b, ged_opcode_t op, ged_value_t *x, int64_t number) {
  return ged_emit_binary(b, op, x, ged_emit_const(b, &(ged_type_t){GED_I64}, &number));
}

/* The tick's entry of a column of the table. */
static ged_value_t *look_up(loop_builder_t *l, const int64_t *column) {
  ged_value_t *table = ged_emit_ints(&l->body, column, (size_t)l->schedule.tick_count);
  return ged_emit(&l->body, GED_OP_GATHER, (ged_value_t *[]){table, l->tick}, 2, &GED_INT(0));
}

static choice_t choose(loop_builder_t *l, const ged_action_t *action) {
  choice_t choice = {action};
  bool backward = action->kind == GED_RUN_BACKWARD;
  int64_t *branches = GED_NEW(l->c->scratch, int64_t, l->schedule.tick_count);
  int64_t *micro_batches = GED_NEW(l->c->scratch, int64_t, l->schedule.tick_count);
  find_branch(l, &choice, GED_NO_CHUNK, GED_NO_CHUNK);
  for (int64_t tick = 0; tick < l->schedule.tick_count; tick++) {
    const ged_scheduled_pass_t *pass = scheduled(l, tick, backward);
    micro_batches[tick] = pass->micro_batch;
    if (action->kind == GED_EXCHANGE)
      branches[tick] = find_branch(l, &choice, chunk_of(l, tick, action->sent, true),
                                   chunk_of(l, tick, action->received, false));
    else if (pass_of(l, pass->chunk, backward))
      branches[tick] = find_branch(l, &choice, pass->chunk, GED_NO_CHUNK);
  }
  if (choice.givers.size == 1) return choice;
  choice.index = look_up(l, branches);
  if (action->kind != GED_EXCHANGE)
    choice.micro_batch =
        ged_emit_binary(&l->body, GED_OP_ADD, look_up(l, micro_batches),
                        with_number(&l->body, GED_OP_MUL, l->repeats, l->schedule.group));
  return choice;
}

/* How many stages on the neighbour in the ring lies: the next, or else the one before. */
static int64_t distance_to(const loop_builder_t *l, bool next) {
  int64_t stages = l->c->assignment->stages;
  return (l->stage + (next ? 1 : stages - 1)) % stages - l->stage;
}

/* The neighbours list the same tensors in the same order. */
static void write_exchange(const loop_builder_t *l, ged_builder_t *b, const ged_action_t *action,
                           int64_t giver, int64_t taker) {
  const ged_values_t *sent = contents(l, giver, action->sent, true),
                     *received = contents(l, taker, action->received, false);
  for (size_t i = 0; i < sent->size || i < received->size; i++) {
    const ged_stash_t *stash =
        i < received->size ? l->chunks[taker].in[flow_of(action->received)][i] : NULL;
    ged_value_t *given =
        i < sent->size ? ged_emit_unstash(b, l->chunks[giver].out[flow_of(action->sent)][i], giver)
                       : NULL;
    if (given) given->name = name_of(sent->data[i]);
    ged_value_t *taken =
        ged_emit_exchange(b, distance_to(l, !action->sent.backward), given,
                          distance_to(l, action->received.backward), stash ? &stash->type : NULL);
    if (stash) ged_emit_stash(b, stash, taker, taken);
  }
}

static ged_value_t *unstash_input(ged_builder_t *b, const ged_stash_t *stash, int64_t chunk,
                                  const ged_value_t *input) {
  ged_value_t *value = ged_emit_unstash(b, stash, chunk);
  if (value) value->name = name_of(input);
  return value;
}

/* Where a chunk's sums and rows, and its values from before the loop, start among those of all. */
typedef struct {
  size_t total, outer;
} start_t;

static start_t start_of(const loop_builder_t *l, int64_t chunk, bool backward) {
  start_t start = {0};
  for (int64_t i = 0; i < chunk; i++) {
    const ged_stage_graph_t *pass = pass_of(l, i, backward);
    if (!pass) continue;
    start.total += pass->in.of[GED_FLOW_SUM].size + pass->in.of[GED_FLOW_ROWS].size;
    start.outer += pass->outer.size;
  }
  return start;
}

/* Calls a pass, in a Case of one branch that partitioning inlines. `inputs` are the totals of all
 * chunks, which it replaces by their next values, then the micro-batch and the outer values. */
static void write_call(const loop_builder_t *l, ged_builder_t *b, int64_t number, bool backward,
                       ged_value_t **inputs) {
  const ged_chunk_t *chunk = &l->chunks[number];
  const ged_stage_graph_t *pass = pass_of(l, number, backward);
  start_t start = start_of(l, number, backward);
  ged_value_t **total = inputs + start.total, **micro_batch = inputs + l->totals[backward].size;
  ged_graph_t *graph = pass->b.graph;
  ged_value_t **arguments = GED_NEW(l->c->scratch, ged_value_t *, graph->input_count);
  for (ged_flow_t flow = 0; flow < GED_FLOW_COUNT; flow++)
    for (size_t i = 0; i < pass->in.of[flow].size; i++) {
      const ged_value_t *input = pass->in.of[flow].data[i];
      arguments[ged_attr_int(input->producer, 0)] =
          flow < GED_FLOW_SUM      ? unstash_input(b, chunk->in[flow][i], number, input)
          : flow <= GED_FLOW_ROWS  ? *total++
          : flow == GED_FLOW_OUTER ? micro_batch[1 + start.outer + i]
                                   : *micro_batch;
    }
  ged_node_t *call =
      ged_emit_case(b, ged_emit_scalar(b, GED_I32, 0), arguments, graph->input_count, &graph, 1);
  if (!call) return;
  ged_value_t *result = call->outputs;
  total = inputs + start.total;
  for (ged_flow_t flow = 0; flow <= GED_FLOW_ROWS; flow++)
    for (size_t i = 0; i < pass->out.of[flow].size; i++, result++)
      if (flow < GED_FLOW_SUM)
        ged_emit_stash(b, chunk->out[flow][i], number, result);
      else
        *total++ = result;
}

static ged_graph_t *write_branch(const loop_builder_t *l, const choice_t *choice, size_t branch,
                                 const ged_values_t *arguments) {
  ged_builder_t b = ged_builder(ged_subgraph_create(l->outer->graph));
  ged_value_t **inputs = GED_NEW(l->c->scratch, ged_value_t *, arguments->size);
  bool backward = choice->action->kind == GED_RUN_BACKWARD;
  b.origin = l->outer->origin;
  for (size_t i = 0; i < arguments->size; i++)
    inputs[i] = ged_emit_input(&b, name_of(arguments->data[i]), &arguments->data[i]->type);
  if (choice->action->kind == GED_EXCHANGE) {
    write_exchange(l, &b, choice->action, choice->givers.data[branch], choice->takers.data[branch]);
  } else {
    if (branch) write_call(l, &b, choice->givers.data[branch], backward, inputs);
    for (size_t i = 0; i < l->totals[backward].size; i++) ged_emit_output(&b, b.origin, inputs[i]);
  }
  ged_stage_builder_check(l->c, &b);
  return b.graph;
}

/* A new input of the body. */
static ged_value_t *add_argument(loop_builder_t *l, const char *name, ged_value_t *argument) {
  GED_PUSH(l->c->scratch, &l->arguments, argument);
  return argument ? ged_emit_input(&l->body, name, &argument->type) : NULL;
}

static ged_values_t list_arguments(loop_builder_t *l, const choice_t *choice) {
  ged_values_t all = {0};
  if (choice->action->kind == GED_EXCHANGE) return all;
  bool backward = choice->action->kind == GED_RUN_BACKWARD;
  for (size_t i = 0; i < l->totals[backward].size; i++)
    GED_PUSH(l->c->scratch, &all, l->totals[backward].data[i]);
  GED_PUSH(l->c->scratch, &all, choice->micro_batch);
  for (int64_t chunk = 0; chunk < l->chunk_count; chunk++) {
    const ged_stage_graph_t *pass = pass_of(l, chunk, backward);
    for (size_t i = 0; pass && i < pass->outer.size; i++) {
      ged_value_t *input =
          add_argument(l, name_of(pass->in.of[GED_FLOW_OUTER].data[i]), pass->outer.data[i]);
      GED_PUSH(l->c->scratch, &all, input);
    }
  }
  return all;
}

/* Its results are the next values of its passes' totals. */
static void write_case(loop_builder_t *l, const choice_t *choice) {
  static const char *const names[] = {"forward", "backward", "exchange"};
  ged_builder_t *b = &l->body;
  if (!choice->index) return;
  ged_values_t arguments = list_arguments(l, choice);
  if (b->status) return;
  ged_graph_t **branches = GED_NEW(l->c->scratch, ged_graph_t *, choice->givers.size);
  for (size_t i = 0; i < choice->givers.size; i++)
    branches[i] = write_branch(l, choice, i, &arguments);
  if (l->c->status) return;
  b->origin = ged_intern(b->graph, names[choice->action->kind]);
  ged_node_t *node = ged_emit_case(b, choice->index, arguments.data, arguments.size, branches,
                                   choice->givers.size);
  for (uint32_t i = 0; node && i < node->output_count; i++)
    ged_emit_output(b, b->origin, &node->outputs[i]);
}

/* A sum goes on from what an earlier loop has left. */
static void carry_totals(loop_builder_t *l, const ged_stage_graph_t *pass, ged_values_t *inputs) {
  for (ged_flow_t flow = GED_FLOW_SUM; pass && flow <= GED_FLOW_ROWS; flow++)
    for (size_t i = 0; i < pass->in.of[flow].size; i++) {
      const ged_value_t *like = pass->in.of[flow].data[i];
      ged_value_t *exit = pass->exits.of[flow].data[i];
      ged_value_t *earlier = flow == GED_FLOW_SUM ? l->c->totals[exit->id] : NULL;
      ged_value_t *input =
          add_argument(l, name_of(like), earlier ? earlier : ged_emit_zeros(l->outer, &like->type));
      GED_PUSH(l->c->scratch, inputs, input);
      GED_PUSH(l->c->scratch, &l->exits, exit);
    }
}

/* The body's first results: whether the loop goes on, and its next place in the table. */
static void write_next_tick(loop_builder_t *l) {
  ged_builder_t *b = &l->body;
  const ged_stage_schedule_t *schedule = &l->schedule;
  int64_t *limits = GED_NEW(l->c->scratch, int64_t, schedule->tick_count);
  if (schedule->repeats) limits[schedule->period_end - 1] = schedule->repeats;
  ged_value_t *again =
      ged_emit_cast(b, ged_emit_binary(b, GED_OP_LESS, l->repeats, look_up(l, limits)), GED_I64);
  ged_value_t *next = ged_emit_binary(b, GED_OP_ADD, with_number(b, GED_OP_ADD, l->tick, 1),
                                      with_number(b, GED_OP_MUL, again, -schedule->period));
  ged_emit_output(b, b->origin, with_number(b, GED_OP_LESS, next, schedule->tick_count));
  ged_emit_output(b, "tick", next);
  ged_emit_output(b, "repeats", ged_emit_binary(b, GED_OP_ADD, l->repeats, again));
}

enum { COUNTERS = 2 };

/* All that the table gives is read first, so that one part computes it. */
static void write_body(loop_builder_t *l) {
  l->tick = add_argument(l, "tick", ged_emit_scalar(l->outer, GED_I64, 0));
  l->repeats = add_argument(l, "repeats", ged_emit_scalar(l->outer, GED_I64, 0));
  for (int backward = 0; backward < 2; backward++)
    for (int64_t chunk = 0; chunk < l->chunk_count; chunk++)
      carry_totals(l, pass_of(l, chunk, backward), &l->totals[backward]);
  ged_stage_builder_check(l->c, l->outer);
  if (l->c->status) return;
  write_next_tick(l);
  choice_t choices[GED_TICK_ACTIONS];
  for (size_t i = 0; i < GED_TICK_ACTIONS; i++) choices[i] = choose(l, &l->schedule.actions[i]);
  for (size_t i = 0; i < GED_TICK_ACTIONS; i++) write_case(l, &choices[i]);
}

void ged_write_loop(ged_stage_builder_t *c, int64_t stage, int64_t micro_batches) {
  const ged_stage_assignment_t *p = c->assignment;
  loop_builder_t l = {c, stage, p->chunks / p->stages};
  l.chunks = GED_NEW(c->scratch, ged_chunk_t, l.chunk_count);
  for (int64_t i = 0, chunk = stage; i < l.chunk_count; i++, chunk += p->stages)
    l.chunks[i] = (ged_chunk_t){{&c->passes[chunk], &c->passes[c->pass_count - 1 - chunk]}};
  l.schedule = ged_schedule_stage(stage, p->stages, l.chunk_count, micro_batches, c->scratch);
  ged_choose_stashes(l.chunks, l.chunk_count, &l.schedule, c->loop_count, c->scratch);
  l.outer = &c->stages[stage].b;
  l.body = ged_builder(ged_subgraph_create(l.outer->graph));
  l.body.origin = l.outer->origin = ged_intern(l.outer->graph, "pipeline");
  write_body(&l);
  ged_stage_builder_check(c, &l.body);
  if (c->status) return;
  ged_node_t *loop =
      ged_emit_while(l.outer, ged_emit_scalar(l.outer, GED_BOOL, 1), l.arguments.data,
                     l.arguments.size, COUNTERS + l.exits.size, l.body.graph);
  for (size_t i = 0; loop && i < l.exits.size; i++) {
    loop->outputs[COUNTERS + i].name = name_of(l.exits.data[i]);
    ged_add_to_total(c, l.outer, l.exits.data[i], &loop->outputs[COUNTERS + i]);
  }
  ged_stage_builder_check(c, l.outer);
}
