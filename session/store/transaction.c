/* Commits a transaction: its files first, and once they are durable, its records in one
 * transaction. A crash in between leaves only orphans. Until the end its files are pinned, so that
 * another commit which lets go of the same content does not remove them. */
#include <fcntl.h>
#include <unistd.h>

#include "core/api/message.h"
#include "session/store/internal.h"

/* Files are flushed some at a time, so that they share the file system's commits. */
enum { MAX_UNFLUSHED = 16 };

typedef GED_VEC(const char *) digests_t;

typedef struct {
  const char *session;
  ged_record_id_t id;
  ProtobufCBinaryData body; /* Without data, it is a removal. */
  digests_t files;
  const char *plan;
} change_t;

struct ged_store_txn {
  ged_store_t *store;
  const char *session;
  const char *current_session; /* Of the changes that are being added. */
  ged_arena_t arena;
  GED_VEC(change_t) changes;
  bool removes_all, urgent;
  digests_t pinned, released;
  ged_map_t written; /* By digest. */
  size_t unflushed_count;
  struct {
    ged_temporary_t file;
    const char *digest;
  } unflushed[MAX_UNFLUSHED];
};

ged_arena_t *ged_txn_arena(ged_store_txn_t *txn) { return &txn->arena; }

void ged_txn_switch_session(ged_store_txn_t *txn, const char *session) {
  txn->current_session = session;
}

/* NULL if the transaction has that file already. */
static const char *pin(ged_store_txn_t *txn, const char *digest) {
  if (ged_map_get(&txn->written, digest)) return NULL;
  char *copy = ged_arena_strdup(&txn->arena, digest);
  ged_map_put(&txn->written, &txn->arena, copy, copy);
  GED_PUSH(&txn->arena, &txn->pinned, copy);
  pthread_mutex_lock(&txn->store->lock);
  ged_refcount_add(&txn->store->pins, copy);
  pthread_mutex_unlock(&txn->store->lock);
  return copy;
}

/* Publishes the files that are waiting or, after a failure, which it passes on, drops them. */
static ged_status_t settle_files(ged_store_txn_t *txn, ged_status_t status) {
  ged_store_t *store = txn->store;
  for (size_t i = 0; i < txn->unflushed_count && !status; i++)
    status = ged_directory_flush(&store->data, &txn->unflushed[i].file);
  for (size_t i = 0; i < txn->unflushed_count; i++) {
    ged_temporary_t *file = &txn->unflushed[i].file;
    pthread_mutex_lock(&store->lock);
    if (!status) status = ged_store_publish(store, &store->data, file, txn->unflushed[i].digest);
    pthread_mutex_unlock(&store->lock);
    ged_directory_discard(&store->data, file);
  }
  txn->unflushed_count = 0;
  return status;
}

static ged_status_t queue_file(ged_store_txn_t *txn, const ged_temporary_t *file,
                               const char *digest) {
  txn->unflushed[txn->unflushed_count].file = *file;
  txn->unflushed[txn->unflushed_count++].digest = digest;
  return txn->unflushed_count == MAX_UNFLUSHED ? settle_files(txn, GED_OK) : GED_OK;
}

static ged_status_t compare(void *expected, size_t offset, void *data, size_t size) {
  if (memcmp((const char *)expected + offset, data, size) == 0) return GED_OK;
  return ged_error(GED_DATA_LOSS, "it differs");
}

ged_status_t ged_txn_write_blob(ged_store_txn_t *txn, const ged_blob_t *blob) {
  const ged_directory_t *directory = &txn->store->data;
  const char *digest = pin(txn, blob->digest.text);
  if (!digest) return GED_OK;
  ged_status_t differs =
      ged_directory_read(directory, digest, blob->size, compare, blob->data, NULL);
  if (!differs) return GED_OK;
  ged_status_free(differs);
  ged_temporary_t file;
  GED_TRY(ged_directory_write(directory, blob->size, ged_from_memory, blob->data, NULL, &file));
  return queue_file(txn, &file, digest);
}

