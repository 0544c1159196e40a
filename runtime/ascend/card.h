/* The Ascend devices of this process, each a card. */
#pragma once
#include <pthread.h>
#include <sys/queue.h>

#include "runtime/ascend/cann.h"
#include "runtime/device.h"

enum { GED_CONSTANT_ZEROS = 4095 };

typedef struct ged_card {
  ged_device_t common;
  struct ged_cards *all;
  const ged_cann_t *cann;
  int32_t id;
  bool is_set;
  aclrtContext context; /* For memory and for preparing, on any thread. NULL until it is opened. */
  char *constants;      /* On the device: a byte of 1, and then GED_CONSTANT_ZEROS bytes of 0. */
  ged_memory_t memory, pinned;
  uint64_t tickets, tickets_served; /* The order of its HCCL calls, under the meeting's lock. */
} ged_card_t;

typedef struct ged_cards {
  ged_cann_t cann;
  bool initialised;
  ged_device_t *host;
  pthread_mutex_t opening;

  pthread_mutex_t
      meeting; /* For ranks that wait for one another, and threads that wait for them. */
  pthread_cond_t changed;

  pthread_mutex_t capturing; /* For the list. */
  LIST_HEAD(, ged_capture) captures;

  uint32_t count;
  ged_card_t *cards; /* In the order of the ranks. */
} ged_cards_t;

/* CANN's current context is the thread's, and threads come and go among contexts. So whatever the
 * executor or a session calls enters one first. */
static inline GED_MUST_USE ged_status_t ged_card_enter(const ged_card_t *card,
                                                       aclrtContext context) {
  return GED_CANN(card->cann, aclrtSetCurrentContext, context);
}

/* Giving something back cannot fail for its owner, so a failure is only logged. */
void ged_card_note(const ged_card_t *card, ged_status_t status);
#define GED_RELEASE(card, name, ...) ged_card_note(card, GED_CANN((card)->cann, name, __VA_ARGS__))

/* Enters a context for such calls. */
void ged_card_enter_to_release(const ged_card_t *card, aclrtContext context);

/* Makes a context and enters it, with deterministic operators. After a failure too, *out is to be
 * destroyed unless it is NULL. */
GED_MUST_USE ged_status_t ged_card_create_context(const ged_card_t *card, aclrtContext *out);

/* memory.c: sets the card's two memories. */
void ged_card_init_memory(ged_card_t *card);

/* With the card's context current: makes its constants. */
GED_MUST_USE ged_status_t ged_card_make_constants(ged_card_t *card);

/* These queue the setting of pinned bytes, to 1 or to 0, as copies of the constants.
 * aclrtMemsetAsync would set host memory at once, outside the stream and any capture. */
GED_MUST_USE ged_status_t ged_card_queue_mark(const ged_card_t *card, void *byte,
                                              aclrtStream stream);
GED_MUST_USE ged_status_t ged_card_queue_clear(const ged_card_t *card, char *bytes, size_t count,
                                               aclrtStream stream);

int ged_memcpy_kind(ged_direction_t direction);
