/* A service whose jobs and events run only when a test says so, which fixes their order. */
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

/* y = op(x), on f32[2], in a session of its own. */
ged_held_graph_t *add_graph(const char *op, ged_session_t **out_session);

/* How something ended. */
typedef struct {
  int endings;
  ged_code_t code;
} ending_t;

/* An on_done callback whose context is an ending_t. */
void note_ending(void *context, ged_status_t status);

/* The same as add_graph, and built. */
ged_held_graph_t *add_built_graph(const char *op, ged_session_t **out_session);
