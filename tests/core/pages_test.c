#include "core/base/pages.h"

#include "core/base/arena.h"
#include "core/base/map.h"
#include "tests/support/expect.h"

/* Enough for pages to be kept, joined, cut and stocked. */
Test(pages, are_zero_and_belong_to_one_block_at_a_time) {
  struct {
    unsigned char *data;
    size_t size;
  } blocks[24] = {0};
  size_t faults = 0;
  ged_pages_keep();
  for (uint64_t turn = 0; turn < 200; turn++) {
    uint64_t random = ged_hash(turn, "", 0);
    unsigned char slot = (unsigned char)(random % GED_COUNT(blocks));
    for (size_t at = 0; at < blocks[slot].size; at += 4096)
      faults += blocks[slot].data[at] != slot + 1;
    if (blocks[slot].data) ged_pages_give(blocks[slot].data, blocks[slot].size);
    blocks[slot].size = (1 + (random >> 8) % 3) * GED_HUGE_PAGE + (turn % 7 ? 0 : 100);
    blocks[slot].data = ged_pages_take(blocks[slot].size);
    cr_assert_not_null(blocks[slot].data);
    for (size_t at = 0; at < blocks[slot].size; at += 4096) {
      faults += blocks[slot].data[at] != 0;
      blocks[slot].data[at] = slot + 1;
    }
  }
  ged_pages_stop_keeping();
  for (size_t slot = 0; slot < GED_COUNT(blocks); slot++) {
    faults += blocks[slot].data[0] != slot + 1;
    ged_pages_give(blocks[slot].data, blocks[slot].size);
  }
  cr_expect_eq(faults, 0);
}

Test(pages, what_was_given_back_is_taken_again) {
  ged_pages_keep();
  char *first = ged_pages_take(2 * GED_HUGE_PAGE);
  ged_pages_give(first, GED_HUGE_PAGE);
  ged_pages_give(first + GED_HUGE_PAGE, GED_HUGE_PAGE);
  cr_expect_eq(ged_pages_take(2 * GED_HUGE_PAGE), first);
  ged_pages_give(first, 2 * GED_HUGE_PAGE);
  ged_pages_stop_keeping();
}

Test(arena, rewinds_to_zeroed_memory) {
  ged_budget_t budget = {.limit = 1 << 30};
  ged_arena_t arena = {.budget = &budget};
  for (size_t size = 100; size < 10000000; size *= 10) {
    for (int round = 0; round < 3; round++) {
      char *data = ged_arena_alloc(&arena, size);
      cr_expect(data[0] == 0 && data[size - 1] == 0);
      memset(data, 1, size);
      ged_arena_rewind(&arena);
    }
  }
  ged_arena_clear(&arena);
  cr_expect_eq(budget.used, 0);
}

Test(arena, gives_zeroed_memory_out_of_blocks_that_were_used_before) {
  ged_pages_limit_spares(4);
  for (size_t round = 0; round < 3; round++) {
    ged_arena_t arena = {0};
    size_t dirty = 0;
    for (size_t i = 0; i < 4000; i++) {
      size_t size = (i * 7919 + round) % (i % 100 ? 500 : 400000);
      char *data = ged_arena_alloc(&arena, size);
      for (size_t j = 0; j < size; j++) dirty += data[j] != 0;
      memset(data, 1, size);
    }
    cr_expect_eq(dirty, 0);
    ged_arena_clear(&arena);
    cr_expect_eq(ged_pages_spare_bytes(), 4 * GED_HUGE_PAGE);
  }
  ged_pages_limit_spares(0);
  cr_expect_eq(ged_pages_spare_bytes(), 0);
}

Test(pages, spares_are_refilled_only_once_some_have_been_asked_for) {
  ged_pages_limit_spares(3);
  ged_pages_refill_spares();
  cr_expect_eq(ged_pages_spare_bytes(), 0);
  void *page = ged_pages_take(GED_HUGE_PAGE);
  ged_pages_refill_spares();
  cr_expect_eq(ged_pages_spare_bytes(), 3 * GED_HUGE_PAGE);
  ged_pages_give(page, GED_HUGE_PAGE);
  cr_expect_eq(ged_pages_spare_bytes(), 3 * GED_HUGE_PAGE);
  ged_pages_limit_spares(0);
}
