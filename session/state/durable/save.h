/* Turns what a session holds (blobs, graphs, variables, its membership of a group) into records:
 * the small messages in the state folder's index that kinds.h lists. Each function adds one change
 * to a transaction (session/store/records.h); restore.h reads the records back. They run on a disk
 * thread, so what they are given must not change meanwhile. */
#pragma once
#include "session/state/session.h"

void ged_save_session(ged_store_txn_t *txn, const ged_session_t *session);
void ged_save_membership(ged_store_txn_t *txn, const Ged__V1__JoinGroupRequest *request);

GED_MUST_USE ged_status_t ged_save_blob(ged_store_txn_t *txn, const ged_blob_t *blob);
void ged_save_blob_removal(ged_store_txn_t *txn, const char *digest);

/* To save a graph, write its files (the model and its weights) and then its record. Writing the
 * files alone repairs those of a graph that is stored already. */
GED_MUST_USE ged_status_t ged_save_graph_files(ged_store_txn_t *txn, const ged_source_t *source);
void ged_save_graph(ged_store_txn_t *txn, const Ged__V1__AddGraphRequest *request,
                    const ged_source_t *source);
/* Records that a weight got its values from `file` after the graph was added. */
void ged_save_binding(ged_store_txn_t *txn, const char *graph_id, const char *weight,
                      const ged_stored_t *file);
void ged_save_graph_removal(ged_store_txn_t *txn, const char *graph_id);

GED_MUST_USE ged_status_t ged_save_variable(ged_store_txn_t *txn, const ged_variable_t *variable,
                                            ged_stored_t *out_file);
void ged_save_variable_removal(ged_store_txn_t *txn, const char *name);
void ged_save_version(ged_store_txn_t *txn, uint64_t version);

/* Add and remove the note that steps are about to change a variable from `version` on, so that its
 * stored value is out of date (GED_CHANGED_PART in kinds.h). */
void ged_save_change(ged_store_txn_t *txn, const char *variable, uint64_t version);
void ged_save_change_removal(ged_store_txn_t *txn, const char *variable);
