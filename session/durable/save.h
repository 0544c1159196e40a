/* Writes what a session holds into a draft. What they are given must not change meanwhile. */
#pragma once
#include "session/session.h"

void ged_save_session(ged_draft_t *draft, const ged_session_t *session);
void ged_save_membership(ged_draft_t *draft, const Ged__V1__JoinGroupRequest *request);

GED_MUST_USE ged_status_t ged_save_blob(ged_draft_t *draft, const ged_blob_t *blob);
void ged_save_blob_removal(ged_draft_t *draft, const char *digest);

/* A graph is its files and then its record. The files alone mend a graph that is stored already. */
GED_MUST_USE ged_status_t ged_save_graph_files(ged_draft_t *draft, const ged_source_t *source);
void ged_save_graph(ged_draft_t *draft, const Ged__V1__AddGraphRequest *request,
                    const ged_source_t *source);
void ged_save_binding(ged_draft_t *draft, const char *graph_id, const char *weight,
                      const ged_stored_t *file);
void ged_save_graph_removal(ged_draft_t *draft, const char *graph_id);

GED_MUST_USE ged_status_t ged_save_variable(ged_draft_t *draft, const ged_variable_t *variable,
                                            ged_stored_t *out_file);
void ged_save_variable_removal(ged_draft_t *draft, const char *name);
void ged_save_version(ged_draft_t *draft, uint64_t version);

/* Says that the stored value is about to be out of date, or takes that back. */
void ged_save_change(ged_draft_t *draft, const char *variable, uint64_t version);
void ged_save_change_removal(ged_draft_t *draft, const char *variable);
