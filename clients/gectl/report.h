/* Prints the result of each gectl command on standard output. Each function takes the daemon's
 * response, or a plan, and prints either labelled rows for people or, with --json, one JSON
 * object for scripts. Progress and errors go to standard error, so that this output can be
 * piped. */
#pragma once
#include <jansson.h>

#include "core/api/message.h"

/* Reports `gectl compile`, for which `run` is NULL, or `gectl run`. */
void ged_report_build(const Ged__V1__BuildGraphResponse *build,
                      const Ged__V1__RunGraphResponse *run, bool as_json);
/* What --brief prints of a plan: its strategy and the cost model's figures. */
void ged_report_brief(const char *name, const Ged__V1__PlanSummary *plan);
void ged_report_plan(const ged_plan_t *plan, bool as_json);
void ged_report_sessions(const Ged__V1__ListSessionsResponse *list, bool as_json);
void ged_report_checkpoint(const Ged__V1__CheckpointVariablesResponse *checkpoint, bool as_json);
void ged_report_stats(const Ged__V1__Stats *stats, bool as_json);

/* A message as --json prints it, with every field. */
json_t *ged_message_json(const ProtobufCMessage *message);
