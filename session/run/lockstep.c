#include "session/run/lockstep.h"

#include <inttypes.h>
#include <pthread.h>

#include "core/base/alloc.h"
#include "core/base/clock.h"

typedef struct {
  struct lockstep *all;
  ged_participant_t *participant;
  pthread_t thread;
  uint64_t begun; /* Its steps in this slice. */
} rank_t;

typedef struct lockstep {
  ged_job_t job;
  ged_group_t *group;
  ged_lockstep_done_fn *done;
  ged_status_t *statuses;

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

static void fail_rank(rank_t *rank, ged_status_t status) {
  uint32_t number = rank->participant->member->rank;
  rank->all->statuses[number] = status;
  ged_communicator_abort(rank->all->group->communicator,
                         ged_error(GED_ABORTED, "rank %" PRIu32 " has failed: %s", number,
                                   ged_status_message(status)));
}

static void run_rank(rank_t *rank, ged_context_t *context) {
  ged_participant_t *participant = rank->participant;
  ged_steps_pace(participant->steps, (ged_pace_t){may_step, rank});
  ged_model_join(participant->model, rank->all->group->communicator, participant->member->rank);
  ged_status_t status = participant->work(participant->context, context);
  ged_model_join(participant->model, NULL, 0);
  if (status)
    fail_rank(rank, status);
  else
    ged_communicator_retire(rank->all->group->communicator, participant->member->rank);
}

static void *rank_main(void *data) {
  rank_t *rank = data;
  ged_context_t *context;
  ged_status_t status = ged_context_create(rank->all->group->service->device, &context);
  if (status) {
    fail_rank(rank, status);
    return NULL;
  }
  run_rank(rank, context);
  ged_context_destroy(context);
  return NULL;
}

/* The worker is rank 0's thread. The others' only issue work and wait for the device. */
static bool run_all(void *data, ged_context_t *context) {
  lockstep_t *all = data;
  all->deadline_ns = ged_now_ns() + GED_SLICE_NS;
  rank_t *rank = all->ranks + 1, *end = all->ranks + all->group->size;
  for (; rank < end; rank++) {
    int error = pthread_create(&rank->thread, NULL, rank_main, rank);
    if (!error) continue;
    fail_rank(rank,
              ged_error(GED_RESOURCE_EXHAUSTED, "cannot start a thread: %s", strerror(error)));
    break;
  }
  run_rank(all->ranks, context);
  while (--rank > all->ranks) pthread_join(rank->thread, NULL);
  return false;
}

static void finish(void *data) {
  lockstep_t *all = data;
  all->done(all->group, all->statuses, all->granted > 0);
  pthread_mutex_destroy(&all->lock);
  free(all->statuses);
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
                      PTHREAD_MUTEX_INITIALIZER,
                      .limit = UINT64_MAX};
  for (uint32_t i = 0; i < group->size; i++) {
    all->ranks[i] = (rank_t){all, group->members[i].participant};
    uint64_t steps = runnable_steps(group->members[i].participant);
    if (steps < all->limit) all->limit = steps;
  }
  group->service->dispatcher->submit(group->service->dispatcher, &all->job);
}
