#include "session/run/run.h"

#include "core/base/alloc.h"
#include "core/plan/group.h"
#include "session/run/barrier.h"
#include "session/state/durable/checkpoint.h"

typedef enum {
  PAUSED,  /* Until the client does something. */
  BARRIER, /* Until its group's other members are ready. */
  WAITING, /* For its locks, or until the other members have theirs. */
  WORKING,
  ENDED,
} state_t;

/* How long a step past its commit point may hold up a daemon that stops. */
enum { GRACE_MS = 20 * 1000 };

/* How far a request for on_step has come. */
enum { UNWATCHED, WATCHED, POSTED };

struct ged_run {
  ged_held_graph_t *graph;
  ged_steps_t *steps;
  ged_loop_io_t *loop_io;
  ged_run_owner_t owner; /* Zeroed once the run is closed. */
  state_t state;
  ged_graph_user_t graph_user;
  ged_lock_request_t model_lock, variables_lock;
  ged_participant_t participant;
  ged_cancel_t cancel;
  atomic_int watch;
  ged_event_t stepped;
  ged_job_t job;
  ged_alarm_t *grace; /* Since its graph was removed. */
  bool assigns;
  uint64_t version; /* 0 until its claim has been checked. */
  /* The worker's while it works. */
  uint32_t rank; /* On whose device it loads the model, if it does. */
  ged_region_t **variables;
  ged_model_t *model;
  bool stepping; /* The slice has come as far as its steps. */
  bool finished;
  ged_status_t status;
};

static void destroy_steps(void *steps) { ged_steps_destroy(steps); }
static void destroy_loop_io(void *loop_io) { ged_loop_io_destroy(loop_io); }

void ged_dispose_steps(ged_dispatcher_t *dispatcher, ged_steps_t *steps, ged_loop_io_t *loop_io) {
  if (steps) ged_dispose(dispatcher, destroy_steps, steps);
  if (loop_io) ged_dispose(dispatcher, destroy_loop_io, loop_io);
}

static void dispose(ged_run_t *run) {
  ged_dispose_steps(run->graph->service->dispatcher, run->steps, run->loop_io);
  ged_held_graph_release(run->graph);
  free(run->variables);
  free(run);
}

static void release_locks(ged_run_t *run) {
  ged_rw_lock_release(&run->variables_lock);
  ged_rw_lock_release(&run->model_lock);
}

/* Tells a run's owner that it has ended, or frees it if it has none. */
static void end(ged_run_t *run, ged_status_t status) {
  Ged__V1__Stats *stats = &run->graph->service->stats;
  LIST_REMOVE(&run->graph_user, link);
  run->state = ENDED;
  if (run->grace) run->graph->service->dispatcher->clear_alarm(run->grace);
  release_locks(run);
  ged_participant_leave(&run->participant, status);
  stats->runs_active--;
  bool stopped = ged_cancelled(&run->cancel) || run->graph->removed;
  stats->runs_cancelled += status && stopped;
  stats->runs_failed += status && !stopped;
  if (run->owner.on_done) {
    run->owner.on_done(run->owner.context, status);
    return;
  }
  ged_status_free(status);
  dispose(run);
}

static bool before_step(void *data, const void **feeds, ged_type_t *types) {
  ged_run_t *run = data;
  /* A step that a group has begun cannot be declined. */
  if (!run->participant.member && !ged_loop_io_runnable_steps(run->loop_io)) return false;
  ged_loop_io_begin_step(run->loop_io, feeds, types);
  return true;
}

static ged_status_t after_step(void *data, const ged_model_t *model,
                               const Ged__V1__StepProfile *profile) {
  ged_run_t *run = data;
  ged_dispatcher_t *dispatcher = run->graph->service->dispatcher;
  GED_TRY(ged_loop_io_end_step(run->loop_io, model, profile));
  if (atomic_compare_exchange_strong(&run->watch, &(int){WATCHED}, POSTED))
    dispatcher->post(dispatcher, &run->stepped);
  return GED_OK;
}

static ged_status_t before_commit(void *data, size_t output_bytes) {
  const ged_run_t *run = data;
  return ged_loop_io_reserve_result(run->loop_io, output_bytes);
}

static void step_arrived(void *data) {
  ged_run_t *run = data;
  run->watch = UNWATCHED;
  if (run->owner.on_step) run->owner.on_step(run->owner.context);
}

void ged_run_watch(ged_run_t *run) {
  atomic_compare_exchange_strong(&run->watch, &(int){UNWATCHED}, WATCHED);
}

static ged_status_t load_model(ged_run_t *run, ged_context_t *context, const ged_cancel_t *cancel) {
  ged_device_t *device;
  GED_TRY(ged_device_of_rank(run->graph->service->device, run->rank, &device));
  return ged_loading_finish(run->graph, ged_context_on(context, device), cancel, &run->model);
}

