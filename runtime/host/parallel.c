#include "runtime/host/parallel.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/alloc.h"
#include "core/base/clock.h"
#include "core/os/machine.h"
#include "core/os/threads.h"
#include "runtime/host/preempt.h"
#include "runtime/host/subnormals.h"

/* A wait spins at first, because waking a thread takes longer than many kernels do. Then it offers
 * its core to any other thread, which costs nothing if there is none, and at last it sleeps. */
typedef struct {
  int64_t yield_after_ns, sleep_after_ns;
} patience_t;

/* A helper that loses its core between two regions holds nobody up. */
static const patience_t for_an_offer = {50000, 2000000};

/* A wait for other parts holds up the step, and a thread that has slept gets a core sooner than one
 * that yielded. */
static const patience_t for_other_parts = {300000, 300000};

/* A thread that has been off its core for PREEMPTED_NS within a wait takes it to be crowded for
 * CROWDED_NS. There, spinning would use up the thread's share, which it needs for its parts. */
enum { PREEMPTED_NS = 1000 * 1000, CROWDED_NS = 200 * 1000 * 1000 };
static const patience_t when_crowded = {20000, 20000};

enum { LINE_PAIR = 128 }; /* Processors fetch cache lines in twos. */

/* A word that threads wait on has this bit while any of them sleeps. */
enum { SLEEPER = 1 };

/* A helper's word. Only its caller makes it OFFERED, and either of the two ends that. */
enum { IDLE = 0, OFFERED = 2, RUNNING = 4, DISMISSED = 6 };

typedef struct {
  void (*run)(void *data, int part);
  void *data;
  int parts;
  ged_preemption_t *preemption;
  atomic_int at_barrier;
  atomic_uint barriers_passed; /* A word to wait on, so it counts in twos. */
} region_t;

typedef struct helper {
  _Alignas(LINE_PAIR) atomic_uint state;
  region_t *region;
  int part;
  atomic_int callers_cpu;
  pthread_t thread;
  _Alignas(LINE_PAIR) struct helper *next; /* Among the free ones, or those of one region. */
} helper_t;

struct ged_helpers {
  pthread_mutex_t mutex;
  helper_t *free; /* The latest first, so that a part meets the cache that it left. */
  ged_threads_t threads;
};

static _Thread_local ged_helpers_t *own_helpers;
static _Thread_local region_t *own_region;
static _Thread_local helper_t *_Atomic own_team; /* Those that this thread has borrowed. */
static _Thread_local int64_t crowded_until_ns;

static void pause_briefly(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

static unsigned value_of(const atomic_uint *word) { return *word & ~(unsigned)SLEEPER; }

/* Waits for a word to change from `value`. It may return early. */
static void await_change(atomic_uint *word, unsigned value, patience_t patience) {
  int64_t start_ns = ged_now_ns(), now_ns = start_ns;
  if (start_ns < crowded_until_ns) patience = when_crowded;
  while (now_ns - start_ns < patience.sleep_after_ns) {
    for (int i = 0; i < 16; i++, pause_briefly())
      if (value_of(word) != value) return;
    if (now_ns - start_ns >= patience.yield_after_ns) sched_yield();
    int64_t before_ns = now_ns;
    now_ns = ged_now_ns();
    if (now_ns - before_ns >= PREEMPTED_NS) crowded_until_ns = now_ns + CROWDED_NS;
  }
  unsigned seen = value;
  if (atomic_compare_exchange_strong(word, &seen, value | SLEEPER) || seen == (value | SLEEPER))
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value | SLEEPER, NULL);
}

