/* A session service without threads or gRPC, for the unit tests of session/.
 *
 * In the daemon, worker threads run jobs (session/loop/dispatcher.h) and post their results to the
 * event loop, in an order that varies. Here jobs and events wait in lists until the test runs them.
 * So a test can put a close or a cancellation at an exact point, such as after a compile has
 * finished and before its result is delivered. */
#pragma once
#include "session/state/session.h"

extern ged_service_t service;

/* A suite's `init` and `fini`. The second checks that every byte of the budget has come back. */
void open_service(void);
void close_service(void);

/* Runs jobs, and delivers the events that they post, until there are none. */
void run_jobs(void);

/* Runs the jobs that are waiting, but leaves their events undelivered. */
void run_jobs_unannounced(void);

/* Opens a session, and adds to it the graph y = op(x) on f32[2]. */
ged_held_graph_t *add_graph(const char *op, ged_session_t **out_session);

/* How often an operation has reported its end, and with which code. */
typedef struct {
  int endings;
  ged_code_t code;
} ending_t;

/* An on_done callback whose context is an ending_t. */
void note_ending(void *context, ged_status_t status);

/* The same as add_graph, and built. */
ged_held_graph_t *add_built_graph(const char *op, ged_session_t **out_session);
