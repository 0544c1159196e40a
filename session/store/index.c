#include "session/store/index.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

enum { FORMAT_VERSION = 1, APPLICATION_ID = 0x67656430 /* "ged0" */ };

/* Removing something takes room in the index before it frees any, so a file holds some back. */
enum { RESERVE_BYTES = 512 << 10 };
static const char index_name[] = "index.db", reserve_name[] = "reserve";

/* The exclusive mode needs no shared memory, which would fault on a full disk. The log starts over
 * well before it has the size of the reserve. */
static const char settings[] = "PRAGMA journal_mode = WAL;"
                               "PRAGMA wal_autocheckpoint = 64;"
                               "PRAGMA journal_size_limit = 1048576;"
                               "PRAGMA temp_store = MEMORY;"
                               "PRAGMA foreign_keys = ON;";

/* docs/store.md says what each table means. */
static const char schema[] =
    "CREATE TABLE records(id INTEGER PRIMARY KEY, session TEXT NOT NULL, kind TEXT NOT NULL,"
    "  name TEXT NOT NULL, part TEXT NOT NULL, body BLOB NOT NULL, checksum BLOB NOT NULL,"
    "  plan TEXT, UNIQUE(session, kind, name, part));"
    "CREATE INDEX records_by_plan ON records(plan) WHERE plan IS NOT NULL;"
    "CREATE TABLE holds(record INTEGER NOT NULL REFERENCES records ON DELETE CASCADE,"
    "  file TEXT NOT NULL, PRIMARY KEY(record, file)) WITHOUT ROWID;"
    "CREATE INDEX holds_by_file ON holds(file);"
    "CREATE TABLE plans(key TEXT PRIMARY KEY, size INTEGER NOT NULL, used INTEGER NOT NULL)"
    "  WITHOUT ROWID;"
    "CREATE INDEX plans_by_use ON plans(used);"
    "CREATE TABLE names(id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, parts TEXT NOT NULL);";

/* The errno of a write that has failed, which sqlite3_system_errno lacks after a COMMIT. A
 * transaction writes to the log, or before there is one, to the database. */
static int write_errno(const ged_index_t *index) {
  sqlite3_file *file = NULL;
  int system = 0;
  sqlite3_file_control(index->db, "main", SQLITE_FCNTL_JOURNAL_POINTER, (void *)&file);
  if (file && file->pMethods) file->pMethods->xFileControl(file, SQLITE_FCNTL_LAST_ERRNO, &system);
  if (!system) sqlite3_file_control(index->db, "main", SQLITE_FCNTL_LAST_ERRNO, &system);
  return system;
}

/* After a failed write nothing is committed. After any other fault of the disk, such as a failed
 * flush, the next start may find the transaction in the log. So that never counts as a full disk,
 * which promises that nothing has changed. */
static ged_status_t check(const ged_index_t *index, int result) {
  int system = 0;
  switch (result) {
  case SQLITE_OK:
  case SQLITE_DONE: return GED_OK;
  case SQLITE_CORRUPT:
  case SQLITE_NOTADB:
    return ged_error(GED_DATA_LOSS, "%s is damaged: %s", index_name, sqlite3_errmsg(index->db));
  case SQLITE_BUSY:
    return ged_error(GED_ALREADY_EXISTS, "its %s is in use by another program", index_name);
  case SQLITE_FULL: system = ENOSPC; break;
  case SQLITE_CANTOPEN: system = sqlite3_system_errno(index->db); break;
  case SQLITE_IOERR:
    if (sqlite3_extended_errcode(index->db) == SQLITE_IOERR_WRITE) system = write_errno(index);
    break;
  default: break;
  }
  errno = system;
  return system ? ged_disk_error("use", index_name)
                : ged_error(GED_INTERNAL, "%s: %s", index_name, sqlite3_errmsg(index->db));
}

static ged_status_t run_script(ged_index_t *index, const char *sql) {
  return check(index, sqlite3_exec(index->db, sql, NULL, NULL, NULL));
}

static int bind_value(sqlite3_stmt *statement, int position, const ged_sql_value_t *value) {
  if (value->text) return sqlite3_bind_text(statement, position, value->text, -1, SQLITE_STATIC);
  if (!value->bytes) return sqlite3_bind_int64(statement, position, value->number);
  return sqlite3_bind_blob64(statement, position, value->bytes, (uint64_t)value->number,
                             SQLITE_STATIC);
}

ged_status_t ged_index_each(ged_index_t *index, const char *sql, const ged_sql_value_t *values,
                            ged_status_t (*visit)(void *context, sqlite3_stmt *row),
                            void *context) {
  sqlite3_stmt *statement = ged_map_get(&index->statements, sql);
  if (!statement) {
    GED_TRY(check(index, sqlite3_prepare_v2(index->db, sql, -1, &statement, NULL)));
    ged_map_put(&index->statements, &index->arena, sql, statement);
  }
  for (int i = 0; values && i < sqlite3_bind_parameter_count(statement); i++)
    GED_TRY(check(index, bind_value(statement, i + 1, &values[i])));
  ged_status_t status = GED_OK;
  int result;
  while (!status && (result = sqlite3_step(statement)) == SQLITE_ROW)
    if (visit) status = visit(context, statement);
  if (!status) status = check(index, result);
  sqlite3_reset(statement);
  return status;
}

