/* Linked into a daemon that is built with ThreadSanitizer, which cannot see how gRPC orders its
 * threads. This tells it.
 *
 * With GED_PLANT_RACES in the environment it also makes two races, which a run must report. */
#include <dlfcn.h>
#include <grpc/grpc.h>
#include <sanitizer/tsan_interface.h>
#include <sched.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/host/parallel.h"
#include "taskgen/compile.h"

/* The library's own function of that name. */
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

/* The linker's names for a wrapped function and its wrapper. */
__typeof__(ged_compile) real_compile __asm__("__real_ged_compile");
__typeof__(ged_compile) wrap_compile __asm__("__wrap_ged_compile");
__typeof__(ged_parallel) real_parallel __asm__("__real_ged_parallel");
__typeof__(ged_parallel) wrap_parallel __asm__("__wrap_ged_parallel");

/* ThreadSanitizer calls this by its reserved name. */
const char *suppressions(void) __asm__("__tsan_default_suppressions");

/* These libraries are not instrumented, so ThreadSanitizer misses how they synchronise:
 * - gRPC, with the Abseil and upb libraries that only it calls, uses atomics.
 * - OpenSSL decodes a certificate's key ids once and then sets an atomic flag. Other handshakes
 *   read the ids with ASN1_STRING_cmp.
 * - oneDNN's own allocations and locks are left out. What ged does around it is checked.
 * - glibc reuses the thread-local storage of threads that have ended. */
const char *suppressions(void) {
  return "race:libgrpc.so\nrace:libgpr.so\nrace:libabsl_\nrace:libupb\nrace:ASN1_STRING_cmp\n"
         "called_from_lib:libdnnl.so\nrace:_dl_deallocate_tls\nrace:_dl_allocate_tls_init\n";
}

static bool planting;
static volatile int planted_in_kernels, planted_in_calls;

__attribute__((constructor)) static void read_environment(void) {
  planting = getenv("GED_PLANT_RACES");
}

typedef struct {
  void (*run)(void *data, int part);
  void *data;
  int parts;
  atomic_int started;
} region_t;

/* The parts wait for one another, in no order that counts, so that each gets a thread. */
static void run_racing(void *data, int part) {
  region_t *region = data;
  atomic_fetch_add_explicit(&region->started, 1, memory_order_relaxed);
  while (atomic_load_explicit(&region->started, memory_order_relaxed) < region->parts)
    sched_yield();
  planted_in_kernels++;
  region->run(region->data, part);
}

void wrap_parallel(int parts, void (*run)(void *data, int part), void *data) {
  if (planting)
    real_parallel(parts, run_racing, &(region_t){run, data, parts});
  else
    real_parallel(parts, run, data);
}

/* libuv closes descriptors by this, unseen. A later file of the same number would then seem to be
 * the same one. */
long syscall(long number, ...) { /* NOLINT(readability-inconsistent-declaration-parameter-name) */
  long given[6];
  va_list arguments;
  va_start(arguments, number);
  for (size_t i = 0; i < GED_COUNT(given); i++) given[i] = va_arg(arguments, long);
  va_end(arguments);
  if (number == SYS_close) return close((int)given[0]);
  return REAL(syscall)(number, given[0], given[1], given[2], given[3], given[4], given[5]);
}

/* Whatever came before a tag was given to gRPC comes before its return from the queue. */

grpc_call_error grpc_call_start_batch(grpc_call *call, const grpc_op *ops, size_t nops, void *tag,
                                      void *reserved) {
  __tsan_release(tag);
  return REAL(grpc_call_start_batch)(call, ops, nops, tag, reserved);
}

grpc_call_error grpc_server_request_call(grpc_server *server, grpc_call **call,
                                         grpc_call_details *details,
                                         grpc_metadata_array *request_metadata,
                                         grpc_completion_queue *cq_bound_to_call,
                                         grpc_completion_queue *cq_for_notification,
                                         void *tag_new) {
  __tsan_release(tag_new);
  return REAL(grpc_server_request_call)(server, call, details, request_metadata, cq_bound_to_call,
                                        cq_for_notification, tag_new);
}

void grpc_server_shutdown_and_notify(grpc_server *server, grpc_completion_queue *cq, void *tag) {
  __tsan_release(tag);
  REAL(grpc_server_shutdown_and_notify)(server, cq, tag);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue *cq, gpr_timespec deadline,
                                      void *reserved) {
  grpc_event event = REAL(grpc_completion_queue_next)(cq, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) __tsan_acquire(event.tag);
  if (planting) planted_in_calls++;
  return event;
}

ged_status_t wrap_compile(ged_skeleton_t *skeleton, const ged_options_t *options,
                          const ged_compile_hooks_t *hooks, ged_plan_t **out) {
  if (planting) planted_in_calls++;
  return real_compile(skeleton, options, hooks, out);
}
