/* Helpers for the tests of the test double of CANN (tests/cann/README.md) itself.
 *
 * The back end's tests prove little unless the double notices misuse. So each test here is a short
 * CANN program that breaks one of the README's rules on purpose, or keeps to it, and checks what
 * the double reports. PROGRAM declares such a test. It starts on device 0 with two streams, and
 * fails at its end if a rule was broken that BROKE or BREAKS did not expect. */
#pragma once
#include <criterion/criterion.h>

#include "tests/cann/api.h"
#include "tests/cann/control.h"

enum { BLOCK = 256 };

extern void *stream_a, *stream_b;

void start_program(void);
#define PROGRAM(suite, name)                                                                       \
  static void name(void);                                                                          \
  Test(suite, name, .timeout = 120) {                                                              \
    start_program();                                                                               \
    name();                                                                                        \
    CLEAN();                                                                                       \
  }                                                                                                \
  static void name(void)

#define OK(call) cr_assert_eq(call, 0, "%s", aclGetRecentErrMsg())

/* Whether the rule was broken, with these words, since the last time that this was asked. */
bool broke(int rule, const char *words);
#define BROKE(rule, words) cr_assert(broke(rule, words), "rule %d did not say \"%s\"", rule, words)
#define BREAKS(call, code, rule, words)                                                            \
  do {                                                                                             \
    int result = (call);                                                                           \
    cr_assert_eq(result, code, "it gave %d", result);                                              \
    BROKE(rule, words);                                                                            \
  } while (0)
#define CLEAN() cr_assert(is_clean())
bool is_clean(void); /* Whether `broke` has accounted for every broken rule. */

/* Short forms of CANN's calls. */
char *device_block(size_t size);
void *pinned_block(size_t size);
void *new_stream(void);
void *new_event(bool ex, uint32_t flags); /* `ex` chooses aclrtCreateEventExWithFlag. */
int fill(void *block, int value, void *stream);
int first_byte(const void *block);     /* Copies it from the device. */
void order(void *first, void *second); /* Makes the second stream wait for the first. */
void on_thread(void *(*function)(void *), void *argument); /* Runs it on a new thread, and waits. */

#define DIMS(...) (const int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)
#define INTS(...) aclCreateIntArray(DIMS(__VA_ARGS__))

void *tensor_at(void *data, int type, int format, const int64_t *dims, size_t rank);
void *new_tensor(int type, int format, const int64_t *dims, size_t rank);
#define FLOATS(...) new_tensor(F32, ND, DIMS(__VA_ARGS__))
#define IMAGE(...) new_tensor(F32, NCHW, DIMS(__VA_ARGS__))

/* PLAN calls an operator's GetWorkspaceSize, which sets these two. LAUNCH then queues it. */
extern uint64_t workspace_size;
extern void *executor;
#define PLAN(name, ...) aclnn##name##GetWorkspaceSize(__VA_ARGS__, &workspace_size, &executor)
#define LAUNCH(name, on) aclnn##name(device_block(workspace_size), workspace_size, executor, on)
#define RUN(name, on, ...)                                                                         \
  do {                                                                                             \
    OK(PLAN(name, __VA_ARGS__));                                                                   \
    OK(LAUNCH(name, on));                                                                          \
  } while (0)
