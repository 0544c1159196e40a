#include "runtime/host/openmp.h"

#include "core/machine.h"
#include "runtime/host/parallel.h"

static _Thread_local int max_threads = 1;

void omp_set_num_threads(int threads) { max_threads = threads; }
int omp_get_max_threads(void) { return max_threads; }
int omp_get_num_threads(void) { return ged_parallel_parts(); }
int omp_get_thread_num(void) { return ged_parallel_part(); }
int omp_in_parallel(void) { return ged_parallel_parts() > 1; }
void GOMP_barrier(void) { ged_parallel_barrier(); }

typedef struct {
  void (*run)(void *data);
  void *data;
  int max_threads; /* A team inherits it. */
} body_t;

static void run_body(void *data, int part) {
  (void)part;
  const body_t *body = data;
  int own = max_threads;
  max_threads = body->max_threads;
  body->run(body->data);
  max_threads = own;
}

/* A region within another has one thread, as is OpenMP's default. */
void GOMP_parallel(void (*run)(void *data), void *data, unsigned threads, unsigned flags) {
  (void)flags;
  int parts = omp_in_parallel() ? 1 : threads ? (int)threads : max_threads;
  ged_parallel(parts, run_body, &(body_t){run, data, max_threads});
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
