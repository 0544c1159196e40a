/* Host memory, chance, time, threads and the lock. */
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "tests/cann/core/state.h"

state_t cann;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t news = PTHREAD_COND_INITIALIZER;
static atomic_int contenders;

void *cann_alloc(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  if (!memory) abort();
  return memory;
}

void *cann_grow(void *array, size_t count, size_t size) {
  if (count & (count - 1)) return array;
  void *grown = realloc(array, (count ? 2 * count : 1) * size);
  if (!grown) abort();
  return grown;
}

char *cann_reserve(size_t size) {
  char *range = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range == MAP_FAILED) abort();
  return range;
}

uint64_t cann_mix(uint64_t value) {
  for (int round = 0; round < 3; round++) {
    value = (value + 1) * 0x9E3779B97F4A7C15;
    value ^= value >> 29;
  }
  return value;
}

uint64_t cann_random(void) {
  static uint64_t draws;
  return cann_mix(cann_mix(cann.settings.seed) + draws++);
}

double cann_now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

/* The program's signals are not for these threads. */
void cann_spawn(void *(*function)(void *), void *argument) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  if (pthread_create(&thread, NULL, function, argument)) abort();
  pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void cann_lock(void) {
  contenders++;
  pthread_mutex_lock(&lock);
  contenders--;
}

void cann_unlock(void) { pthread_mutex_unlock(&lock); }

void cann_yield(void) {
  if (!contenders) return;
  cann_unlock();
  sched_yield();
  cann_lock();
}

void cann_notify_all(void) { pthread_cond_broadcast(&news); }

void cann_await(double ms) {
  int64_t ns = (int64_t)((cann_now_ms() + ms) * 1e6);
  struct timespec until = {ns / 1000000000, ns % 1000000000};
  pthread_cond_clockwait(&news, &lock, CLOCK_MONOTONIC, &until);
}
