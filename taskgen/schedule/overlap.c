/* Reorders a program's jobs so that its collectives, on a stream of their own, run beside compute.
 *
 * It keeps the order that saves memory (order.c) as far as it can, and that of the collectives
 * always, since ranks must agree on it. Going by the cost model's times, it makes two kinds of
 * move:
 *
 * - A collective is *pulled* forward, with the jobs that it needs, past enough products to hide it.
 *   So a weight is gathered ahead of its use, and an activation's gradient is summed beside the
 *   product that gives a weight's.
 * - A light job that needs a collective, such as an update, is *deferred* until that has finished.
 *
 * Memory stays bounded. The collectives in flight, and those pulled forward, each hold the bytes of
 * about two large ones, and a product is passed by the products of only one collective. Edges
 * between the two streams keep a device to that, whatever the real times are. */
#include <math.h>

#include "taskgen/schedule/schedule.h"

/* The least share of a program's time that overlap must save, to be worth its memory and events. */
#define LEAST_GAIN 0.01

/* The bound on bytes, in collectives of the mean size that a byte travels in. Two fit even where
 * small ones lower that mean. */
#define BUDGET 2.5

typedef GED_VEC(ged_kernel_job_t *) jobs_t;

/* Times "in products" count only the products' seconds, since light jobs hide little. */
typedef struct {
  ged_kernel_job_t *job;
  double bytes;
  double latest_start;    /* In products: if it starts later, a product waits. */
  jobs_t feeders;         /* The jobs that it needs, and that no earlier collective does. */
  double feeder_products; /* The seconds of the products among those that are not yet listed. */
  jobs_t deferred;        /* Until it has finished. */
  double end;
} collective_t;

typedef struct {
  uint32_t needs; /* How many collectives must have finished, for their results. */
  uint32_t feeds; /* The first collective that needs it, or their count. */
  bool listed;
  ged_kernel_job_t *follows; /* The edge to the other stream that it is to get. */
} state_t;

typedef struct {
  ged_arena_t *scratch;
  ged_engine_t engine; /* Of the compute stream. */
  double event_seconds, budget_bytes;
  state_t *states; /* By position in the given order. */
  GED_VEC(collective_t) collectives;
  jobs_t listed;
  /* How many collectives have been listed, been waited for, and been passed in the given order. */
  uint32_t issued, finished, passed;
  double flying_bytes, pulled_bytes;
  double now, link_free, products;
  ged_kernel_job_t *last_computed,
      *awaited; /* The next job on the compute stream waits for that. */
} overlapper_t;

static bool is_collective(const ged_kernel_job_t *job) {
  return job->engine == GED_ENGINE_COLLECTIVE;
}

static double product_seconds(const ged_kernel_job_t *job) {
  return ged_ops[ged_node_leader(job->node)->op].flops ? job->seconds : 0;
}

static bool reads_result(const ged_kernel_job_t *job, const ged_kernel_job_t *writer) {
  for (size_t i = 0; i < job->reads.size; i++)
    if (job->reads.data[i]->writer == writer) return true;
  return false;
}

static double operand_bytes(const ged_node_t *node) {
  return (double)ged_type_bytes(&ged_input(node, 0)->type) +
         (double)ged_type_bytes(&node->outputs->type);
}

/* Lists the collectives, and finds when the first product or collective needs each one. */
static void find_needs(overlapper_t *o, const ged_schedule_t *program) {
  double products = 0, bytes = 0, squares = 0;
  for (size_t i = 0; i < program->jobs.size; i++) {
    ged_kernel_job_t *job = program->jobs.data[i];
    uint32_t *needs = &o->states[i].needs;
    for (size_t j = 0; j < job->after.size; j++) {
      const ged_kernel_job_t *before = job->after.data[j];
      const state_t *state = &o->states[before->position];
      if (is_collective(before) && is_collective(job) && !reads_result(job, before)) continue;
      *needs = (uint32_t)ged_max(*needs, is_collective(before) ? state->feeds + 1 : state->needs);
    }
    if (*needs && (is_collective(job) || product_seconds(job))) {
      double *deadline = &o->collectives.data[*needs - 1].latest_start;
      *deadline = fmin(*deadline, products);
    }
    products += product_seconds(job);
    if (!is_collective(job)) continue;
    o->states[i].feeds = (uint32_t)o->collectives.size;
    GED_PUSH(o->scratch, &o->collectives, (collective_t){job, operand_bytes(job->node), INFINITY});
    bytes += operand_bytes(job->node);
    squares += operand_bytes(job->node) * operand_bytes(job->node);
  }
  o->budget_bytes = BUDGET * squares / fmax(1, bytes);
  for (size_t i = o->collectives.size; i-- > 0;) {
    collective_t *c = &o->collectives.data[i];
    products = c->latest_start = fmin(c->latest_start, products) - c->job->seconds;
  }
}

static void find_feeders(overlapper_t *o, const ged_schedule_t *program) {
  ged_kernel_job_t *const *jobs = program->jobs.data;
  for (size_t i = 0; i < program->jobs.size; i++)
    if (!is_collective(jobs[i])) o->states[i].feeds = (uint32_t)o->collectives.size;
  for (size_t i = program->jobs.size; i-- > 0;)
    for (size_t j = 0; j < jobs[i]->after.size; j++) {
      uint32_t *feeds = &o->states[jobs[i]->after.data[j]->position].feeds;
      *feeds = (uint32_t)ged_min(*feeds, o->states[i].feeds);
    }
  for (size_t i = 0; i < program->jobs.size; i++) {
    if (is_collective(jobs[i]) || o->states[i].feeds == o->collectives.size) continue;
    collective_t *c = &o->collectives.data[o->states[i].feeds];
    GED_PUSH(o->scratch, &c->feeders, jobs[i]);
    c->feeder_products += product_seconds(jobs[i]);
  }
}