static void publish(atomic_uint *word, unsigned value) {
  if (atomic_exchange(word, value) & SLEEPER) syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

/* True for whichever of a helper and its caller comes first. */
static bool take_offer(helper_t *helper, unsigned next_state) {
  return helper->state == OFFERED &&
         atomic_compare_exchange_strong(&helper->state, &(unsigned){OFFERED}, next_state);
}

static void run_part(region_t *region, int part) {
  region_t *outer = own_region;
  own_region = region;
  region->run(region->data, part);
  own_region = outer;
}

/* Unless another core is idle, Linux wakes a helper on its caller's, where it is of no use. */
static void leave_cpu(int cpu) {
  ged_affinity_t allowed, others;
  if (cpu < 0 || sched_getcpu() != cpu || sched_getaffinity(0, sizeof allowed, allowed)) return;
  memcpy(others, allowed, sizeof others);
  CPU_CLR_S((size_t)cpu, sizeof others, others);
  if (sched_setaffinity(0, sizeof others, others) == 0)
    sched_setaffinity(0, sizeof allowed, allowed);
}

static void help(void *data) {
  helper_t *helper = data;
  helper->thread = pthread_self();
  while (helper->state != DISMISSED) {
    await_change(&helper->state, IDLE, for_an_offer);
    leave_cpu(helper->callers_cpu);
    if (!take_offer(helper, RUNNING)) continue;
    ged_preemption = helper->region->preemption;
    run_part(helper->region, helper->part);
    ged_preemption = NULL;
    ged_subnormals_restore();
    publish(&helper->state, IDLE);
  }
  free(helper);
}

/* A list of that many free helpers, or of all if there are fewer. */
static helper_t *borrow(ged_helpers_t *helpers, int count) {
  pthread_mutex_lock(&helpers->mutex);
  helper_t *list = helpers->free, **end = &list;
  for (; count > 0 && *end; count--) end = &(*end)->next;
  helpers->free = *end;
  *end = NULL;
  pthread_mutex_unlock(&helpers->mutex);
  return list;
}

static void give_back(ged_helpers_t *helpers, helper_t *list) {
  helper_t **end = &list;
  while (*end) end = &(*end)->next;
  pthread_mutex_lock(&helpers->mutex);
  *end = helpers->free;
  helpers->free = list;
  pthread_mutex_unlock(&helpers->mutex);
}

static void dismiss(helper_t *list) {
  for (helper_t *next; list; list = next) {
    next = list->next;
    publish(&list->state, DISMISSED);
  }
}

ged_helpers_t *ged_helpers_create(void) {
  ged_helpers_t *helpers = GED_CALLOC(ged_helpers_t);
  *helpers = (ged_helpers_t){PTHREAD_MUTEX_INITIALIZER, NULL, GED_THREADS_INIT};
  return helpers;
}

void ged_helpers_destroy(ged_helpers_t *helpers) {
  ged_helpers_remove(helpers, INT_MAX);
  ged_threads_join(&helpers->threads);
  free(helpers);
}

ged_status_t ged_helpers_add(ged_helpers_t *helpers, int count) {
  helper_t *list = NULL;
  for (; count > 0; count--) {
    helper_t *helper = ged_allocated(aligned_alloc(LINE_PAIR, sizeof *helper));
    *helper = (helper_t){IDLE, .callers_cpu = -1, .next = list};
    ged_status_t status = ged_threads_start(&helpers->threads, "ged-helper", help, helper);
    if (status) {
      free(helper);
      dismiss(list);
      return status;
    }
    list = helper;
  }
  give_back(helpers, list);
  return GED_OK;
}

void ged_helpers_remove(ged_helpers_t *helpers, int count) { dismiss(borrow(helpers, count)); }

void ged_helpers_use(ged_helpers_t *helpers) { own_helpers = helpers; }

void ged_parallel(int parts, void (*run)(void *data, int part), void *data) {
  region_t region = {run, data, parts, ged_preemption};
  helper_t *team = own_helpers && parts > 1 ? borrow(own_helpers, parts - 1) : NULL;
  int next_part = 1, cpu = sched_getcpu();
  for (helper_t *helper = team; helper; helper = helper->next) {
    helper->region = &region;
    helper->part = next_part++;
    atomic_store_explicit(&helper->callers_cpu, cpu, memory_order_relaxed);
    publish(&helper->state, OFFERED);
  }
  if (team) atomic_store_explicit(&own_team, team, memory_order_release);
  run_part(&region, 0);
  while (next_part < parts) run_part(&region, next_part++);
  for (helper_t *helper = team; helper; helper = helper->next)
    if (take_offer(helper, IDLE)) run_part(&region, helper->part);
  for (helper_t *helper = team; helper; helper = helper->next)
    while (value_of(&helper->state) == RUNNING)
      await_change(&helper->state, RUNNING, for_other_parts);
  if (!team) return;
  atomic_store_explicit(&own_team, NULL, memory_order_release);
  give_back(own_helpers, team);
}

void ged_parallel_signal_helpers(int number) {
  for (const helper_t *helper = own_team; helper; helper = helper->next)
    if (value_of(&helper->state) == RUNNING) pthread_kill(helper->thread, number);
}

void ged_parallel_barrier(void) {
  region_t *region = own_region;
  unsigned passed = value_of(&region->barriers_passed);
  if (++region->at_barrier == region->parts) {
    region->at_barrier = 0;
    publish(&region->barriers_passed, passed + 2);
  }
  while (value_of(&region->barriers_passed) == passed)
    await_change(&region->barriers_passed, passed, for_other_parts);
}
