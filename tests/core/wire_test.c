#include "core/base/wire.h"

#include <criterion/criterion.h>

#include "core/api/message.h"
#include "core/base/wire_borrow.h"
#include "ge/ge_ir.pb-c.h"

Test(wire, borrowing_gives_the_same_message_without_a_copy_of_its_large_fields) {
  static uint8_t values[16 * GED_BORROWED_BYTES];
  for (size_t i = 0; i < sizeof values; i++) values[i] = (uint8_t)(i % 251);
  ProtobufCBinaryData fields[] = {{GED_REFERENCE_BYTES, values},
                                  {sizeof values, values},
                                  {0, values},
                                  {GED_BORROWED_BYTES - 1, values},
                                  {GED_BORROWED_BYTES, values}};
  Ge__Proto__ListValue list = GE__PROTO__LIST_VALUE__INIT;
  list.bt = fields;
  list.n_bt = sizeof fields / sizeof *fields;
  Ge__Proto__AttrDef attribute = GE__PROTO__ATTR_DEF__INIT, *parsed;
  attribute.value_case = GE__PROTO__ATTR_DEF__VALUE_LIST;
  attribute.list = &list;

  ged_arena_t test = {0}, arena = {0};
  ProtobufCBinaryData sent = ged_message_pack(&test, &attribute.base);
  ged_wire_options_t options = {&(ged_graph_limits_t){0}, .borrows = true};
  cr_assert_null(ged_wire_unpack_within(attribute.base.descriptor, sent.data, sent.len, options,
                                        &arena, (void **)&parsed));
  cr_expect_lt(arena.bytes, sizeof values / 2);
  ProtobufCBinaryData again = ged_message_pack(&test, &parsed->base);
  cr_expect(again.len == sent.len && memcmp(again.data, sent.data, sent.len) == 0);
  ged_arena_clear(&arena);
  ged_arena_clear(&test);
}