ged_status_t ged_index_run(ged_index_t *index, const char *sql, const ged_sql_value_t *values) {
  return ged_index_each(index, sql, values, NULL, NULL);
}

static ged_status_t take_number(void *out, sqlite3_stmt *row) {
  *(int64_t *)out = sqlite3_column_int64(row, 0);
  return GED_OK;
}

ged_status_t ged_index_number(ged_index_t *index, const char *sql, const ged_sql_value_t *values,
                              int64_t *out) {
  *out = -1;
  return ged_index_each(index, sql, values, take_number, out);
}

const char *ged_row_text(sqlite3_stmt *row, int column) {
  const char *text = (const char *)sqlite3_column_text(row, column);
  return text ? text : "";
}

static ged_status_t keep_reserve(ged_index_t *index) {
  if (index->has_reserve) return GED_OK;
  int fd = openat(index->folder->fd, reserve_name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0) return ged_disk_error("make", reserve_name);
  errno = posix_fallocate(fd, 0, RESERVE_BYTES);
  ged_status_t status = errno ? ged_disk_error("make", reserve_name) : GED_OK;
  close(fd);
  index->has_reserve = !status;
  return status;
}

static ged_status_t transact(ged_index_t *index, bool durable, ged_status_t (*write)(void *context),
                             void *context) {
  GED_TRY(run_script(index, durable ? "PRAGMA synchronous = FULL; BEGIN"
                                    : "PRAGMA synchronous = NORMAL; BEGIN"));
  ged_status_t status = write(context);
  if (!status) status = ged_index_run(index, "COMMIT", NULL);
  if (!sqlite3_get_autocommit(index->db)) ged_status_free(ged_index_run(index, "ROLLBACK", NULL));
  return status;
}

ged_status_t ged_index_write(ged_index_t *index, ged_write_kind_t kind,
                             ged_status_t (*write)(void *context), void *context) {
  if (kind != GED_WRITE_URGENT) GED_TRY(keep_reserve(index));
  ged_status_t status = transact(index, kind != GED_WRITE_HINT, write, context);
  if (kind != GED_WRITE_URGENT || ged_status_code(status) != GED_RESOURCE_EXHAUSTED) return status;
  ged_status_free(status);
  unlinkat(index->folder->fd, reserve_name, 0);
  index->has_reserve = false;
  sqlite3_wal_checkpoint_v2(index->db, NULL, SQLITE_CHECKPOINT_RESTART, NULL, NULL);
  return transact(index, true, write, context);
}

static ged_status_t check_format(ged_index_t *index) {
  int64_t version, application, tables;
  GED_TRY(ged_index_number(index, "PRAGMA user_version", NULL, &version));
  GED_TRY(ged_index_number(index, "PRAGMA application_id", NULL, &application));
  GED_TRY(ged_index_number(index, "SELECT count(*) FROM sqlite_schema", NULL, &tables));
  index->is_new = !tables && !version;
  if (index->is_new) return GED_OK;
  if (application != APPLICATION_ID || version < 1)
    return ged_error(GED_FAILED_PRECONDITION, "its %s is not ged's", index_name);
  if (version <= FORMAT_VERSION) return GED_OK;
  return ged_error(GED_UNIMPLEMENTED,
                   "it has format version %" PRId64 ", from a newer ged; this one reads up to %d",
                   version, FORMAT_VERSION);
}

static ged_status_t refuse_unlisted(void *context, const char *name) {
  (void)context, (void)name;
  return ged_error(
      GED_DATA_LOSS,
      "its %s is missing or empty; restore a backup, or empty the folder to start anew",
      index_name);
}

/* A new index would make orphans of all that a lost one listed, and they would be swept away. */
static ged_status_t create_tables(ged_index_t *index) {
  ged_directory_t data;
  GED_TRY(ged_directory_open(index->folder, "data", &data));
  ged_status_t status = ged_directory_each(&data, refuse_unlisted, NULL);
  ged_directory_close(&data);
  if (status) return status;
  const char *script = ged_arena_printf(
      &index->arena, "BEGIN; %s PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT;",
      schema, APPLICATION_ID, FORMAT_VERSION);
  return run_script(index, script);
}

/* The file is made here for its mode, which SQLite gives its log too. */
ged_status_t ged_index_open(ged_index_t *index, const char *path, const ged_directory_t *folder) {
  index->folder = folder;
  int fd = openat(folder->fd, index_name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0) return ged_disk_error("open", index_name);
  close(fd);
  const char *file = ged_arena_printf(&index->arena, "%s%s/%s", *path == '/' ? "" : "./", path,
                                      index_name); /* So that it is never taken for a URI. */
  int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
  GED_TRY(check(index, sqlite3_open_v2(file, &index->db, flags, NULL)));
  GED_TRY(run_script(index, "PRAGMA locking_mode = EXCLUSIVE"));
  GED_TRY(check_format(index));
  GED_TRY(run_script(index, settings));
  if (index->is_new) GED_TRY(create_tables(index));
  ged_status_free(keep_reserve(index)); /* A full disk can still be read, and tidied. */
  return GED_OK;
}

void ged_index_close(ged_index_t *index) {
  for (sqlite3_stmt *each; index->db && (each = sqlite3_next_stmt(index->db, NULL));)
    sqlite3_finalize(each);
  sqlite3_close(index->db);
  ged_arena_clear(&index->arena);
}
