/* A region of zeroed memory that is freed at once. Not thread-safe.
 *
 * Bookkeeping that grows in step with the input uses ged_arena_alloc, which cannot fail: it
 * overdraws the budget instead, and the owner polls ged_arena_check. A size that the input merely
 * states (a tensor's, say) goes through ged_arena_try_alloc, which reserves first. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "core/base/budget.h"
#include "core/base/status.h"

/* Zero-initialise it, then set `budget` if there is one. */
typedef struct {
  ged_budget_t *budget;
  struct ged_arena_block *blocks;
  char *next;
  size_t room;  /* After `next`. */
  size_t bytes; /* Held in all blocks. */
  bool overdrawn;
} ged_arena_t;

/* Frees everything; the arena may then be used again. */
void ged_arena_clear(ged_arena_t *arena);

/* The same, but it may keep a block: for scratch that is used many times, and cleared at the end.
 */
void ged_arena_rewind(ged_arena_t *arena);

/* GED_RESOURCE_EXHAUSTED once the arena has overdrawn its budget. */
GED_MUST_USE ged_status_t ged_arena_check(const ged_arena_t *arena);

__attribute__((returns_nonnull)) void *ged_arena_alloc(ged_arena_t *arena, size_t bytes);
GED_MUST_USE ged_status_t ged_arena_try_alloc(ged_arena_t *arena, size_t bytes, const char *what,
                                              void **out);
void *ged_arena_copy(ged_arena_t *arena, const void *data, size_t bytes);
char *ged_arena_strndup(ged_arena_t *arena, const char *text, size_t length);
char *ged_arena_strdup(ged_arena_t *arena, const char *text);
GED_PRINTF(2, 3) char *ged_arena_printf(ged_arena_t *arena, const char *format, ...);

#define GED_NEW(arena, type, count) ((type *)ged_arena_alloc(arena, sizeof(type) * (count)))

/* A growing array in an arena. Zero-initialise it. Pushing may move `data`. */
#define GED_VEC(type)                                                                              \
  struct {                                                                                         \
    type *data; /* NOLINT(bugprone-macro-parentheses): a type. */                                  \
    size_t size, capacity;                                                                         \
  }

#define GED_PUSH(arena, vec, ...)                                                                  \
  do {                                                                                             \
    if ((vec)->size == (vec)->capacity)                                                            \
      (vec)->data = ged_arena_grow(arena, (vec)->data, &(vec)->capacity, sizeof *(vec)->data);     \
    (vec)->data[(vec)->size] = (__VA_ARGS__);                                                      \
    (vec)->size++;                                                                                 \
  } while (0)

/* A copy of a full array with twice the capacity. */
void *ged_arena_grow(ged_arena_t *arena, const void *data, size_t *capacity, size_t item_bytes);
