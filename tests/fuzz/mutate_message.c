#include "core/base/wire.h"
#include "tests/fuzz/choices.h"
#include "tests/fuzz/mutate.h"

/* A field of one message. */
typedef struct {
  char *base;
  const ProtobufCFieldDescriptor *field;
} slot_t;

typedef struct {
  ProtobufCMessage *message;
  GED_VEC(slot_t) all, set;
} tree_t;

typedef struct {
  ged_arena_t arena;
  uint64_t seed;
} mutator_t;

static size_t width(const ProtobufCFieldDescriptor *field) {
  switch (field->type) {
  case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
  case PROTOBUF_C_TYPE_STRING:
  case PROTOBUF_C_TYPE_MESSAGE: return sizeof(void *);
  case PROTOBUF_C_TYPE_INT64:
  case PROTOBUF_C_TYPE_SINT64:
  case PROTOBUF_C_TYPE_UINT64:
  case PROTOBUF_C_TYPE_SFIXED64:
  case PROTOBUF_C_TYPE_FIXED64:
  case PROTOBUF_C_TYPE_DOUBLE: return 8;
  default: return 4;
  }
}

static bool is_list(slot_t slot) { return slot.field->label == PROTOBUF_C_LABEL_REPEATED; }
static bool in_oneof(slot_t slot) { return slot.field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF; }
static void *quantifier(slot_t slot) { return slot.base + slot.field->quantifier_offset; }

static char *value(slot_t slot, size_t index) {
  char *member = slot.base + slot.field->offset;
  return is_list(slot) ? *(char **)member + index * width(slot.field) : member;
}

static size_t count(slot_t slot) {
  if (is_list(slot)) return *(size_t *)quantifier(slot);
  if (in_oneof(slot)) return *(uint32_t *)quantifier(slot) == slot.field->id;
  if (slot.field->quantifier_offset) return *(protobuf_c_boolean *)quantifier(slot);
  if (slot.field->type == PROTOBUF_C_TYPE_STRING)
    return *(char **)value(slot, 0) && **(char **)value(slot, 0);
  return memcmp(value(slot, 0), (char[16]){0}, width(slot.field)) != 0;
}

static void survey(mutator_t *m, tree_t *tree, ProtobufCMessage *message) {
  for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
    slot_t slot = {(char *)message, &message->descriptor->fields[i]};
    GED_PUSH(&m->arena, &tree->all, slot);
    if (count(slot)) GED_PUSH(&m->arena, &tree->set, slot);
    for (size_t j = 0; slot.field->type == PROTOBUF_C_TYPE_MESSAGE && j < count(slot); j++)
      survey(m, tree, *(ProtobufCMessage **)value(slot, j));
  }
}

/* Unknown fields are dropped: the product never reads them. */
static bool open_tree(mutator_t *m, const ProtobufCMessageDescriptor *descriptor,
                      ProtobufCBinaryData bytes, tree_t *out) {
  *out = (tree_t){0};
  ged_status_t status =
      ged_wire_unpack(descriptor, bytes.data, bytes.len, &m->arena, (void **)&out->message);
  ged_status_free(status);
  if (!status) survey(m, out, out->message);
  for (size_t i = 0; i < out->all.size; i++)
    ((ProtobufCMessage *)out->all.data[i].base)->n_unknown_fields = 0;
  return out->set.size;
}

/* Puts a value into a list at any place, or sets a single field. NULL stands for the default. */
static char *insert(mutator_t *m, slot_t slot, const void *item) {
  size_t size = width(slot.field), at = 0;
  char copy[sizeof(ProtobufCBinaryData)] = {0};
  if (item)
    memcpy(copy, item, size);
  else if (slot.field->type == PROTOBUF_C_TYPE_STRING)
    memcpy(copy, &(const char *){""}, size);
  else if (slot.field->type == PROTOBUF_C_TYPE_MESSAGE)
    memcpy(copy, &(void *){ged_message_new(&m->arena, slot.field->descriptor)}, size);
  if (is_list(slot)) {
    size_t old = (*(size_t *)quantifier(slot))++;
    at = choose(&m->seed, 2) ? old : choose(&m->seed, old + 1);
    char *items = ged_arena_alloc(&m->arena, (old + 1) * size);
    for (size_t i = 0; i < old; i++) memcpy(items + (i + (i >= at)) * size, value(slot, i), size);
    *(char **)(slot.base + slot.field->offset) = items;
  } else if (slot.field->quantifier_offset) {
    *(uint32_t *)quantifier(slot) = in_oneof(slot) ? slot.field->id : 1;
  }
  return memcpy(value(slot, at), copy, size);
}