ged_status_t ged_txn_write(ged_store_txn_t *txn, size_t size, ged_transfer_fn *source,
                           void *context, ged_digest_hex_t *out_digest) {
  ged_temporary_t file;
  GED_TRY(ged_directory_write(&txn->store->data, size, source, context, out_digest, &file));
  const char *digest = pin(txn, out_digest->text);
  if (digest) return queue_file(txn, &file, digest);
  ged_directory_discard(&txn->store->data, &file);
  return GED_OK;
}

static change_t *add_change(ged_store_txn_t *txn, ged_record_id_t id) {
  id = (ged_record_id_t){id.kind, id.name ? id.name : "", id.part ? id.part : ""};
  GED_PUSH(&txn->arena, &txn->changes, (change_t){txn->current_session, id, .plan = ""});
  return &txn->changes.data[txn->changes.size - 1];
}

void ged_txn_put(ged_store_txn_t *txn, ged_record_id_t id, const ProtobufCMessage *body) {
  add_change(txn, id)->body = ged_message_pack(&txn->arena, body);
}

void ged_txn_hold_file(ged_store_txn_t *txn, const char *digest) {
  GED_PUSH(&txn->arena, &txn->changes.data[txn->changes.size - 1].files, digest);
}

void ged_txn_hold_plan(ged_store_txn_t *txn, const char *key) {
  txn->changes.data[txn->changes.size - 1].plan = key;
}

void ged_txn_remove(ged_store_txn_t *txn, ged_record_id_t id) {
  add_change(txn, id);
  txn->urgent = true;
}

void ged_txn_remove_all(ged_store_txn_t *txn) { txn->removes_all = true; }

void ged_txn_mark_urgent(ged_store_txn_t *txn) { txn->urgent = true; }

static ged_status_t note_released(void *context, sqlite3_stmt *row) {
  ged_store_txn_t *txn = context;
  GED_PUSH(&txn->arena, &txn->released, ged_arena_strdup(&txn->arena, ged_row_text(row, 0)));
  return GED_OK;
}

/* A plan was in use until it was let go of. */
static ged_status_t touch_plan(void *store, sqlite3_stmt *row) {
  const char *key = ged_row_text(row, 0);
  return *key ? ged_store_touch_plan(store, key) : GED_OK;
}

static ged_status_t remove_all(ged_store_txn_t *txn) {
  ged_index_t *index = &txn->store->index;
  const ged_sql_value_t values[] = {{txn->session}};
  GED_TRY(ged_index_each(index, "SELECT file FROM records, holds ON record = id WHERE session = ?",
                         values, note_released, txn));
  return ged_index_each(index, "DELETE FROM records WHERE session = ? RETURNING plan", values,
                        touch_plan, txn->store);
}

static ged_status_t put(ged_store_txn_t *txn, const change_t *change) {
  ged_index_t *index = &txn->store->index;
  const ged_record_id_t *id = &change->id;
  ged_digest_t checksum = ged_record_checksum(change->session, id->kind, id->name, id->part,
                                              change->body.data, change->body.len);
  int64_t record;
  GED_TRY(ged_index_number(
      index,
      "INSERT INTO records VALUES(NULL, ?, ?, ?, ?, ?, ?, nullif(?, '')) ON CONFLICT DO UPDATE SET"
      " body = excluded.body, checksum = excluded.checksum, plan = excluded.plan RETURNING id",
      GED_SQL_VALUES({change->session}, {id->kind}, {id->name}, {id->part},
                     {NULL, change->body.data, (int64_t)change->body.len},
                     {NULL, &checksum, sizeof checksum}, {change->plan}),
      &record));
  for (size_t i = 0; i < change->files.size; i++)
    GED_TRY(ged_index_run(index, "INSERT OR IGNORE INTO holds VALUES(?, ?)",
                          GED_SQL_VALUES({.number = record}, {change->files.data[i]})));
  return GED_OK;
}

