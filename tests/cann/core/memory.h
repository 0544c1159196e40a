/* Device memory and pinned host memory in the test double of CANN (tests/cann/README.md), with
 * checks of bounds and of races.
 *
 * A device allocation has an address that the host cannot read, as on hardware, and its bytes are
 * kept elsewhere. Each allocation also keeps a history of the accesses to it. A new access is a
 * race if it overlaps an earlier one, either of them writes, and the vector clocks (clock.h) do not
 * order the two. So a missing event is found even when the tasks happened to run in the right
 * order. */
#pragma once
#include "tests/cann/core/clock.h"
#include "tests/cann/core/region.h"
#include "tests/cann/core/state.h"

/* CLOBBER is an operator's write of garbage to the padding after a tensor. Two of those do not
 * conflict, since nobody wants the bytes. */
typedef enum { READ, WRITE, CLOBBER } effect_t;

typedef struct {
  effect_t effect;
  region_t region;
} access_t;

typedef struct {
  object_t object;
  char *address; /* As the program knows it. */
  char *bytes;   /* Where the data is: the same only if it is pinned. */
  size_t size;
  struct past_access *history;
  size_t history_count;
} allocation_t;

allocation_t *cann_allocate(kind_t kind, size_t size);
void cann_free(allocation_t *allocation);
size_t cann_memory_in_use(int device);

/* The bytes that an operator may write when it is given `size`: that rounded up to 32, and 32 more
 * on the chips that pad. */
size_t cann_padded(size_t size);

bool cann_is_device_address(const void *address); /* True even after it was freed. */
/* The live allocation that contains an address, its padding included, or NULL. */
allocation_t *cann_allocation_at(const void *address);

/* Where the host finds the data. Pageable memory gives itself, and freed device memory NULL. */
char *cann_bytes_at(const void *address);

/* Refuses a range that is not inside one live allocation of the current device or a pinned one. */
int cann_check_range(const void *address, size_t size, const char *what);
int cann_check_device_range(const void *address, size_t size, const char *what);

/* Adds an access by the call `name` to the history, and reports a race with each earlier access
 * that conflicts with it and does not happen before `clock`. */
void cann_track(const access_t *access, const char *name, const vclock_t *clock, epoch_t epoch);
/* The same for an access that the host makes now, in the current call. */
void cann_track_host(const access_t *access);

/* Drops the accesses that the host has waited for. Call it only when no task is queued. */
void cann_forget_history(void);
