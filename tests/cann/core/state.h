/* The global state of the test double of CANN (tests/cann/README.md), and what every one of its
 * exported functions is built from.
 *
 * That is the settings, the table of objects that have handles, and the reporting of misuse. An
 * exported function starts with ENTER, which counts the call, checks that it is allowed now, and
 * injects a fault if the test asked for one. It then resolves handles with GET and checks arguments
 * with REQUIRE. A failed check "breaks a rule": it returns CANN's error code and is listed in the
 * report, so the test fails even if the caller ignores the code.
 *
 * One lock guards all state. ENTER takes it until the function returns, and every other function of
 * the double expects it held. */
#pragma once
#include <jansson.h>
#include <pthread.h>
#include <sys/queue.h>

#include "tests/cann/api.h"

enum { MAX_DEVICES = 16, POISON = 0xFF };

/* The rules of CANN that a caller can break, numbered as in README.md. */
typedef enum {
  RULE_LIFETIME = 2,
  RULE_RACE = 5,
  RULE_MEMORY = 6,
  RULE_EVENT = 7,
  RULE_CALLBACK = 10,
  RULE_EXECUTOR = 11,
  RULE_WORKSPACE = 12,
  RULE_OPERATOR = 13,
  RULE_CAPTURE = 14,
  RULE_COLLECTIVE = 15,
} rule_t;

/* The settings that a test can change. README.md describes each. */
typedef struct {
  char soc[32];
  /* Whether that chip can capture streams, lets operators write past a tensor's end, and has batch
   * norm save the variance in place of the inverse deviation. */
  bool captures, pads, saves_variance;
  uint64_t devices, memory, streams, events, tasks;
  uint64_t release, seed, patience_ms, refusals, quiet;
  char fail[64]; /* A call's name, "any" or "task". */
  uint64_t fail_countdown;
  char wrong[64]; /* An operator's name. */
  char control[108], report[4096];
} settings_t;

typedef enum {
  CONTEXT,
  STREAM,
  EVENT,
  DEVICE_MEMORY,
  PINNED_MEMORY,
  MODEL,
  TENSOR,
  SCALAR,
  INT_ARRAY,
  BOOL_ARRAY,
  TENSOR_LIST,
  EXECUTOR,
  COMMUNICATOR,
  KINDS
} kind_t;

/* The first member of whatever has a handle. No handle is given out twice. */
typedef struct object {
  TAILQ_ENTRY(object) link;
  kind_t kind;
  void *handle;
  int device;
  const void *context; /* The one current at its creation. */
  int users;           /* How many uses_t lists have it. */
} object_t;

typedef struct {
  object_t object;
  void *default_stream;
  int references; /* Of aclrtSetDevice, so 0 unless it is a default context. */
  int stopped;    /* The error that stopped a stream that stops on failure. */
  bool deterministic;
} context_t;

typedef struct {
  settings_t settings;
  bool initialised;
  bool tainted;                           /* An injected fault may have left garbage in memory. */
  bool deterministic, deterministic_sums; /* The process's options: aclnn's and HCCL's. */
  uint64_t timeouts;
  TAILQ_HEAD(, object) objects[KINDS];
  json_t *calls, *broken, *injected;
} state_t;

extern state_t cann;
extern const char *const cann_kind_names[KINDS];
extern _Thread_local void *cann_current_context;
extern _Thread_local bool cann_in_callback;

/* The double's own memory, which is zeroed. These abort when the host has no memory. */
void *cann_alloc(size_t count, size_t size);
void *cann_grow(void *array, size_t count, size_t size); /* Makes room for element `count`. */
char *cann_reserve(size_t size);                         /* Addresses that nobody can read. */

uint64_t cann_mix(uint64_t value); /* Hashes a number. */
uint64_t cann_random(void);
double cann_now_ms(void);
void cann_spawn(void *(*function)(void *), void *argument); /* Starts a detached thread. */

void cann_lock(void);
void cann_unlock(void);
void cann_yield(void);      /* Lets the threads that wait for the lock have it. */
void cann_notify_all(void); /* Wakes whoever is in cann_await. */
void cann_await(double ms); /* Releases the lock until it is woken, or for that long. */

/* Applies "name=value name=value" to cann.settings. */
void cann_apply_settings(const char *text);

/* Calls. */

enum {
  NEEDS_INIT = 1,
  NEEDS_CONTEXT = 3,
  FAILS_LATE = 4, /* It does its work even when it is to fail, and ends with cann_outcome. */
};

/* What ENTER calls. The first takes the lock and gives 0 or the code to fail with. The second
 * unlocks. */
int cann_enter(const char *name, int needs);
void cann_leave(const int *entered);
int cann_outcome(void); /* For a FAILS_LATE call: the injected fault's code, or 0. */
const char *cann_call_name(void);
const char *cann_take_message(void); /* Gives and clears the thread's error message, or NULL. */

/* ENTER_OR gives `failure` in place of the code, which is `refusal`. */
#define ENTER_OR(name, needs, failure)                                                             \
  __attribute__((cleanup(cann_leave))) const int refusal = cann_enter(name, needs);                \
  if (refusal) return failure
#define ENTER(needs) ENTER_OR(__func__, needs, refusal)
#define TRY(expression)                                                                            \
  do {                                                                                             \
    int failure = (expression);                                                                    \
    if (failure) return failure;                                                                   \
  } while (0)

/* Both set the thread's error message and return `code`. cann_fail is for a failure that a correct
 * program may meet. cann_break also reports a broken rule. */
__attribute__((format(printf, 2, 3))) int cann_fail(int code, const char *format, ...);
__attribute__((format(printf, 3, 4))) int cann_break(rule_t rule, int code, const char *format,
                                                     ...);
/* Reports a broken rule against the call `culprit`, which returned before its task ran. */
__attribute__((format(printf, 3, 4))) void cann_break_late(rule_t rule, const char *culprit,
                                                           const char *format, ...);
#define REQUIRE(condition, rule, code, ...)                                                        \
  do {                                                                                             \
    if (!(condition)) return cann_break(rule, code, __VA_ARGS__);                                  \
  } while (0)

/* Counts down to the fault that the setting `fail` asks for. True if it is to strike here. */
bool cann_fault_is_due(const char *name, bool is_task);

/* Objects. */

/* Allocates `size` zeroed bytes that start with an object_t, and gives the object a handle. */
void *cann_create(kind_t kind, size_t size);
void cann_destroy(object_t *object);
void *cann_find(const void *handle, kind_t kind); /* NULL if it is stale, or of another kind. */
object_t *cann_find_any(const void *handle);
void *cann_get(const void *handle, kind_t kind); /* As cann_find, but a miss breaks a rule. */
size_t cann_count(kind_t kind, int device);      /* On all devices if `device` is negative. */
context_t *cann_context(void);                   /* The thread's current context, or NULL. */

#define GET(type, name, handle, kind)                                                              \
  type *name = cann_get(handle, kind); /* NOLINT(bugprone-macro-parentheses) */                    \
  if (!(name)) return E_HANDLE
#define EACH_OBJECT(name, kind)                                                                    \
  for (object_t * (name) = TAILQ_FIRST(&cann.objects[kind]); name; (name) = TAILQ_NEXT(name, link))

/* The objects that a captured model (stream.h) or an operator's executor (ops/executor.h) refers
 * to, and that must not be destroyed before it. */
typedef struct {
  const void **handles;
  size_t count;
} uses_t;

void cann_use(uses_t *uses, object_t *object);
void cann_drop_uses(uses_t *uses);