static ged_status_t prepare_variables(ged_run_t *run) {
  if (!run->stepping)
    GED_TRY(ged_variables_prepare(run->graph->variables, run->graph->plan, run->variables));
  run->stepping = true;
  return GED_OK;
}

static ged_status_t end_slice(void *data) {
  ged_run_t *run = data;
  run->finished = ged_steps_finished(run->steps) ||
                  (run->loop_io && ged_loop_io_state(run->loop_io) == GED_LOOP_IO_OVER);
  return run->finished ? ged_steps_render_trace(run->steps) : GED_OK;
}

static ged_status_t run_slice(ged_run_t *run, ged_context_t *context, const ged_cancel_t *cancel) {
  if (!run->model) GED_TRY(load_model(run, context, cancel));
  GED_TRY(prepare_variables(run));
  ged_step_hooks_t hooks = {before_step, after_step, before_commit, run};
  GED_TRY(ged_steps_next(run->steps, run->model, context, run->variables,
                         run->loop_io ? &hooks : NULL, cancel));
  return ged_steps_interrupted(run->steps) ? GED_OK : end_slice(run);
}

/* Within a step a run gives up only its worker, and keeps its locks. */
static bool run_work(void *data, ged_context_t *context) {
  ged_run_t *run = data;
  run->status = run_slice(run, context, &run->cancel);
  return !run->status && ged_steps_interrupted(run->steps);
}

/* Whatever cancels a member's run breaks its group, which cancels the step on every rank. */
static ged_status_t begin_slice_in_group(void *data) {
  ged_run_t *run = data;
  GED_TRY(prepare_variables(run));
  ged_step_hooks_t hooks = {before_step, after_step, before_commit, run};
  return ged_steps_begin_slice(run->steps, run->model, run->variables, run->loop_io ? &hooks : NULL,
                               &run->participant.member->group->broken);
}

/* Where the variables are and, for a run that loads the model, the weights. */
static ged_status_t find_operands(ged_run_t *run) {
  ged_held_graph_t *graph = run->graph;
  GED_TRY(ged_held_graph_check(graph));
  if (!run->version)
    GED_TRY(ged_version_check_run(graph->variables, run->owner.claim, graph->plan));
  GED_TRY(ged_version_check(graph->variables, (ged_version_claim_t){.since = run->version}));
  run->version = graph->variables->version;
  GED_TRY(ged_variables_bind(graph->variables, graph->plan, run->variables));
  run->model = graph->model;
  run->rank = graph->session && graph->session->member ? graph->session->member->rank : 0;
  return run->model ? GED_OK : ged_loading_begin(graph);
}

static void submit_slice(void *context) {
  ged_run_t *run = context;
  ged_status_t status = find_operands(run);
  if (status) {
    end(run, status);
    return;
  }
  if (run->participant.state == GED_PARTICIPANT_CALLED) {
    ged_participant_arrive(&run->participant, run->model);
    return;
  }
  run->state = WORKING;
  run->graph->service->dispatcher->submit(run->graph->service->dispatcher, &run->job);
}

static void await_variables(void *context) {
  ged_run_t *run = context;
  run->variables_lock.shared = !run->assigns;
  if (ged_plan_message(run->graph->plan)->n_variables)
    ged_rw_lock_acquire(&run->graph->variables->rw_lock, &run->variables_lock);
  else
    submit_slice(run);
}

static void acquire_locks(void *context) {
  ged_run_t *run = context;
  ged_held_graph_t *graph = ged_held_graph_retain(run->graph);
  run->state = WAITING;
  ged_rw_lock_acquire(&graph->rw_lock, &run->model_lock);
  ged_held_graph_release(graph);
}

static void await_group(ged_run_t *run) {
  ged_status_t broken = ged_participant_check(&run->participant);
  if (broken) {
    end(run, broken);
  } else if (run->state == PAUSED) {
    run->state = BARRIER;
    ged_participant_ready(&run->participant);
  }
}

/* A loop that is over takes a last slice alone, which has no step. */
void ged_run_resume(ged_run_t *run) {
  if (run->state != PAUSED && run->state != BARRIER) return;
  ged_loop_io_state_t state = run->loop_io ? ged_loop_io_state(run->loop_io) : GED_LOOP_IO_READY;
  if (state == GED_LOOP_IO_WAITING) return;
  if (run->participant.member && state == GED_LOOP_IO_READY) {
    await_group(run);
    return;
  }
  if (run->state == BARRIER) ged_participant_withdraw(&run->participant);
  acquire_locks(run);
}

static bool is_working(const ged_run_t *run) {
  return run->state == WORKING || run->participant.state == GED_PARTICIPANT_WORKING;
}

static void group_changed(void *context) {
  ged_run_t *run = context;
  bool called = run->participant.state == GED_PARTICIPANT_CALLED ||
                run->participant.state == GED_PARTICIPANT_ARRIVED;
  if (called)
    await_group(run);
  else
    ged_run_resume(run);
}

