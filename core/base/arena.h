/* An arena allocator: it hands out zeroed memory from large blocks, and frees all of it at once.
 * Graphs, plans and decoded messages each live in one, so their many small objects need no
 * freeing one by one. Not thread-safe.
 *
 * The blocks count against a memory budget (budget.h), in one of two ways. Objects whose total
 * grows in step with the input use ged_arena_alloc, which cannot fail: it lets the budget go
 * past its limit, and the arena's owner polls ged_arena_check. A size that the input merely
 * states, such as a tensor's, could be anything, so it goes through ged_arena_try_alloc, which
 * asks the budget first. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "core/base/budget.h"
#include "core/base/sanitizer.h"
#include "core/base/status.h"

/* An arena. Zero-initialise it, then set `budget` if there is one. */
typedef struct {
  ged_budget_t *budget;
  struct ged_arena_block *blocks;
  char *next;
  size_t room;      /* The zeroed bytes after `next`, a multiple of 8. */
  size_t uncleared; /* The rest of that block, which is zeroed just before it is used. */
  size_t bytes;     /* Held in all blocks. */
  bool overdrawn;   /* An allocation has taken the budget past its limit. */
} ged_arena_t;

/* Frees everything; the arena may then be used again. */
void ged_arena_clear(ged_arena_t *arena);

/* Like ged_arena_clear, but it may keep a block for the next use. For scratch memory in a loop,
 * which must still be cleared after the loop. */
void ged_arena_rewind(ged_arena_t *arena);

/* GED_RESOURCE_EXHAUSTED once the arena has overdrawn its budget. */
GED_MUST_USE ged_status_t ged_arena_check(const ged_arena_t *arena);

/* The slow path of ged_arena_alloc, for when the zeroed bytes do not suffice. */
__attribute__((returns_nonnull)) void *ged_arena_alloc_slowly(ged_arena_t *arena, size_t bytes);

/* Zeroed bytes, aligned to 8. */
__attribute__((returns_nonnull)) static inline void *ged_arena_alloc(ged_arena_t *arena,
                                                                     size_t bytes) {
  if (GED_SANITIZED || bytes >= arena->room) return ged_arena_alloc_slowly(arena, bytes);
  size_t taken = (bytes + 7) & ~(size_t)7;
  arena->room -= taken;
  arena->next += taken;
  return arena->next - taken;
}

/* The same, if the budget allows. The error names `what`, such as "the plan". */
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
