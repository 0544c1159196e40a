/* One input queue of a training loop (loop_io.h): reassembles the client's stream of bytes into
 * batches, in a ring from which steps read them in place.
 *
 * Batch n stays until step n has finished. On the wire a batch is the sizes of its dynamic
 * dimensions, as int64, and then its tensors' bytes; messages may divide it anywhere. */
#pragma once
#include "core/api/message.h"
#include "session/run/ring.h"

typedef struct {
  const Ged__V1__PlanQueue *info; /* The queue as the plan has it. */
  ged_type_t *declared; /* The tensors' types as the client declared them. NULL until then. */
  size_t open;          /* How many declared extents are dynamic: given by each batch. */
  ged_ring_t ring;
  _Atomic uint64_t arrived; /* How many whole batches have come. */

  /* The batch that is arriving. It is read as a series of fields: first the dynamic extents, and
   * then one for each tensor. */
  int64_t *extents;
  struct ged_field {
    size_t offset, bytes; /* Within the batch's slot of the ring. */
  } * fields;
  size_t bytes, filled; /* Its size on the wire, as far as that is known; and how much has come. */
  size_t slot_bytes;    /* Its size in the ring, as far as that is known. */
  size_t field, into;   /* The field that is being filled, and how many of its bytes have come. */
} ged_queue_t;

/* Checks what the client will send against queue->info, which the caller has set. */
GED_MUST_USE ged_status_t ged_queue_declare(ged_queue_t *queue, const Ged__V1__PlanQueue *declared,
                                            ged_arena_t *arena);

/* Gives a declared queue its ring, which the caller destroys. */
GED_MUST_USE ged_status_t ged_queue_open(ged_queue_t *queue, size_t capacity, ged_budget_t *budget);

/* Copies bytes from the front of `data` into the arriving batch, up to the end of one field, and
 * advances `data`. The ring must have a free slot for that batch. */
GED_MUST_USE ged_status_t ged_queue_fill(ged_queue_t *queue, ProtobufCBinaryData *data);

/* The tensors of a batch that has arrived. */
void ged_queue_batch(const ged_queue_t *queue, uint64_t batch, const void **out_data,
                     ged_type_t *out_types);
