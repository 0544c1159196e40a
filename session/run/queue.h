/* One input queue of a training loop (loop_io.h): reassembles the client's stream of bytes into
 * batches, in a ring from which steps read them in place.
 *
 * Batch n stays until step n has finished. On the wire a batch is the sizes of its dynamic
 * dimensions, as int64, and then its tensors' bytes; messages may divide it anywhere. */
#pragma once
#include "core/api/message.h"
#include "session/run/ring.h"

typedef struct {
  const Ged__V1__PlanQueue *info;
  ged_type_t *declared; /* NULL until the client has declared it. */
  size_t open;          /* How many of the declared extents are. */
  ged_ring_t ring;
  _Atomic uint64_t arrived; /* Whole batches. */

  /* The batch that is arriving. Its first field is the extents that the plan leaves dynamic, and
   * its tensors follow. */
  int64_t *extents;
  struct ged_field {
    size_t offset, bytes; /* In its slot. */
  } * fields;
  size_t bytes, filled; /* On the wire, as far as they are known; and how many have come. */
  size_t slot_bytes;    /* In memory, likewise. */
  size_t field, into;   /* The one that is being filled, and how far. */
} ged_queue_t;

/* Checks what the client will send against the plan's queue, which is set. */
GED_MUST_USE ged_status_t ged_queue_declare(ged_queue_t *queue, const Ged__V1__PlanQueue *declared,
                                            ged_arena_t *arena);

/* Gives a declared queue its ring, which the caller destroys. */
GED_MUST_USE ged_status_t ged_queue_open(ged_queue_t *queue, size_t capacity, ged_budget_t *budget);

/* Takes some of the bytes, of one batch at most, and removes them. There must be room for it. */
GED_MUST_USE ged_status_t ged_queue_fill(ged_queue_t *queue, ProtobufCBinaryData *data);

/* The tensors of a batch that has arrived. */
void ged_queue_batch(const ged_queue_t *queue, uint64_t batch, const void **out_data,
                     ged_type_t *out_types);
