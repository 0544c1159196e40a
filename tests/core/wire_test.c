#include "core/base/wire.h"

#include <criterion/criterion.h>

#include "core/api/message.h"
#include "ge/ge_ir.pb-c.h"
#include "onnx/onnx.pb-c.h"

Test(wire, borrowing_gives_the_same_message_without_a_copy_of_its_large_fields) {
  static uint8_t values[16 * GED_BORROWED_BYTES];
  for (size_t i = 0; i < sizeof values; i++) values[i] = (uint8_t)(i % 251);
  ProtobufCBinaryData fields[] = {{16, values},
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

/* Whether both decoders took the bytes. If they did, they must have found the same. */
static bool agrees_with_protobuf_c(const ProtobufCMessageDescriptor *descriptor,
                                   ProtobufCBinaryData bytes) {
  ged_arena_t arena = {0};
  void *ours;
  ged_status_t status = ged_wire_unpack(descriptor, bytes.data, bytes.len, &arena, &ours);
  ProtobufCMessage *theirs = protobuf_c_message_unpack(descriptor, NULL, bytes.len, bytes.data);
  bool both = !status && theirs;
  if (both) {
    ProtobufCBinaryData a = ged_message_pack(&arena, ours), b = ged_message_pack(&arena, theirs);
    cr_assert(a.len == b.len && memcmp(a.data, b.data, a.len) == 0);
  }
  ged_status_free(status);
  if (theirs) protobuf_c_message_free_unpacked(theirs, NULL);
  ged_arena_clear(&arena);
  return both;
}

#define BYTES(text) ((ProtobufCBinaryData){sizeof(text) - 1, (uint8_t *)(text)})

Test(wire, damaged_messages_are_refused_or_read_as_protobuf_c_reads_them) {
  /* Dims both unpacked and packed, a type, floats, doubles, a name, bytes, and unknown fields. */
  uint8_t tensor[] = "\x08\x02\x0a\x03\x81\x01\x05\x10\x01\x22\x08\0\0\x80\x3f\0\0\0\x40\x08\x07"
                     "\x51\0\0\0\0\0\0\xf0\x3f\x42\x0aname of it\x4a\x02\x01\x02\x62\x01x\x18\x09"
                     "\x2a\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x6a\x03\x0a\x01k";
  const ProtobufCMessageDescriptor *type = &onnx__tensor_proto__descriptor;
  cr_assert(agrees_with_protobuf_c(type, BYTES(tensor)));
  size_t accepted = 0;
  for (size_t at = 0; at < sizeof tensor - 1; at++) {
    accepted += agrees_with_protobuf_c(type, (ProtobufCBinaryData){at, tensor});
    for (int value = 0; value < 256; value++) {
      tensor[at]++;
      accepted += agrees_with_protobuf_c(type, BYTES(tensor));
    }
  }
  cr_expect_gt(accepted, 5000);
}

Test(wire, a_message_that_occurs_twice_is_merged_and_a_oneof_keeps_its_last_member) {
  ged_arena_t arena = {0};
  Onnx__AttributeProto *merged;
  ProtobufCBinaryData twice = BYTES("\x2a\x04\x08\x02\x10\x01\x2a\x04\x08\x03\x10\x07");
  cr_assert_null(ged_wire_unpack(&onnx__attribute_proto__descriptor, twice.data, twice.len, &arena,
                                 (void **)&merged));
  cr_assert_eq(merged->t->n_dims, 2);
  cr_expect(merged->t->dims[0] == 2 && merged->t->dims[1] == 3 && merged->t->data_type == 7);
  Ge__Proto__AttrDef *last; /* A number, and then an empty list. */
  cr_assert_null(ged_wire_unpack(&ge__proto__attr_def__descriptor, "\x18\x05\x0a\x00", 4, &arena,
                                 (void **)&last));
  cr_expect(last->value_case == GE__PROTO__ATTR_DEF__VALUE_LIST && last->list->n_bt == 0);
  ged_arena_clear(&arena);
}

Test(wire, text_is_checked_at_every_position) {
  for (size_t size = 1; size < 20; size++) {
    char text[20];
    cr_expect(ged_is_text(memset(text, '\x7f', size), size));
    for (size_t at = 0; at < size; at++)
      for (const char *bad = "\x80\xff"; bad; bad = *bad ? bad + 1 : NULL) {
        memset(text, 1, size);
        text[at] = *bad;
        cr_expect_not(ged_is_text(text, size));
      }
  }
}

Test(wire, a_copy_outlives_its_original) {
  ged_arena_t first = {0}, second = {0};
  ProtobufCBinaryData sent = BYTES("\x0a\x01n\x22\x02xy\x2a\x06\x08\x02\x08\x03\x42\x00\x4a\x01z");
  void *original;
  cr_assert_null(
      ged_wire_unpack(&onnx__attribute_proto__descriptor, sent.data, sent.len, &first, &original));
  Onnx__AttributeProto *attribute = original, *copy = ged_message_copy(&second, original);
  *attribute->name = '?';
  *attribute->s.data = *attribute->strings->data = '?';
  *attribute->t->dims = 9;
  ProtobufCBinaryData again = ged_message_pack(&second, &copy->base);
  cr_expect(again.len == sent.len && memcmp(again.data, sent.data, sent.len) == 0);
  ged_arena_clear(&first);
  ged_arena_clear(&second);
}
