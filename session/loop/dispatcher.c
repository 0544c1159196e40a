#include "session/loop/dispatcher.h"

#include "core/base/alloc.h"

typedef struct {
  void (*destroy)(void *object);
  void *object;
} garbage_t;

/* The disposals that one call of ged_expedite_disposals waits for. */
typedef struct {
  ged_job_t job;
  ged_event_t done;
  size_t unfinished; /* Its job, and the disposals that workers had begun. */
  ged_arena_t arena;
  GED_VEC(garbage_t) garbage; /* What the job frees, the newest first. */
} batch_t;

typedef struct ged_disposal {
  ged_job_t job;
  garbage_t garbage;
  atomic_bool is_taken; /* By its worker, or by a batch. */
  bool is_hastened;
  batch_t *waiter; /* The batch that waits for its worker, or NULL. */
  LIST_ENTRY(ged_disposal) link;
} disposal_t;

static void finish_part(void *data) {
  batch_t *batch = data;
  if (--batch->unfinished) return;
  batch->done.handle(batch->done.data);
  free(batch);
}

static bool dispose(void *data, ged_context_t *context) {
  (void)context;
  disposal_t *disposal = data;
  if (!atomic_exchange(&disposal->is_taken, true))
    disposal->garbage.destroy(disposal->garbage.object);
  return false;
}

static void disposed(void *data) {
  disposal_t *disposal = data;
  LIST_REMOVE(disposal, link);
  if (disposal->waiter) finish_part(disposal->waiter);
  free(disposal);
}

void ged_dispose(ged_dispatcher_t *dispatcher, void (*destroy)(void *object), void *object) {
  disposal_t *disposal = GED_CALLOC(disposal_t);
  *disposal = (disposal_t){{dispose, {disposed, disposal}}, {destroy, object}};
  LIST_INSERT_HEAD(&dispatcher->disposals, disposal, link);
  dispatcher->submit(dispatcher, &disposal->job);
}

static bool dispose_batch(void *data, ged_context_t *context) {
  (void)context;
  batch_t *batch = data;
  for (size_t i = batch->garbage.size; i-- > 0;)
    batch->garbage.data[i].destroy(batch->garbage.data[i].object);
  ged_arena_clear(&batch->arena);
  return false;
}

bool ged_expedite_disposals(ged_dispatcher_t *dispatcher, ged_event_t done) {
  batch_t *batch = GED_CALLOC(batch_t);
  *batch = (batch_t){{dispose_batch, {finish_part, batch}, .is_disk_work = true}, done};
  for (disposal_t *each = LIST_FIRST(&dispatcher->disposals); each; each = LIST_NEXT(each, link)) {
    if (each->is_hastened) continue;
    each->is_hastened = true;
    if (atomic_exchange(&each->is_taken, true)) {
      each->waiter = batch;
      batch->unfinished++;
    } else {
      GED_PUSH(&batch->arena, &batch->garbage, each->garbage);
    }
  }
  if (batch->garbage.size) {
    batch->unfinished++;
    dispatcher->submit(dispatcher, &batch->job);
  }
  if (batch->unfinished) return true;
  free(batch);
  return false;
}

static void release_blob(void *blob) { ged_blob_release(blob); }

void ged_dispose_blob(ged_dispatcher_t *dispatcher, ged_blob_t *blob) {
  if (blob) ged_dispose(dispatcher, release_blob, blob);
}