static void list_compute(overlapper_t *o, ged_kernel_job_t *job) {
  state_t *state = &o->states[job->position];
  if (state->listed) return;
  state->listed = true;
  o->listed.data[o->listed.size++] = job;
  o->now += job->seconds;
  o->products += product_seconds(job);
  if (state->feeds < o->collectives.size)
    o->collectives.data[state->feeds].feeder_products -= product_seconds(job);
  if (job->engine != o->engine) return;
  state->follows = o->awaited;
  o->awaited = NULL;
  o->last_computed = job;
}

/* Has the compute stream wait until that many collectives have finished. */
static void wait_for(overlapper_t *o, uint32_t count) {
  while (o->finished < count) {
    collective_t *c = &o->collectives.data[o->finished++];
    o->now = fmax(o->now, c->end + o->event_seconds);
    o->flying_bytes -= c->bytes;
    o->awaited = c->job;
    for (size_t i = 0; i < c->deferred.size; i++) list_compute(o, c->deferred.data[i]);
  }
}

/* Lists the next collective, after its feeders. */
static void issue(overlapper_t *o) {
  collective_t *c = &o->collectives.data[o->issued];
  state_t *state = &o->states[c->job->position];
  wait_for(o, state->needs);
  while (o->issued - o->finished > 1 && o->flying_bytes + c->bytes > o->budget_bytes)
    wait_for(o, o->finished + 1);
  for (size_t i = 0; i < c->feeders.size; i++) list_compute(o, c->feeders.data[i]);
  state->listed = true;
  state->follows = o->last_computed;
  o->listed.data[o->listed.size++] = c->job;
  c->end = o->link_free = fmax(o->link_free, o->now + o->event_seconds) + c->job->seconds;
  o->flying_bytes += c->bytes;
  o->pulled_bytes += c->bytes;
  o->issued++;
}

/* Whether the next collective should start before a product, and may. It is worth a short wait for
 * an earlier one that it needs. */
static bool should_pull(const overlapper_t *o, const ged_kernel_job_t *product) {
  if (o->issued == o->collectives.size || o->states[product->position].feeds == o->issued)
    return false;
  const collective_t *c = &o->collectives.data[o->issued];
  uint32_t needs = o->states[c->job->position].needs;
  double stall = needs > o->finished ? o->collectives.data[needs - 1].end - o->now : 0;
  if (stall > fmin(product->seconds, c->job->seconds) / 2) return false;
  bool needs_products = c->feeder_products > o->event_seconds;
  if (o->issued > o->passed && (needs_products || o->pulled_bytes + c->bytes > o->budget_bytes))
    return false;
  return o->products + product->seconds + c->feeder_products > c->latest_start;
}

static void visit(overlapper_t *o, ged_kernel_job_t *job) {
  const state_t *state = &o->states[job->position];
  if (is_collective(job)) {
    if (!state->listed) issue(o);
    o->pulled_bytes -= o->collectives.data[o->passed++].bytes;
    return;
  }
  if (state->listed) return;
  if (!product_seconds(job) && state->needs > o->finished) {
    GED_PUSH(o->scratch, &o->collectives.data[state->needs - 1].deferred, job);
    return;
  }
  while (product_seconds(job) && !state->listed && should_pull(o, job)) issue(o);
  wait_for(o, state->needs);
  list_compute(o, job);
  /* A wait that nothing forces comes late enough for a link half as fast as the model's. */
  while (product_seconds(job) && o->finished < o->issued) {
    const collective_t *c = &o->collectives.data[o->finished];
    if (c->end + c->job->seconds > o->now) break;
    wait_for(o, o->finished + 1);
  }
}

/* The host's collectives take the cores that its kernels would, and swap has no memory to spare. */
static bool may_overlap(const ged_options_t *options, const ged_schedule_t *program) {
  if (program->pooled || program->role == GED__V1__ROLE__ROLE_LOAD || options->max_streams < 2)
    return false;
  return options->deploy.hcom_parallel ||
         (options->target->accelerator && !options->deploy.swap && !options->overlaps_less);
}

ged_status_t ged_build_overlap(ged_plan_builder_t *build, ged_schedule_t *program,
                               ged_arena_t *scratch) {
  const ged_options_t *options = build->options;
  if (!may_overlap(options, program)) return GED_OK;
  size_t count = program->jobs.size;
  overlapper_t o = {scratch, options->target->vector_engine, ged_event_seconds(&build->costs),
                    .states = GED_NEW(scratch, state_t, count),
                    .listed.data = GED_NEW(scratch, ged_kernel_job_t *, count)};
  find_needs(&o, program);
  if (!o.collectives.size) return GED_OK;
  find_feeders(&o, program);
  double serial_seconds = 0;
  for (size_t i = 0; i < count; i++) {
    serial_seconds += program->jobs.data[i]->seconds;
    visit(&o, program->jobs.data[i]);
  }
  wait_for(&o, o.issued);
  program->overlaps = options->deploy.hcom_parallel || o.now < (1 - LEAST_GAIN) * serial_seconds;
  if (!program->overlaps) return GED_OK;
  for (uint32_t i = 0; i < count; i++) {
    ged_kernel_job_t *job = program->jobs.data[i] = o.listed.data[i];
    ged_kernel_job_t *follows = o.states[job->position].follows;
    if (follows) GED_PUSH(&build->graph->arena, &job->after, follows);
    job->position = i;
  }
  return GED_OK;
}
