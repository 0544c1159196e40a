#include "core/os/thread_priority.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* 0 before Linux 6.12. The kernel's header for this clashes with the C library's. */
static void *read_slice(void *out_ns) {
  enum { RUNTIME = 3, WORDS = 6 };
  uint64_t attributes[WORDS] = {0};
  syscall(SYS_sched_getattr, 0, attributes, sizeof attributes, 0);
  *(uint64_t *)out_ns = attributes[RUNTIME];
  return NULL;
}

Test(prompt, shortens_the_slice_of_this_thread_alone_and_keeps_a_chosen_priority) {
  cr_assert_eq(setpriority(PRIO_PROCESS, 0, 19), 0);
  uint64_t usual, own, inherited;
  read_slice(&usual);
  ged_raise_thread_priority();
  read_slice(&own);
  cr_expect_eq(own, usual ? 100000 : 0);
  cr_expect_eq(getpriority(PRIO_PROCESS, 0), 19);
  pthread_t thread;
  cr_assert_eq(pthread_create(&thread, NULL, read_slice, &inherited), 0);
  pthread_join(thread, NULL);
  cr_expect_eq(inherited, usual);
}

static void *read_nice(void *out) {
  *(int *)out = getpriority(PRIO_PROCESS, 0);
  return NULL;
}

Test(prompt, raises_the_priority_of_this_thread_alone_if_it_may) {
  int usual = getpriority(PRIO_PROCESS, 0), inherited;
  bool may = !usual && setpriority(PRIO_PROCESS, 0, -10) == 0;
  cr_assert_eq(setpriority(PRIO_PROCESS, 0, usual), 0);
  ged_raise_thread_priority();
  cr_expect_eq(getpriority(PRIO_PROCESS, 0), may ? -10 : usual);
  pthread_t thread;
  cr_assert_eq(pthread_create(&thread, NULL, read_nice, &inherited), 0);
  pthread_join(thread, NULL);
  cr_expect_eq(inherited, usual < 0 ? 0 : usual);
}
