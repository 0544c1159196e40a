/* Transactions on what sessions keep in the state folder (store.h).
 *
 * A session is stored as records: small protobuf messages in the SQLite index, one for each
 * graph, variable and so on. Large data lies in files that are named by their SHA-256. A record
 * holds the files that it needs, and a file is deleted with the last record that holds it, so
 * equal content is stored once. This layer does not know what a record means;
 * session/state/durable/ does. Calls are thread-safe, and may wait for the disk. */
#pragma once
#include "core/base/blob.h"
#include "session/store/files.h"
#include "session/store/store.h"

/* The kind of the record that a session must have before any other. */
#define GED_SESSION_RECORD "session"

/* Within a session, a record has a kind and a name, and may have *parts*: further messages under
 * that name, which are removed with it. */
typedef struct {
  const char *kind;
  const char *name,
      *part; /* NULL is the same as empty, and an empty part means the record itself. */
} ged_record_id_t;

/* Changes to a session, which happen together or not at all. For one thread at a time. */
typedef struct ged_store_txn ged_store_txn_t;

/* Calls `fill` with an empty transaction, and commits that unless it fails. GED_ABORTED if the
 * store has no such session. */
GED_MUST_USE ged_status_t ged_store_commit(ged_store_t *store, const char *session,
                                           ged_status_t (*fill)(void *context,
                                                                ged_store_txn_t *txn),
                                           void *context);

/* The changes that follow are to another session, and are left out if the store lacks that one.
 * The id is borrowed until the commit has ended. */
void ged_txn_switch_session(ged_store_txn_t *txn, const char *session);

/* Memory that lasts as long as the transaction. */
ged_arena_t *ged_txn_arena(ged_store_txn_t *txn);

/* Writes a file, for a record of the transaction to hold. If the store has that file already, it is
 * rewritten only if it is damaged. The blob must have its digest. */
GED_MUST_USE ged_status_t ged_txn_write_blob(ged_store_txn_t *txn, const ged_blob_t *blob);
GED_MUST_USE ged_status_t ged_txn_write(ged_store_txn_t *txn, size_t size, ged_transfer_fn *source,
                                        void *context, ged_digest_hex_t *out_digest);

/* Adds or replaces a record, which keeps its place in the order. Replacing the record itself drops
 * its parts. The body is copied, and the texts, here and below, are borrowed until the commit has
 * ended. */
void ged_txn_put(ged_store_txn_t *txn, ged_record_id_t id, const ProtobufCMessage *body);

/* Make the record that was put last hold a file or a plan, which keeps that from being deleted. The
 * file must be one that this transaction has written or that another of the session's records
 * holds. The plan need not be stored yet. */
void ged_txn_hold_file(ged_store_txn_t *txn, const char *digest);
void ged_txn_hold_plan(ged_store_txn_t *txn, const char *key);

/* These remove a record if it is there, or all of the session's. Both mark the transaction as
 * urgent (see below). */
void ged_txn_remove(ged_store_txn_t *txn, ged_record_id_t id);
void ged_txn_remove_all(ged_store_txn_t *txn);

/* Marks a transaction as urgent: if it writes no file, it is committed even if the disk is full. */
void ged_txn_mark_urgent(ged_store_txn_t *txn);

/* A stored record, as ged_store_each shows it. It lasts for one visit. */
typedef struct {
  const char *session, *name, *part;
  const void *body;
  size_t size;
  const char *plan; /* The key of the plan that it holds, or "". The visitor may change it. */
  bool has_plan;    /* Whether the store has the plan with that key. */
  bool is_damaged;  /* It has failed its checksum, so the body must not be used. */
} ged_record_t;

/* Visits all records of a kind, oldest first. The visitor must not call the store. */
GED_MUST_USE ged_status_t ged_store_each(ged_store_t *store, const char *kind,
                                         ged_status_t (*visit)(void *context, ged_record_t *record),
                                         void *context);

/* A file as a record names it. */
typedef struct {
  ged_digest_hex_t digest; /* Empty if there is none. */
  size_t size;
} ged_stored_t;

/* Passes a file to `sink`, which may be NULL. After GED_DATA_LOSS, what the sink got must not be
 * used. */
GED_MUST_USE ged_status_t ged_store_read(ged_store_t *store, const ged_stored_t *file,
                                         ged_transfer_fn *sink, void *context);

/* Reads a file into a hashed blob, unless *blob has it already. */
GED_MUST_USE ged_status_t ged_store_load(ged_store_t *store, const ged_stored_t *file,
                                         ged_budget_t *budget, ged_blob_t **blob);
