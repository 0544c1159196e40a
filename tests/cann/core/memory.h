/* Device and pinned memory, and the history of its accesses, which finds races. */
#pragma once
#include "tests/cann/core/clock.h"
#include "tests/cann/core/region.h"
#include "tests/cann/core/state.h"

/* A clobber spoils a block's padding. Two of them do not conflict, since nobody wants the bytes. */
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

/* What a block of `size` bytes owns, by the arena rule. */
size_t cann_padded(size_t size);

bool cann_is_device_address(const void *address); /* Whether freed or not. */
allocation_t *cann_allocation_at(const void *address);

/* Where the host finds the data. Pageable memory gives itself, and freed device memory NULL. */
char *cann_bytes_at(const void *address);

/* Refuses a range that is not inside one live allocation of the current device or a pinned one. */
int cann_check_range(const void *address, size_t size, const char *what);
int cann_check_device_range(const void *address, size_t size, const char *what);

/* Blames `name` for each earlier access that conflicts and that `clock` does not follow. */
void cann_track(const access_t *access, const char *name, const vclock_t *clock, moment_t moment);
void cann_track_host(const access_t *access);

/* Drops the accesses that the host has waited for. Call it only when no task is queued. */
void cann_forget_history(void);
