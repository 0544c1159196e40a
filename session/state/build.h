/* Builds: gives a session's graph its compiled plan, and reports the compiler's progress to the
 * caller.
 *
 * A plan in the in-memory cache is given at once. Otherwise a search (session/cache/search.h)
 * finds or compiles it. Concurrent builds with the same cache key, from any sessions, share one
 * search, which is cancelled when the last of them leaves. Only the event loop calls these
 * functions, and it makes the callbacks. */
#pragma once
#include "session/state/session.h"

/* One caller's wait for a plan. The caller zeroes it and sets the first four members. */
typedef struct ged_build {
  bool dump; /* Compile anew, and report the IR. */
  /* Reports one compiler pass. May be NULL. Both arguments are borrowed; `ir` may be NULL. */
  void (*on_pass)(void *context, const Ged__V1__PassReport *report, ged_blob_t *ir);
  /* Owns the status. After success the graph has its plan. */
  void (*on_done)(void *context, ged_status_t status);
  void *context;

  /* The results, set after success. */
  Ged__V1__CacheOutcome outcome;
  Ged__V1__PlanOrigin origin;
  Ged__V1__Miss *miss; /* Why the graph was compiled, or NULL. The graph owns it. */

  ged_held_graph_t *graph;
  struct ged_shared_search *shared_search; /* NULL unless it is waiting. */
  LIST_ENTRY(ged_build) graph_link, search_link;
} ged_build_t;

/* Starts a build. On a cache hit, on_done may be called before this returns. */
void ged_build_start(ged_build_t *build, ged_held_graph_t *graph);

/* Withdraws a build that is still waiting, and otherwise does nothing. No callback follows. */
void ged_build_leave(ged_build_t *build);

/* Fails the builds of a graph that has been removed. */
void ged_builds_abort(ged_held_graph_t *graph);
