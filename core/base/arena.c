#include "core/base/arena.h"

#include <sanitizer/asan_interface.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/alloc.h"
#include "core/base/pages.h"

enum {
  ALIGNMENT = 8,
  MIN_BLOCK = 4 << 10,
  CLEARED_AT_ONCE = 16 << 10, /* So little that it is still in the cache when it is used. */
  LARGE = 256 << 10,          /* A stated size past this is reserved, and gets a block to itself. */
};

/* Under AddressSanitizer, poisoned gaps make an overrun within a block visible. */
#ifdef __SANITIZE_ADDRESS__
enum { GAP = 16 };
#else
enum { GAP = 0 };
#endif

struct ged_arena_block {
  struct ged_arena_block *next;
  size_t size; /* With this header. */
  alignas(16) char data[];
};

void ged_arena_clear(ged_arena_t *arena) {
  for (struct ged_arena_block *block = arena->blocks, *next; block; block = next) {
    next = block->next;
    ASAN_UNPOISON_MEMORY_REGION(block, block->size);
    if (block->size >= GED_HUGE_PAGE)
      ged_pages_give(block, block->size);
    else
      free(block);
  }
  ged_budget_release(arena->budget, arena->bytes);
  *arena = (ged_arena_t){.budget = arena->budget};
}

ged_status_t ged_arena_check(const ged_arena_t *arena) {
  return arena->overdrawn ? ged_budget_overdrawn(arena->budget, arena->bytes) : GED_OK;
}

/* With `out_is_dirty`, the block may come without being zeroed. */
static char *add_block(ged_arena_t *arena, size_t bytes, bool *out_is_dirty) {
  if (bytes > PTRDIFF_MAX / 2) return NULL;
  size_t size = sizeof(struct ged_arena_block) + bytes;
  struct ged_arena_block *block;
  if (size >= GED_HUGE_PAGE) {
    block = out_is_dirty ? ged_pages_take_dirty(size, out_is_dirty) : ged_pages_take(size);
  } else {
    block = out_is_dirty ? malloc(size) : calloc(1, size);
    if (out_is_dirty) *out_is_dirty = true;
  }
  if (!block) return NULL;
  block->size = size;
  block->next = arena->blocks;
  arena->blocks = block;
  arena->bytes += bytes;
  return block->data;
}

/* Blocks double until they are whole huge pages. */
static size_t next_block_bytes(const ged_arena_t *arena, size_t taken) {
  if (taken <= LARGE + GAP && arena->bytes < GED_HUGE_PAGE / 2)
    return taken + MIN_BLOCK + arena->bytes;
  size_t header = sizeof(struct ged_arena_block);
  return (header + taken + GED_HUGE_PAGE - 1) / GED_HUGE_PAGE * GED_HUGE_PAGE - header;
}

/* The arena goes on in whichever block has more room left. */
static char *take_from_new_block(ged_arena_t *arena, size_t taken) {
  size_t bytes = next_block_bytes(arena, taken);
  bool is_dirty;
  char *data = ged_allocated(add_block(arena, bytes, &is_dirty));
  if (!ged_budget_charge(arena->budget, bytes)) arena->overdrawn = true;
  if (is_dirty) memset(data, 0, taken);
  ASAN_POISON_MEMORY_REGION(data, bytes);
  size_t left = (bytes - taken) & ~(size_t)(ALIGNMENT - 1);
  if (left >= arena->room + arena->uncleared) {
    arena->next = data + taken;
    arena->room = is_dirty ? 0 : left;
    arena->uncleared = left - arena->room;
  }
  return data;
}

/* Zeroes more of the current block, so that `taken` bytes fit in its room. */
static void make_room(ged_arena_t *arena, size_t taken) {
  size_t more = taken - arena->room + CLEARED_AT_ONCE;
  if (more > arena->uncleared) more = arena->uncleared;
  char *start = arena->next + arena->room;
  ASAN_UNPOISON_MEMORY_REGION(start, more);
  memset(start, 0, more);
  ASAN_POISON_MEMORY_REGION(start, more);
  arena->room += more;
  arena->uncleared -= more;
}

void *ged_arena_alloc_slowly(ged_arena_t *arena, size_t bytes) {
  if (bytes > PTRDIFF_MAX / 2) return ged_allocated(NULL);
  size_t taken = (bytes + GAP + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
  char *data = arena->next;
  if (data && taken <= arena->room + arena->uncleared) {
    if (taken > arena->room) make_room(arena, taken);
    arena->next += taken;
    arena->room -= taken;
  } else {
    data = take_from_new_block(arena, taken);
  }
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  return data;
}

void ged_arena_rewind(ged_arena_t *arena) {
  struct ged_arena_block *block = arena->blocks;
  if (!block || block->next || !arena->next) {
    ged_arena_clear(arena);
    return;
  }
  size_t used = (size_t)(arena->next - block->data);
  ASAN_UNPOISON_MEMORY_REGION(block->data, used);
  arena->next = memset(block->data, 0, used);
  arena->room += used;
  ASAN_POISON_MEMORY_REGION(block->data, used);
}

ged_status_t ged_arena_try_alloc(ged_arena_t *arena, size_t bytes, const char *what, void **out) {
  *out = NULL;
  if (bytes <= LARGE) {
    GED_TRY(ged_arena_check(arena));
    *out = ged_arena_alloc(arena, bytes);
    return GED_OK;
  }
  GED_TRY(ged_budget_reserve(arena->budget, bytes, what));
  *out = add_block(arena, bytes, NULL);
  if (*out) return GED_OK;
  ged_budget_release(arena->budget, bytes);
  return ged_error(GED_RESOURCE_EXHAUSTED, "%s needs %zu bytes, which the system refused", what,
                   bytes);
}

void *ged_arena_copy(ged_arena_t *arena, const void *data, size_t bytes) {
  void *copy = ged_arena_alloc(arena, bytes);
  return bytes ? memcpy(copy, data, bytes) : copy;
}

char *ged_arena_strndup(ged_arena_t *arena, const char *text, size_t length) {
  return memcpy(ged_arena_alloc(arena, length + 1), text, length);
}

char *ged_arena_strdup(ged_arena_t *arena, const char *text) {
  return ged_arena_copy(arena, text, strlen(text) + 1);
}

char *ged_arena_printf(ged_arena_t *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
  va_end(arguments);
  char *text = ged_arena_alloc(arena, size);
  va_start(arguments, format);
  vsnprintf(text, size, format, arguments);
  va_end(arguments);
  return text;
}

void *ged_arena_grow(ged_arena_t *arena, const void *data, size_t *capacity, size_t item_bytes) {
  size_t bytes = *capacity * item_bytes;
  *capacity = *capacity ? 2 * *capacity : 2;
  void *grown = ged_arena_alloc(arena, *capacity * item_bytes);
  return bytes ? memcpy(grown, data, bytes) : grown;
}
