/* The sequence of calls by which gectl compiles and runs one graph on a daemon.
 *
 * A *remote* is gectl's state for that: the connection, the session and the graph. A command opens
 * a remote and builds the graph. It then fetches the plan, or sends the weights, gives the
 * variables their first values and runs. Closing removes what it made in the daemon: its session,
 * or only its graph if --session named an existing one. If the daemon restarts meanwhile,
 * ged_remote_retry tells the command to go through the sequence again. */
#pragma once
#include "clients/gectl/channel.h"
#include "clients/gectl/model.h"
#include "clients/gectl/private_daemon.h"
#include "clients/gectl/retry.h"

typedef struct {
  ged_invocation_t *invocation;
  ged_private_daemon_t private_daemon;
  ged_channel_t *channel;
  char *session_id, *graph_id; /* NULL until there is one. */
  ged_retry_t retry;
  bool is_stored;       /* Whether the session is known to be in a state folder. */
  bool is_kept;         /* Whether it outlasts gectl, as that of --session does. */
  bool is_unrepeatable; /* Whether the latest call may change variables anew each time. */
} ged_remote_t;

/* Chooses the daemon, or starts one. Close it whatever the result. */
GED_MUST_USE ged_status_t ged_remote_open(ged_invocation_t *invocation, ged_remote_t *out);

/* Whether to start over after *status, because a restart caused it, the daemon is back, and a
 * repeat does no harm. The status is then freed, and so is what gectl held in the daemon. */
bool ged_remote_retry(ged_remote_t *remote, ged_status_t *status);

/* Frees what gectl holds in the daemon. Another graph may then be built. */
void ged_remote_leave(ged_remote_t *remote);

/* If `status` says that a signal, the timeout or a restart has ended a run with variables, a
 * session that is in a state folder is unloaded (checkpointed and freed from memory) and will not
 * be closed, so its training is not lost. Standard error says how to use it or delete it. */
void ged_remote_keep_if_cut_short(ged_remote_t *remote, ged_status_t status);

/* Calls ged_remote_leave, and ends the connection. */
void ged_remote_close(ged_remote_t *remote);

/* Sends the model's skeleton (the model without its weights' values) and builds it, with progress
 * on a terminal and dumps if asked. All results lie in the invocation's arena. */
GED_MUST_USE ged_status_t ged_remote_build(ged_remote_t *remote, const ged_model_file_t *model,
                                           Ged__V1__BuildGraphResponse **out);

/* Downloads the plan's file. This and the functions below need the graph to be built. */
GED_MUST_USE ged_status_t ged_remote_fetch_plan(ged_remote_t *remote,
                                                const Ged__V1__PlanSummary *plan, ged_file_t *out);

/* Sends those of the plan's weights that the session lacks. */
GED_MUST_USE ged_status_t ged_remote_bind(ged_remote_t *remote, const Ged__V1__PlanSummary *plan,
                                          const ged_file_t *weights);

/* Gives generated values (data.h) to those of the plan's variables that the session lacks. */
GED_MUST_USE ged_status_t ged_remote_seed(ged_remote_t *remote, const Ged__V1__PlanSummary *plan);

/* Runs the graph. The request's inputs and the response's outputs hold their values as raw
 * bytes. */
GED_MUST_USE ged_status_t ged_remote_run(ged_remote_t *remote, const Ged__V1__PlanSummary *plan,
                                         const Ged__V1__RunGraphRequest *request,
                                         Ged__V1__RunGraphResponse **out);
