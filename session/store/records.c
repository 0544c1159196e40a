/* Reads records and their files. */
#include "core/base/log.h"
#include "session/store/internal.h"

ged_digest_t ged_record_checksum(const char *session, const char *kind, const char *name,
                                 const char *part, const void *body, size_t size) {
  ged_digest_t fields[] = {ged_digest(session, strlen(session)), ged_digest(kind, strlen(kind)),
                           ged_digest(name, strlen(name)), ged_digest(part, strlen(part)),
                           ged_digest(body, size)};
  return ged_digest(fields, sizeof fields);
}

typedef struct {
  int64_t record;
  const char *plan;
} new_plan_t;

typedef struct {
  ged_store_t *store;
  const char *kind;
  ged_status_t (*visit)(void *context, ged_record_t *record);
  void *context;
  ged_arena_t arena;
  GED_VEC(new_plan_t) new_plans;
} tour_t;

static bool is_intact(const tour_t *tour, const ged_record_t *record, sqlite3_stmt *row) {
  ged_digest_t checksum = ged_record_checksum(record->session, tour->kind, record->name,
                                              record->part, record->body, record->size);
  const void *stored = sqlite3_column_blob(row, 4);
  return sqlite3_column_bytes(row, 4) == sizeof checksum &&
         memcmp(stored, &checksum, sizeof checksum) == 0;
}

static ged_status_t visit_row(void *context, sqlite3_stmt *row) {
  tour_t *tour = context;
  const char *plan = ged_row_text(row, 5);
  ged_record_t record = {ged_row_text(row, 0), ged_row_text(row, 1), ged_row_text(row, 2),
                         sqlite3_column_blob(row, 3)};
  record.size = (size_t)sqlite3_column_bytes(row, 3);
  record.plan = plan;
  record.has_plan = sqlite3_column_int(row, 6);
  record.is_damaged = !is_intact(tour, &record, row);
  tour->store->damages += record.is_damaged;
  GED_TRY(tour->visit(tour->context, &record));
  if (strcmp(plan, record.plan) != 0)
    GED_PUSH(
        &tour->arena, &tour->new_plans,
        (new_plan_t){sqlite3_column_int64(row, 7), ged_arena_strdup(&tour->arena, record.plan)});
  return GED_OK;
}

static ged_status_t hold_new_plans(void *context) {
  const tour_t *tour = context;
  for (size_t i = 0; i < tour->new_plans.size; i++) {
    const new_plan_t *change = &tour->new_plans.data[i];
    GED_TRY(ged_index_run(&tour->store->index, "UPDATE records SET plan = ? WHERE id = ?",
                          GED_SQL_VALUES({change->plan}, {.number = change->record})));
  }
  return GED_OK;
}

/* A plan that is not held can only cost a compile, so failing to hold it stops nothing. */
ged_status_t ged_store_each(ged_store_t *store, const char *kind,
                            ged_status_t (*visit)(void *context, ged_record_t *record),
                            void *context) {
  tour_t tour = {store, kind, visit, context};
  pthread_mutex_lock(&store->lock);
  ged_status_t status = ged_index_each(
      &store->index,
      "SELECT session, name, part, body, checksum, plan, plan IN (SELECT key FROM plans), id"
      " FROM records WHERE kind = ? ORDER BY id",
      GED_SQL_VALUES({kind}), visit_row, &tour);
  if (!status && tour.new_plans.size)
    ged_status_free(ged_index_write(&store->index, GED_WRITE_HINT, hold_new_plans, &tour));
  pthread_mutex_unlock(&store->lock);
  ged_arena_clear(&tour.arena);
  return status;
}

/* A file may also be missing because its holder was removed while it was being looked for. */
static ged_status_t report_damage(ged_store_t *store, const char *file, ged_status_t status) {
  pthread_mutex_lock(&store->lock);
  bool held = ged_store_is_held(store, file);
  pthread_mutex_unlock(&store->lock);
  if (!held) {
    ged_status_free(status);
    return ged_error(GED_ABORTED, "it was removed, or its session closed");
  }
  store->damages++;
  ged_log(GED_LOG_ERROR, "data_damaged", GED_FIELDS(GED_TEXT("file", file)),
          "a session has lost data: %s", ged_status_message(status));
  return status;
}

ged_status_t ged_store_read(ged_store_t *store, const ged_stored_t *file, ged_transfer_fn *sink,
                            void *context) {
  const char *name = file->digest.text;
  ged_digest_hex_t digest;
  ged_status_t status = ged_directory_read(&store->data, name, file->size, sink, context, &digest);
  if (!status && strcmp(digest.text, name) != 0)
    status = ged_error(GED_DATA_LOSS,
                       "its stored file data/%s is damaged: its checksum does not match", name);
  return ged_status_code(status) == GED_DATA_LOSS ? report_damage(store, name, status) : status;
}

ged_status_t ged_store_load(ged_store_t *store, const ged_stored_t *file, ged_budget_t *budget,
                            ged_blob_t **blob) {
  if (*blob) return GED_OK;
  ged_blob_t *loaded;
  GED_TRY(ged_blob_create(file->size, budget, "it", &loaded));
  loaded->digest = file->digest;
  ged_status_t status = ged_store_read(store, file, ged_to_memory, loaded->data);
  if (status)
    ged_blob_release(loaded);
  else
    *blob = loaded;
  return status;
}