static void erase(slot_t slot, size_t index) {
  size_t size = width(slot.field);
  if (is_list(slot))
    memmove(value(slot, index), value(slot, index + 1),
            (--*(size_t *)quantifier(slot) - index) * size);
  else if (slot.field->quantifier_offset)
    *(uint32_t *)quantifier(slot) = 0;
  else
    memset(value(slot, 0), 0, size);
}

/* A value from a set field that is like `slot`: the same field, or if `loosely` of its type. */
static const void *borrow(mutator_t *m, const tree_t *tree, slot_t slot, bool loosely) {
  for (size_t i = 0, start = choose(&m->seed, tree->set.size); i < tree->set.size; i++) {
    slot_t other = tree->set.data[(start + i) % tree->set.size];
    bool alike =
        other.field->type == slot.field->type && other.field->descriptor == slot.field->descriptor;
    if ((loosely ? alike : other.field == slot.field) && count(other))
      return value(other, choose(&m->seed, count(other)));
  }
  return NULL;
}

static void change_number(mutator_t *m, ProtobufCType type, size_t size, void *at) {
  int64_t wide;
  int32_t narrow;
  if (type == PROTOBUF_C_TYPE_FLOAT)
    memcpy(at, &(float){(float)choose_real(&m->seed)}, size);
  else if (type == PROTOBUF_C_TYPE_DOUBLE)
    memcpy(at, &(double){choose_real(&m->seed)}, size);
  else if (size == 8)
    memcpy(&wide, at, size), memcpy(at, &(int64_t){choose_integer(&m->seed, wide)}, size);
  else
    memcpy(&narrow, at, size), memcpy(at, &(int32_t){choose_integer(&m->seed, narrow)}, size);
}

/* Bytes are often a tensor's elements. */
static ProtobufCBinaryData change_bytes(mutator_t *m, ProtobufCBinaryData old, bool may_be_tensor) {
  static const ProtobufCType types[] = {PROTOBUF_C_TYPE_INT64, PROTOBUF_C_TYPE_INT64,
                                        PROTOBUF_C_TYPE_INT32, PROTOBUF_C_TYPE_FLOAT};
  enum { GROWTH = 24 };
  uint8_t *data = ged_arena_alloc(&m->arena, old.len + GROWTH + 1);
  if (old.len) memcpy(data, old.data, old.len);
  ProtobufCType type = CHOOSE(&m->seed, types);
  size_t size = type == PROTOBUF_C_TYPE_INT64 ? 8 : 4;
  if (may_be_tensor && old.len && old.len % size == 0 && choose(&m->seed, 8))
    change_number(m, type, size, data + size * choose(&m->seed, old.len / size));
  else
    old.len = LLVMFuzzerMutate(data, old.len, old.len + GROWTH);
  data[old.len] = 0;
  return (ProtobufCBinaryData){old.len, data};
}

static void change(mutator_t *m, const ProtobufCFieldDescriptor *field, void *at) {
  char **text = at;
  switch (field->type) {
  case PROTOBUF_C_TYPE_MESSAGE: break;
  case PROTOBUF_C_TYPE_BOOL: *(protobuf_c_boolean *)at ^= 1; break;
  case PROTOBUF_C_TYPE_BYTES:
    *(ProtobufCBinaryData *)at = change_bytes(m, *(ProtobufCBinaryData *)at, true);
    break;
  case PROTOBUF_C_TYPE_STRING:
    *text =
        (char *)change_bytes(m, (ProtobufCBinaryData){strlen(*text), (uint8_t *)*text}, false).data;
    break;
  default: change_number(m, field->type, width(field), at);
  }
}

/* An extent or a type that changes wherever it stands leaves the graph consistent. */
static void change_everywhere(mutator_t *m, const tree_t *tree, slot_t slot, size_t index) {
  size_t size = width(slot.field);
  void *old = ged_arena_copy(&m->arena, value(slot, index), size);
  change(m, slot.field, value(slot, index));
  bool loosely = choose(&m->seed, 2);
  for (size_t i = 0; i < tree->set.size; i++) {
    slot_t other = tree->set.data[i];
    if (loosely ? other.field->type != slot.field->type : other.field != slot.field) continue;
    for (size_t j = 0; j < count(other); j++)
      if (memcmp(value(other, j), old, size) == 0)
        memmove(value(other, j), value(slot, index), size);
  }
}