/* A part is one row, and a whole is all the rows of its name. */
#define ROWS "session = ?1 AND kind = ?2 AND name = ?3 AND part >= ?4 AND part <= ?5"

static ged_status_t apply(ged_store_txn_t *txn, const change_t *change) {
  ged_index_t *index = &txn->store->index;
  const ged_record_id_t *id = &change->id;
  const char *last_part = *id->part ? id->part : "\xff"; /* No UTF-8 text sorts after it. */
  const ged_sql_value_t values[] = {{change->session}, {id->kind},  {id->name},
                                    {id->part},        {last_part}, {.number = !change->body.data}};
  GED_TRY(ged_index_each(index,
                         "DELETE FROM holds WHERE record IN (SELECT id FROM records WHERE " ROWS
                         ") RETURNING file",
                         values, note_released, txn));
  GED_TRY(ged_index_each(index,
                         "DELETE FROM records WHERE " ROWS " AND (?6 OR part != ?4) RETURNING plan",
                         values, touch_plan, txn->store));
  return change->body.data ? put(txn, change) : GED_OK;
}

static ged_status_t find_session(ged_store_txn_t *txn, const char *session, bool *out_found) {
  int64_t found;
  ged_status_t status =
      ged_index_number(&txn->store->index, "SELECT 1 FROM records WHERE session = ? AND kind = ?",
                       GED_SQL_VALUES({session}, {GED_SESSION_RECORD}), &found);
  *out_found = found > 0;
  return status;
}

static ged_status_t write_records(void *context) {
  ged_store_txn_t *txn = context;
  if (txn->removes_all) return remove_all(txn);
  for (size_t i = 0; i < txn->changes.size; i++) {
    const change_t *change = &txn->changes.data[i];
    bool applies = change->session == txn->session;
    if (!applies) GED_TRY(find_session(txn, change->session, &applies));
    if (applies) GED_TRY(apply(txn, change));
  }
  bool found;
  GED_TRY(find_session(txn, txn->session, &found));
  return found ? GED_OK : ged_error(GED_ABORTED, "the session was closed");
}

/* Freeing a large file takes a while. A descriptor puts that off until the lock is given back. */
static void collect(ged_store_t *store, const digests_t *files) {
  for (size_t i = 0; i < files->size; i++) {
    pthread_mutex_lock(&store->lock);
    bool held = ged_store_is_held(store, files->data[i]);
    int fd = held ? -1 : openat(store->data.fd, files->data[i], O_PATH | O_CLOEXEC);
    if (!held) ged_store_unlink(store, &store->data, files->data[i]);
    pthread_mutex_unlock(&store->lock);
    if (fd >= 0) close(fd);
  }
}

ged_status_t ged_store_commit(ged_store_t *store, const char *session,
                              ged_status_t (*fill)(void *context, ged_store_txn_t *txn),
                              void *context) {
  ged_store_txn_t txn = {store, session, session};
  ged_status_t status = settle_files(&txn, fill(context, &txn));
  if (!status && txn.pinned.size) status = ged_directory_sync(&store->data);
  bool needs_room = txn.pinned.size || (txn.changes.size && !txn.urgent);
  ged_write_kind_t kind = needs_room ? GED_WRITE_DURABLE : GED_WRITE_URGENT;
  pthread_mutex_lock(&store->lock);
  if (!status) status = ged_index_write(&store->index, kind, write_records, &txn);
  for (size_t i = 0; i < txn.pinned.size; i++)
    ged_refcount_remove(&store->pins, txn.pinned.data[i]);
  pthread_mutex_unlock(&store->lock);
  /* After a fault of the disk, only the next start can tell whether the commit got through. */
  if (ged_status_code(status) != GED_INTERNAL) collect(store, &txn.pinned);
  collect(store, &txn.released);
  ged_store_trim(store);
  ged_arena_clear(&txn.arena);
  return status;
}
