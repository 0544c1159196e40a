/* Turns what a session holds (blobs, graphs, variables, its membership of a group) into records
 * of the state folder. Each function adds one change to a transaction (session/store/records.h);
 * restore.h reads the records back. They run on a disk thread, so what they are given must not
 * change meanwhile. */
#pragma once
#include "session/state/session.h"

void ged_save_session(ged_store_txn_t *txn, const ged_session_t *session);
void ged_save_membership(ged_store_txn_t *txn, const Ged__V1__JoinGroupRequest *request);

GED_MUST_USE ged_status_t ged_save_blob(ged_store_txn_t *txn, const ged_blob_t *blob);
void ged_save_blob_removal(ged_store_txn_t *txn, const char *digest);

/* A graph is its files and then its record. The files alone mend a graph that is stored already. */
GED_MUST_USE ged_status_t ged_save_graph_files(ged_store_txn_t *txn, const ged_source_t *source);
void ged_save_graph(ged_store_txn_t *txn, const Ged__V1__AddGraphRequest *request,
                    const ged_source_t *source);
void ged_save_binding(ged_store_txn_t *txn, const char *graph_id, const char *weight,
                      const ged_stored_t *file);
void ged_save_graph_removal(ged_store_txn_t *txn, const char *graph_id);

GED_MUST_USE ged_status_t ged_save_variable(ged_store_txn_t *txn, const ged_variable_t *variable,
                                            ged_stored_t *out_file);
void ged_save_variable_removal(ged_store_txn_t *txn, const char *name);
void ged_save_version(ged_store_txn_t *txn, uint64_t version);

/* Says that the stored value is about to be out of date, or takes that back. */
void ged_save_change(ged_store_txn_t *txn, const char *variable, uint64_t version);
void ged_save_change_removal(ged_store_txn_t *txn, const char *variable);