/* Messages are copied, so that none comes to hold itself. */
static void graft(mutator_t *m, slot_t slot, const void *item, bool adds) {
  if (!item) return;
  void *copy;
  if (slot.field->type == PROTOBUF_C_TYPE_MESSAGE) {
    ProtobufCBinaryData bytes = ged_message_pack(&m->arena, *(ProtobufCMessage *const *)item);
    ged_status_free(
        ged_wire_unpack(slot.field->descriptor, bytes.data, bytes.len, &m->arena, &copy));
    if (!copy) return;
    item = &copy;
  }
  if (adds || !count(slot))
    insert(m, slot, item);
  else
    memmove(value(slot, choose(&m->seed, count(slot))), item, width(slot.field));
}

static void swap(mutator_t *m, slot_t slot, size_t a, size_t b) {
  size_t size = width(slot.field);
  void *kept = ged_arena_copy(&m->arena, value(slot, a), size);
  memmove(value(slot, a), value(slot, b), size);
  memcpy(value(slot, b), kept, size);
}

static void mutate(mutator_t *m, const tree_t *tree) {
  slot_t slot = choose(&m->seed, 10) ? tree->set.data[choose(&m->seed, tree->set.size)]
                                     : tree->all.data[choose(&m->seed, tree->all.size)];
  if (!count(slot)) {
    change(m, slot.field, insert(m, slot, NULL));
    return;
  }
  size_t index = choose(&m->seed, count(slot));
  bool is_number = slot.field->type < PROTOBUF_C_TYPE_STRING;
  bool is_bytes = slot.field->type == PROTOBUF_C_TYPE_BYTES;
  switch (choose(&m->seed, is_number || is_bytes ? 12 : 6)) {
  case 0: erase(slot, index); break;
  case 1: graft(m, slot, borrow(m, tree, slot, false), true); break;
  case 2: graft(m, slot, borrow(m, tree, slot, false), false); break;
  case 3: graft(m, slot, borrow(m, tree, slot, true), false); break;
  case 4: swap(m, slot, index, choose(&m->seed, count(slot))); break;
  case 6:
  case 7:
  case 8: change_everywhere(m, tree, slot, index); break;
  default: change(m, slot.field, value(slot, index));
  }
}

/* Ends the mutator. 0 if the message does not fit. */
static size_t finish(mutator_t *m, const tree_t *tree, uint8_t *out, size_t room) {
  bool fits = tree && protobuf_c_message_get_packed_size(tree->message) <= room;
  size_t size = fits ? protobuf_c_message_pack(tree->message, out) : 0;
  ged_arena_clear(&m->arena);
  return size;
}

size_t mutate_message(const ProtobufCMessageDescriptor *descriptor, uint8_t *data, size_t size,
                      size_t room, uint64_t seed) {
  mutator_t m = {.seed = seed << 20};
  tree_t tree;
  bool parsed =
      choose(&m.seed, 32) && open_tree(&m, descriptor, (ProtobufCBinaryData){size, data}, &tree);
  if (parsed) do
      mutate(&m, &tree);
    while (!choose(&m.seed, 4));
  size_t changed = finish(&m, parsed ? &tree : NULL, data, room);
  return changed ? changed : LLVMFuzzerMutate(data, size, room);
}

size_t cross_messages(const ProtobufCMessageDescriptor *descriptor, ProtobufCBinaryData own,
                      ProtobufCBinaryData other, uint8_t *out, size_t room, uint64_t seed) {
  mutator_t m = {.seed = seed << 20};
  tree_t tree, donor;
  if (!open_tree(&m, descriptor, own, &tree) || !open_tree(&m, descriptor, other, &donor))
    return finish(&m, NULL, out, room);
  do {
    slot_t slot = tree.all.data[choose(&m.seed, tree.all.size)];
    if (choose(&m.seed, 2)) slot = tree.set.data[choose(&m.seed, tree.set.size)];
    graft(&m, slot, borrow(&m, &donor, slot, false), choose(&m.seed, 2));
  } while (choose(&m.seed, 2));
  return finish(&m, &tree, out, room);
}
