#include "daemon/resident.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/base/alloc.h"
#include "core/base/pages.h"
#include "core/base/sanitizer.h"
#include "core/ir/type.h"

enum {
  PERIOD_NS = 100 * 1000 * 1000,
  /* Of resident memory that the budget does not count. */
  TRIM_BYTES = 8 << 20,
  ALLOWANCE_BYTES = 16 << 20,
  /* malloc_trim leaves the free end of each thread's arena, which by default may be 64 MiB. */
  ARENA_END_BYTES = 8 << 20,
  MAX_ARENAS = 8,
  MAX_SPARE_BYTES = 12 << 20, /* In huge pages. They take what is left of the allowance. */
};

struct ged_resident_monitor {
  ged_budget_t *budget;
  int statm;
  pthread_t thread;
  sem_t stop;
  int64_t baseline_bytes, charged_bytes;
};

void ged_configure_malloc(void) {
  mallopt(M_MMAP_THRESHOLD, ARENA_END_BYTES);
  mallopt(M_TRIM_THRESHOLD, ARENA_END_BYTES);
  mallopt(M_ARENA_MAX, MAX_ARENAS);
}

/* Without the pages of files, which the kernel can drop. */
static int64_t resident_bytes(const ged_resident_monitor_t *monitor) {
  char text[128] = "", *next = text;
  if (pread(monitor->statm, text, sizeof text - 1, 0) < 0) return 0;
  int64_t pages[3]; /* Mapped, resident, and resident of files. */
  for (int i = 0; i < 3; i++) pages[i] = strtoll(next, &next, 10);
  return (pages[1] - pages[2]) * sysconf(_SC_PAGESIZE);
}

/* The budget is read on both sides, so that what comes or goes meanwhile is taken as counted. */
static int64_t uncounted_bytes(const ged_resident_monitor_t *monitor) {
  int64_t before = (int64_t)atomic_load(&monitor->budget->used);
  int64_t resident = resident_bytes(monitor) - (int64_t)ged_pages_spare_bytes();
  int64_t used = ged_max(before, (int64_t)atomic_load(&monitor->budget->used));
  return resident - monitor->baseline_bytes - (used - monitor->charged_bytes);
}

static void set_charge(ged_resident_monitor_t *monitor, int64_t bytes) {
  int64_t more = bytes - monitor->charged_bytes;
  if (more > 0) ged_budget_charge(monitor->budget, (size_t)more);
  if (more < 0) ged_budget_release(monitor->budget, (size_t)-more);
  monitor->charged_bytes = bytes;
  atomic_store(&monitor->budget->overhead_bytes, (size_t)bytes);
}

/* False once it is to stop. */
static bool wait_a_period(ged_resident_monitor_t *monitor) {
  struct timespec end;
  clock_gettime(CLOCK_MONOTONIC, &end);
  end.tv_nsec += PERIOD_NS;
  end.tv_sec += end.tv_nsec / 1000000000;
  end.tv_nsec %= 1000000000;
  return sem_clockwait(&monitor->stop, CLOCK_MONOTONIC, &end) != 0;
}

/* Only what two samples in a row find is charged, so a passing buffer gets nobody refused. */
static void *monitor_main(void *argument) {
  ged_resident_monitor_t *monitor = argument;
  for (int64_t last = 0; wait_a_period(monitor);) {
    if (uncounted_bytes(monitor) > TRIM_BYTES) malloc_trim(0);
    int64_t now = uncounted_bytes(monitor);
    int64_t excess = ged_min(now, last) - ALLOWANCE_BYTES;
    set_charge(monitor, ged_max(excess, 0));
    ged_pages_limit_spares((size_t)ged_min(ged_max(-excess, 0), MAX_SPARE_BYTES) / GED_HUGE_PAGE);
    ged_pages_refill_spares();
    last = now;
  }
  ged_pages_limit_spares(0);
  set_charge(monitor, 0);
  return NULL;
}

static void destroy(ged_resident_monitor_t *monitor) {
  close(monitor->statm);
  sem_destroy(&monitor->stop);
  free(monitor);
}

ged_status_t ged_resident_monitor_start(ged_budget_t *budget, ged_resident_monitor_t **out) {
  *out = NULL;
  if (GED_SANITIZED) return GED_OK;
  int statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (statm < 0)
    return ged_error(GED_FAILED_PRECONDITION, "cannot open /proc/self/statm: %s", strerror(errno));
  ged_resident_monitor_t *monitor = GED_CALLOC(ged_resident_monitor_t);
  *monitor = (ged_resident_monitor_t){budget, statm};
  monitor->baseline_bytes = resident_bytes(monitor);
  sem_init(&monitor->stop, 0, 0);
  int error = pthread_create(&monitor->thread, NULL, monitor_main, monitor);
  if (error) {
    destroy(monitor);
    return ged_error(GED_RESOURCE_EXHAUSTED, "cannot start a thread: %s", strerror(error));
  }
  pthread_setname_np(monitor->thread, "ged-memory");
  *out = monitor;
  return GED_OK;
}

void ged_resident_monitor_stop(ged_resident_monitor_t *monitor) {
  if (!monitor) return;
  sem_post(&monitor->stop);
  pthread_join(monitor->thread, NULL);
  destroy(monitor);
}
