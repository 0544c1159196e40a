/* Counts what each caller and each session is using, so that limits can be enforced and workers
 * shared fairly.
 *
 * An identity names a caller: a local user or a client certificate. Its account counts its
 * sessions, connections and calls. A session's quota holds its share of the memory budget and its
 * queue of jobs (work for a worker thread: see dispatcher.h). rpc/admission.h compares the counts
 * with the limits. Only the event loop calls these functions. */
#pragma once
#include "session/loop/dispatcher.h"
#include "session/loop/table.h"

/* An identity is "uid:N" on a unix socket, "cert:NAME" with mutual TLS, and otherwise this. */
#define GED_ANONYMOUS "anonymous"
enum { GED_IDENTITY_BYTES = 320 }; /* With its NUL. */

/* What one identity is using. The account lasts while the identity has a session, a connection or a
 * call. */
typedef struct {
  ged_entry_t entry;
  uint32_t sessions, connections, calls;
  ged_job_queue_t job_queue; /* For its calls that have yet to name a session. */
  char identity[];
} ged_account_t;

/* Finds or makes an account. The caller then counts something in it. */
ged_account_t *ged_account_open(ged_table_t *accounts, const char *identity);

/* Frees an account if it counts nothing any more. */
void ged_account_free_if_unused(ged_table_t *accounts, ged_account_t *account);

/* A client's connection. Its calls, and the sessions that it used last, retain it. */
typedef struct {
  size_t references;
  bool is_closed;
} ged_connection_t;

ged_connection_t *ged_connection_create(void);
ged_connection_t *ged_connection_retain(ged_connection_t *connection); /* These accept NULL. */
void ged_connection_release(ged_connection_t *connection);

/* What one session is using. The session's graphs and calls retain the quota, so it may outlive the
 * session. */
typedef struct {
  ged_budget_t *budget;         /* Its share of the daemon's memory budget. */
  ged_job_queue_t job_queue;    /* For its jobs. */
  uint32_t calls;               /* In flight. */
  uint32_t queued;              /* Those of them that count against max_queue_depth. */
  int64_t used_ns;              /* When it was made, or its latest call ended. */
  ged_connection_t *connection; /* The one that its latest call came by, or NULL. */
  size_t references;
} ged_quota_t;

ged_quota_t *ged_quota_create(ged_budget_t *whole);
ged_quota_t *ged_quota_retain(ged_quota_t *quota);
void ged_quota_release(ged_quota_t *quota);

/* Records the connection by which the session's latest call came. */
void ged_quota_set_connection(ged_quota_t *quota, ged_connection_t *connection);

/* Whether the client that used the session last has gone. */
bool ged_quota_is_disconnected(const ged_quota_t *quota);

/* The seconds since the session was last used, or 0 while a call is in flight. */
uint64_t ged_quota_idle_seconds(const ged_quota_t *quota);
