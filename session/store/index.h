/* The SQLite database of the state folder, which lists the stored records (small messages that
 * describe sessions: see records.h), files and plans.
 *
 * This module opens it, checks its format version, caches prepared statements, and turns SQLite's
 * errors into statuses. It also keeps some disk space in reserve, so that a session can still be
 * deleted when the disk is full. For one thread at a time: the store's mutex guards it. */
#pragma once
#include <sqlite3.h>

#include "core/base/map.h"
#include "session/store/files.h"

typedef struct {
  sqlite3 *db;
  const ged_directory_t *folder;
  ged_arena_t arena;
  ged_map_t statements; /* Prepared, by their text. */
  bool has_reserve;     /* Whether that disk space is set aside now. */
  bool is_new;          /* Opening it has made its tables. */
} ged_index_t;

/* A statement's parameter. With neither text nor bytes, it is the number. */
typedef struct {
  const char *text;
  const void *bytes;
  int64_t number; /* Or the count of the bytes. */
} ged_sql_value_t;

#define GED_SQL_VALUES(...) ((const ged_sql_value_t[]){__VA_ARGS__})

/* Opens or creates the database at `path`. It refuses a newer format, and leaves it untouched.
 * `folder` is borrowed. Whatever the result, the caller closes the index, which it had zeroed. */
GED_MUST_USE ged_status_t ged_index_open(ged_index_t *index, const char *path,
                                         const ged_directory_t *folder);
void ged_index_close(ged_index_t *index);

/* Runs a statement, whose text is a constant, and calls `visit` for each row unless it is NULL. */
GED_MUST_USE ged_status_t ged_index_each(ged_index_t *index, const char *sql,
                                         const ged_sql_value_t *values,
                                         ged_status_t (*visit)(void *context, sqlite3_stmt *row),
                                         void *context);
GED_MUST_USE ged_status_t ged_index_run(ged_index_t *index, const char *sql,
                                        const ged_sql_value_t *values);

/* The number that a query gives, or -1 if it gives no row. */
GED_MUST_USE ged_status_t ged_index_number(ged_index_t *index, const char *sql,
                                           const ged_sql_value_t *values, int64_t *out);

/* A column's text. Never NULL, even in a damaged row. */
const char *ged_row_text(sqlite3_stmt *row, int column);

typedef enum {
  GED_WRITE_HINT,    /* A power cut may undo it. */
  GED_WRITE_DURABLE, /* It is on the disk. */
  GED_WRITE_URGENT,  /* Durable too, and on a full disk it may use the reserve. */
} ged_write_kind_t;

/* Calls `write`, perhaps twice, within a transaction. */
GED_MUST_USE ged_status_t ged_index_write(ged_index_t *index, ged_write_kind_t kind,
                                          ged_status_t (*write)(void *context), void *context);
