#include "runtime/host/openmp.h"

#include "core/os/machine.h"
#include "runtime/host/parallel.h"

/* A thread's place in OpenMP's team. A part of one of ged's own regions is in none, so that a
 * primitive runs there exactly as it does on a single thread. */
typedef struct {
  int number, team_size, max_threads;
} member_t;

static _Thread_local member_t member = {0, 1, 1};

void omp_set_num_threads(int threads) { member.max_threads = threads; }
int omp_get_max_threads(void) { return member.max_threads; }
int omp_get_num_threads(void) { return member.team_size; }
int omp_get_thread_num(void) { return member.number; }
int omp_in_parallel(void) { return member.team_size > 1; }

void GOMP_barrier(void) {
  if (omp_in_parallel()) ged_parallel_barrier();
}

typedef struct {
  void (*run)(void *data);
  void *data;
  int size, max_threads;
} team_t;

static void run_member(void *data, int part) {
  const team_t *team = data;
  member_t outer = member;
  member = (member_t){part, team->size, team->max_threads};
  team->run(team->data);
  member = outer;
}

/* A region within another has one thread, as is OpenMP's default. */
void GOMP_parallel(void (*run)(void *data), void *data, unsigned threads, unsigned flags) {
  (void)flags;
  int size = omp_in_parallel() ? 1 : threads ? (int)threads : member.max_threads;
  ged_parallel(size, run_member, &(team_t){run, data, size, size > 1 ? member.max_threads : 1});
}

/* oneDNN still loads libgomp, whose constructor binds the process to one CPU under OMP_PROC_BIND,
 * OMP_PLACES or GOMP_CPU_AFFINITY. These two run before and after it, and undo that. */
static ged_affinity_t affinity;

static void save_affinity(void) { sched_getaffinity(0, sizeof affinity, affinity); }

__attribute__((used, section(".preinit_array"))) static void (*const before_libraries)(void) =
    save_affinity;

__attribute__((constructor)) static void restore_affinity(void) {
  ged_affinity_t now;
  if (sched_getaffinity(0, sizeof now, now) == 0 && !CPU_EQUAL_S(sizeof now, now, affinity))
    sched_setaffinity(0, sizeof affinity, affinity);
}
