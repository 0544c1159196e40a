/* Finds the plan for a cache key that the in-memory cache lacks. It tries the state folder, then
 * Redis, and then compiles the graph.
 *
 * A search is asynchronous, and holds a worker thread only while it has work to do. With a state
 * folder, the plan is stored before the search succeeds; with Redis, a new plan is offered to
 * the other daemons. session/state/build.h starts searches. Only the event loop calls these
 * functions, and it makes the callbacks, but for on_pass. */
#pragma once
#include "session/cache/history.h"
#include "session/cache/redis/shared_plans.h"
#include "session/loop/quota.h"
#include "taskgen/compile.h"

/* The parts of the daemon that a search uses. All are borrowed. */
typedef struct {
  ged_dispatcher_t *dispatcher;
  ged_budget_t *budget;
  ged_store_t *store;        /* NULL without a state folder. */
  ged_redis_cache_t *shared; /* NULL without Redis. */
  ged_history_t *history;
  Ged__V1__Stats *stats;
} ged_search_env_t;

/* One search. The caller zeroes it, sets the first group of members, and keeps the search and what
 * those point to until on_done. The callbacks get the search. */
typedef struct ged_search {
  ged_search_env_t env;
  const ged_source_t *source;
  const char *graph_id;     /* For messages. */
  const char *history_name; /* See ged_history_name. */
  ged_plan_t *plan;         /* Owned. If it is known already, it only has to be stored. */
  bool dump;                /* Compile even if a plan is cached, and report the IR. */
  void (*on_compile)(struct ged_search *search); /* Called if no plan was found. */
  /* Called on the worker, for each compiler pass. An error that it returns fails the search. */
  ged_status_t (*on_pass)(struct ged_search *search, const ged_pass_report_t *report);
  void (*on_done)(struct ged_search *search); /* Never from within ged_search_start. */

  /* The results. There may be a plan despite an error, as when the disk is full. */
  ged_status_t status;
  Ged__V1__PlanOrigin origin;
  bool waited;              /* Whether it waited for another daemon's compile. */
  int64_t compile_ns;       /* How long the compile took, if there was one. */
  ProtobufCBinaryData miss; /* Why it compiled, as a packed Miss. Not set for a `dump`. */

  /* Private to search.c. */
  ged_cancel_t cancel;
  int64_t compile_start_ns;
  ged_job_t job;
  ged_quota_t *quota; /* Retained. Its job queue has the job. */
  ged_arena_t arena;
  ged_redis_operation_t *lookup, *upload; /* The lookup also holds the lease, if it won one. */
  ged_blob_t *file;                       /* From Redis, and not yet checked. */
  unsigned damaged_plans, downloads;
  bool awaits_redis, refused;
} ged_search_t;

/* Starts a search. Its jobs (work for a worker thread) go to the job queue of `quota`, which
 * belongs to the session that asked (session/loop/quota.h). It retains the quota. */
void ged_search_start(ged_search_t *search, ged_quota_t *quota);

/* Says that the session of `quota` waits for this search too. A compile that has not started moves
 * to that session's job queue if fewer jobs are ahead of it there. Do not call it before
 * on_compile. */
void ged_search_promote(ged_search_t *search, ged_quota_t *quota);

/* Ends the search early; on_done may be called before this returns. Does nothing to a search that
 * has ended. */
void ged_search_cancel(ged_search_t *search);

/* Frees the results, on any thread. */
void ged_search_clear(ged_search_t *search);
