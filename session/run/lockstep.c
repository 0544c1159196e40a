#include "session/run/lockstep.h"

#include <inttypes.h>
#include <pthread.h>

#include "core/base/alloc.h"
#include "core/base/clock.h"

typedef struct {
  struct lockstep *all;
  ged_participant_t *participant;
  uint64_t begun; /* Its steps in this slice. */
} rank_t;

typedef struct lockstep {
  ged_job_t job;
  ged_group_t *group;
  ged_lockstep_done_fn *done;
  ged_status_t *statuses;
  ged_group_loop_t *loops;

  pthread_mutex_t lock; /* For these three. */
  uint64_t granted;     /* The steps that every rank must take. */
  uint64_t limit;       /* The most that there will be. */
  int64_t deadline_ns;
  rank_t ranks[];
} lockstep_t;

/* The first rank to come to a step decides for all. */
static bool may_step(void *data) {
  rank_t *rank = data;
  lockstep_t *all = rank->all;
  pthread_mutex_lock(&all->lock);
  if (rank->begun == all->granted) {
    if (ged_cancelled(&all->group->broken) || (all->granted && ged_now_ns() > all->deadline_ns))
      all->limit = all->granted;
    all->granted += all->granted < all->limit;
  }
  bool may = rank->begun < all->granted;
  pthread_mutex_unlock(&all->lock);
  rank->begun += may;
  return may;
}

/* The others may have been granted a step that this rank will not take. */
static void abort_others(void *data, ged_status_t status) {
  const rank_t *rank = data;
  ged_communicator_abort(rank->all->group->communicator,
                         ged_error(GED_ABORTED, "rank %" PRIu32 " has failed: %s",
                                   rank->participant->member->rank, ged_status_message(status)));
}

/* Takes over a rank's status, and says whether that is GED_OK. */
static bool note_status(lockstep_t *all, uint32_t rank, ged_status_t status) {
  all->statuses[rank] = status;
  if (status) abort_others(&all->ranks[rank], status);
  return !status;
}

static bool begin_slices(lockstep_t *all) {
  bool ok = true;
  for (uint32_t i = 0; i < all->group->size; i++) {
    ged_participant_t *participant = all->ranks[i].participant;
    ged_steps_set_slice_policy(participant->steps,
                               (ged_slice_policy_t){may_step, &all->ranks[i], abort_others});
    ok &= note_status(all, i, participant->begin_slice(participant->context));
  }
  for (uint32_t i = 0; i < all->group->size && !ok; i++)
    if (!all->statuses[i]) all->statuses[i] = ged_communicator_check(all->group->communicator);
  return ok;
}

/* Runs steps up to the next end of any rank's repeat. False if the slice is over. */
static bool run_round(lockstep_t *all) {
  uint32_t size = all->group->size;
  uint64_t iterations = UINT64_MAX;
  for (uint32_t i = 0; i < size; i++) {
    const ged_loop_t *loop = ged_steps_loop(all->ranks[i].participant->steps);
    if (!loop) return false;
    if (loop->iterations < iterations) iterations = loop->iterations;
  }
  for (uint32_t i = 0; i < size; i++) {
    ged_loop_t *loop = ged_steps_loop(all->ranks[i].participant->steps);
    loop->iterations = iterations;
    all->loops[i] = (ged_group_loop_t){all->ranks[i].participant->model, loop};
  }
  int64_t start_ns = ged_now_ns();
  ged_models_loop(all->group->communicator, all->loops, size);
  int64_t ns = ged_now_ns() - start_ns;
  bool ok = true;
  for (uint32_t i = 0; i < size; i++)
    ok &= note_status(all, i,
                      ged_steps_count(all->ranks[i].participant->steps, all->loops[i].status,
                                      all->loops[i].steps, ns));
  return ok;
}

/* The models have contexts of their own, since each rank needs one. */
static bool run_all(void *data, ged_context_t *context) {
  (void)context;
  lockstep_t *all = data;
  all->deadline_ns = ged_now_ns() + GED_SLICE_NS;
  if (!begin_slices(all)) return false;
  while (run_round(all)) continue;
  for (uint32_t i = 0; i < all->group->size; i++) {
    const ged_participant_t *participant = all->ranks[i].participant;
    if (!all->statuses[i]) note_status(all, i, participant->end_slice(participant->context));
  }
  return false;
}

static void finish(void *data) {
  lockstep_t *all = data;
  all->done(all->group, all->statuses, all->granted > 0);
  pthread_mutex_destroy(&all->lock);
  free(all->statuses);
  free(all->loops);
  free(all);
}

/* How many steps it can take without waiting for its client. */
static uint64_t runnable_steps(const ged_participant_t *participant) {
  uint64_t left = ged_steps_left(participant->steps);
  uint64_t fed = participant->loop_io ? ged_loop_io_runnable_steps(participant->loop_io) : left;
  return fed < left ? fed : left;
}

void ged_lockstep_submit(ged_group_t *group, ged_lockstep_done_fn *done) {
  lockstep_t *all = ged_allocated(calloc(1, sizeof *all + group->size * sizeof(rank_t)));
  *all = (lockstep_t){{run_all, {finish, all}, .is_run = true, .job_queue = &group->job_queue},
                      group,
                      done,
                      ged_allocated(calloc(group->size, sizeof(ged_status_t))),
                      ged_allocated(calloc(group->size, sizeof(ged_group_loop_t))),
                      PTHREAD_MUTEX_INITIALIZER,
                      .limit = UINT64_MAX};
  for (uint32_t i = 0; i < group->size; i++) {
    all->ranks[i] = (rank_t){all, group->members[i].participant};
    uint64_t steps = runnable_steps(group->members[i].participant);
    if (steps < all->limit) all->limit = steps;
  }
  group->service->dispatcher->submit(group->service->dispatcher, &all->job);
}
