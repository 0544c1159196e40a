/* Keeps a graph that crashes the compiler from crashing the daemon again and again. Each compile
 * in progress has an empty file KEY.running. One that is found at the next start becomes
 * KEY.crashed, and the second time KEY.refused, after which that key is not compiled.
 *
 * The files are never flushed, which would slow each compile: the crash of a process loses none,
 * and a power cut is no key's fault. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "core/base/log.h"
#include "session/store/internal.h"

typedef struct {
  char text[96];
} mark_t;

static mark_t mark(const char *key, const char *state) {
  mark_t name;
  snprintf(name.text, sizeof name.text, "%.64s.%s", key, state);
  return name;
}

static bool has_mark(const ged_store_t *store, const char *key, const char *state) {
  return ged_directory_size(&store->compiles, mark(key, state).text) >= 0;
}

static void remove_mark(const ged_store_t *store, const char *key, const char *state) {
  unlinkat(store->compiles.fd, mark(key, state).text, 0);
}

static ged_status_t count_against(void *context, const char *name) {
  const ged_store_t *store = context;
  if (strcmp(name, mark(name, "running").text) != 0) return GED_OK;
  bool again = has_mark(store, name, "crashed");
  mark_t next = mark(name, again ? "refused" : "crashed");
  renameat(store->compiles.fd, name, store->compiles.fd, next.text);
  if (again) remove_mark(store, name, "crashed");
  ged_log(GED_LOG_WARNING, "compile_crashed", GED_FIELDS(GED_TEXT("file", next.text)),
          "key %.64s was compiling at %s", name,
          again ? "two crashes, and is now refused" : "the last crash");
  return GED_OK;
}

ged_status_t ged_store_count_crash(ged_store_t *store) {
  return ged_directory_each(&store->compiles, count_against, store);
}

/* A disk with no room for the mark does not stop the compile. */
ged_status_t ged_store_begin_compile(ged_store_t *store, const char *key) {
  if (has_mark(store, key, "refused"))
    return ged_error(GED_FAILED_PRECONDITION,
                     "this graph is refused, because the daemon crashed twice while compiling it; "
                     "to try again, remove compiles/%s from state_dir",
                     mark(key, "refused").text);
  pthread_mutex_lock(&store->compiles_lock);
  if (ged_refcount_add(&store->compiling, key) == 1) {
    int fd =
        openat(store->compiles.fd, mark(key, "running").text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0) close(fd);
  }
  pthread_mutex_unlock(&store->compiles_lock);
  return GED_OK;
}

void ged_store_end_compile(ged_store_t *store, const char *key, bool finished) {
  pthread_mutex_lock(&store->compiles_lock);
  if (!ged_refcount_remove(&store->compiling, key)) remove_mark(store, key, "running");
  if (finished) remove_mark(store, key, "crashed");
  pthread_mutex_unlock(&store->compiles_lock);
}
