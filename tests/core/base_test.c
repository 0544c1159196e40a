#include <math.h>

#include "core/base/digest.h"
#include "core/base/wire.h"
#include "core/ir/type.h"
#include "ged/v1/plan.pb-c.h"
#include "tests/support/expect.h"

Test(status, wrapping_keeps_the_code) {
  ged_status_t status = ged_status_wrap(ged_error(GED_NOT_FOUND, "no %d", 7), "gear %s", "a");
  cr_expect_eq(ged_status_code(status), GED_NOT_FOUND);
  cr_expect_str_eq(ged_status_message(status), "gear a: no 7");
  ged_status_free(status);
  cr_expect_null(ged_status_wrap(GED_OK, "nothing"));
}

Test(arena, reserves_stated_sizes_and_returns_all) {
  ged_budget_t budget = {.limit = 1 << 20};
  ged_arena_t arena = {.budget = &budget};
  void *data;
  EXPECT_ERROR(ged_arena_try_alloc(&arena, 2 << 20, "a tensor", &data), "a tensor needs 2097152");
  ASSERT_OK(ged_arena_check(&arena));
  ged_arena_alloc(&arena, 2 << 20);
  EXPECT_ERROR(ged_arena_check(&arena), "(memory_bytes) of 1048576");
  ged_arena_clear(&arena);
  cr_expect_eq(atomic_load(&budget.used), 0);
}

Test(map, keeps_entries_as_it_grows) {
  ged_arena_t arena = {0};
  ged_map_t map = {0};
  char *names[1000];
  for (int i = 0; i < 1000; i++) {
    names[i] = ged_arena_printf(&arena, "name %d", i);
    ged_map_put(&map, &arena, names[i], names[i]);
  }
  for (int i = 0; i < 1000; i++) cr_expect_eq(ged_map_get(&map, names[i]), names[i]);
  cr_expect_null(ged_map_get(&map, "name 1000"));
  ged_arena_clear(&arena);
}

Test(digest, is_sha_256_and_parses_back) {
  ged_digest_t digest = ged_digest("abc", 3), parsed;
  ged_digest_hex_t hex = ged_digest_hex(&digest);
  cr_expect_str_eq(hex.text, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  cr_assert(ged_digest_parse(hex.text, &parsed));
  cr_expect_arr_eq(&parsed, &digest, sizeof digest);
  hex.text[9] = 'g';
  cr_expect_not(ged_digest_parse(hex.text, &parsed));
}

Test(dtype, every_half_survives_widening_and_midpoints_go_to_even) {
  for (uint16_t bits = 0; bits < 0x7c00; bits++) {
    float value = ged_f16_to_float(bits),
          next = bits == 0x7bff ? 65536 : ged_f16_to_float(bits + 1);
    cr_assert_eq(ged_float_to_f16(-value), bits | 0x8000);
    cr_assert_eq(ged_float_to_f16((value + next) / 2), bits + (bits & 1));
  }
  cr_expect_eq(ged_f16_to_float(1), 0x1p-24F);
  cr_expect(isnan(ged_f16_to_float(ged_float_to_f16(NAN))));
  cr_expect_eq(ged_bf16_to_float(ged_float_to_bf16(257)), 256);
  cr_expect_eq(ged_bf16_to_float(ged_float_to_bf16(259)), 260);
}

Test(type, refuses_sizes_that_overflow_even_beside_an_empty_axis) {
  ged_type_t type;
  EXPECT_ERROR(ged_type_make(GED_F32, (int64_t[]){0, 1L << 40, 1L << 40}, 3, &type), "overflows");
  EXPECT_ERROR(ged_type_make(GED_F32, (int64_t[]){-1}, 1, &type), "extent -1");
  EXPECT_ERROR(ged_type_make(8, NULL, 0, &type), "element type 8");
}

Test(wire, refuses_what_protobuf_c_would_misread) {
  ged_arena_t arena = {0};
  void *message;
  const ProtobufCMessageDescriptor *plan = &ged__v1__plan__descriptor;
  EXPECT_ERROR(ged_wire_unpack(plan, "\x0a\x02\x61\0", 4, &arena, &message), "key is not UTF-8");
  EXPECT_ERROR(ged_wire_unpack(plan, "\x0a\x02\xc0\x80", 4, &arena, &message), "key is not UTF-8");
  EXPECT_ERROR(ged_wire_unpack(plan, "\x0a\x05\x61", 3, &arena, &message), "key is truncated");
  ASSERT_OK(ged_wire_unpack(plan, "\x0a\x02\xc3\xa9", 4, &arena, &message));
  cr_expect_str_eq(((Ged__V1__Plan *)message)->key, "\xc3\xa9");
  ged_arena_clear(&arena);
}