static void note_steps(ged_run_t *run) {
  ged_variables_t *variables = run->graph->variables;
  bool has_assigned = run->stepping && run->assigns;
  if (has_assigned && (run->participant.is_torn || ged_model_take_torn(run->model)))
    ged_variables_discard_steps(variables, run->graph->plan, run->variables);
  else if (has_assigned)
    ged_variables_note_steps(variables, run->graph->plan, run->variables);
  run->stepping = false;
  run->version = variables->version;
}

uint64_t ged_run_version(const ged_run_t *run) { return run->version; }

static void slice_done(void *data) {
  ged_run_t *run = data;
  ged_held_graph_t *graph = run->graph;
  note_steps(run);
  if (run->model) graph->model = run->model;
  ged_loading_recount(graph);
  if (run->model) graph->service->stats.shapes_resolved += ged_model_take_specialized(run->model);
  if (!run->status && !run->finished) run->status = ged_cancel_check(&run->cancel);
  if (run->status && graph->removed) {
    ged_status_free(run->status);
    run->status = ged_held_graph_check(graph);
  }
  if (run->status || run->finished) {
    end(run, run->status);
    return;
  }
  release_locks(run);
  run->state = PAUSED;
  ged_run_resume(run);
}

static void met(void *context, ged_status_t status) {
  ged_run_t *run = context;
  run->status = status;
  slice_done(run);
}

static ged_status_t take_participant(ged_run_t *run) {
  ged_group_member_t *member = run->graph->session ? run->graph->session->member : NULL;
  if (!ged_plan_needs_group(run->graph->plan)) return GED_OK;
  if (!member) return ged_plan_check_group(run->graph->plan, NULL, 0, 0);
  if (!member->group->failure) /* Which the run reports instead. */
    GED_TRY(ged_plan_check_group(run->graph->plan, member->group->name, member->group->size,
                                 member->rank));
  run->participant = (ged_participant_t){run->graph->plan, run->steps,    run->loop_io,
                                         group_changed,    acquire_locks, begin_slice_in_group,
                                         end_slice,        met,           run};
  return ged_participant_take(&run->participant, member);
}

static bool only_reads(const Ged__V1__Plan *plan) {
  for (size_t i = 0; i < plan->n_variables; i++)
    if (plan->variables[i]->assigned) return false;
  return true;
}

static void cancel_run(ged_run_t *run) {
  ged_cancel(&run->cancel);
  ged_participant_cancel(&run->participant);
}

static void grace_over(void *data);

static void grant_grace(ged_run_t *run) {
  ged_dispatcher_t *dispatcher = run->graph->service->dispatcher;
  run->grace = dispatcher->set_alarm(dispatcher, GRACE_MS, grace_over, run);
}

static void grace_over(void *data) {
  ged_run_t *run = data;
  run->grace = NULL;
  if (run->graph->variables->closed)
    ged_steps_abandon(run->steps);
  else
    grant_grace(run);
}

/* A run that is working stops at once, or after a step that has committed, and one that waits for a
 * lock ends when it gets it. Ending one that is paused ends no other, since it holds no lock. */
static void graph_removed(void *context) {
  ged_run_t *run = context;
  cancel_run(run);
  if (is_working(run))
    grant_grace(run);
  else if (run->state == PAUSED || run->state == BARRIER)
    end(run, ged_held_graph_check(run->graph));
}

/* The step may now stop half-way, unless the other members of a group still need it whole. */
static void variables_discarded(void *context) {
  ged_run_t *run = context;
  if (!run->participant.member) ged_steps_abandon(run->steps);
}

/* The first slice does not wait for a batch, so that the model loads while the client gets one. */
void ged_run_start(ged_held_graph_t *graph, ged_steps_t *steps, ged_loop_io_t *loop_io,
                   const ged_run_owner_t *owner, ged_run_t **out) {
  const Ged__V1__Plan *plan = ged_plan_message(graph->plan);
  ged_run_t *run = *out = GED_CALLOC(ged_run_t);
  *run = (ged_run_t){
      ged_held_graph_retain(graph),
      steps,
      loop_io,
      *owner,
      .graph_user = {graph_removed, variables_discarded, run},
      .model_lock = {await_variables, run},
      .variables_lock = {submit_slice, run},
      .assigns = !only_reads(plan),
      .stepped = {step_arrived, run},
      .job = {run_work, {slice_done, run}, .is_run = true, .job_queue = &graph->quota->job_queue},
      .variables = ged_allocated(calloc(plan->n_variables + 1, sizeof(ged_region_t *))),
  };
  graph->service->stats.runs++;
  graph->service->stats.runs_active++;
  LIST_INSERT_HEAD(&graph->runs, &run->graph_user, link);
  ged_status_t status = take_participant(run);
  if (status)
    end(run, status);
  else
    acquire_locks(run);
}

void ged_run_close(ged_run_t *run) {
  run->owner = (ged_run_owner_t){0};
  cancel_run(run);
  if (run->state == ENDED)
    dispose(run);
  else if (!is_working(run))
    end(run, ged_cancel_check(&run->cancel));
}
