#include "session/cache/key_parts.h"

#include <inttypes.h>

#include "core/base/alloc.h"
#include "taskgen/compile.h"

enum { MAX_VALUE_BYTES = 1000, SHOWN_DIGITS = 16 };

static const ProtobufCMessageDescriptor *const schema = &ged__v1__build_options__descriptor;
static const Ged__V1__BuildOptions defaults = GED__V1__BUILD_OPTIONS__INIT;

static const char *shortened(const char *text, ged_arena_t *arena) {
  size_t length = strlen(text), kept = MAX_VALUE_BYTES;
  if (length <= kept) return text;
  while ((text[kept] & 0xc0) == 0x80) kept--; /* Within a character. */
  ged_digest_t digest = ged_digest(text, length);
  return ged_arena_printf(arena, "%.*s...%.*s", (int)kept, text, SHOWN_DIGITS,
                          ged_digest_hex(&digest).text);
}

static const char *get_option(const Ged__V1__BuildOptions *options,
                              const ProtobufCFieldDescriptor *field, ged_arena_t *arena) {
  const void *at = (const char *)options + field->offset;
  switch (field->type) {
  case PROTOBUF_C_TYPE_BOOL: return *(const protobuf_c_boolean *)at ? "true" : "false";
  case PROTOBUF_C_TYPE_UINT32: return ged_arena_printf(arena, "%" PRIu32, *(const uint32_t *)at);
  case PROTOBUF_C_TYPE_UINT64: return ged_arena_printf(arena, "%" PRIu64, *(const uint64_t *)at);
  default: return shortened(*(char *const *)at, arena);
  }
}

static void set_option(Ged__V1__BuildOptions *options, const ProtobufCFieldDescriptor *field,
                       const char *text) {
  void *at = (char *)options + field->offset;
  switch (field->type) {
  case PROTOBUF_C_TYPE_BOOL: *(protobuf_c_boolean *)at = strcmp(text, "true") == 0; break;
  case PROTOBUF_C_TYPE_UINT32: *(uint32_t *)at = (uint32_t)strtoul(text, NULL, 10); break;
  case PROTOBUF_C_TYPE_UINT64: *(uint64_t *)at = strtoull(text, NULL, 10); break;
  default: *(const char **)at = text;
  }
}

json_t *ged_key_parts(const ged_source_t *source) {
  ged_arena_t scratch = {0};
  json_t *options = json_object();
  for (unsigned i = 0; i < schema->n_fields; i++) {
    const ProtobufCFieldDescriptor *field = &schema->fields[i];
    const char *value = get_option(source->given_options, field, &scratch);
    if (strcmp(value, get_option(&defaults, field, &scratch)) != 0)
      json_object_set_new(options, field->name, json_string(value));
  }
  ged_arena_clear(&scratch);
  return ged_allocated(json_pack("{ss ss ss so}", "key", source->key.text, "compiler",
                                 ged_compiler_id(), "graph",
                                 ged_digest_hex(&source->graph_digest).text, "options", options));
}

static const char *text_of(const json_t *object, const char *key, const char *otherwise) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : otherwise;
}

const char *ged_parts_key(const json_t *parts) { return text_of(parts, "key", ""); }

static void add_change(ged_key_changes_t *changes, Ged__V1__KeyPart part, const char *option,
                       const char *old_value, const char *new_value, ged_arena_t *arena) {
  if (strcmp(old_value, new_value) == 0) return;
  Ged__V1__KeyChange *change = ged_message_new(arena, &ged__v1__key_change__descriptor);
  change->part = part;
  change->option = (char *)option;
  change->old_value = ged_arena_strdup(arena, old_value);
  change->new_value = ged_arena_strdup(arena, new_value);
  GED_PUSH(arena, changes, change);
}

static bool give_same_key(const Ged__V1__BuildOptions *given, const ged_source_t *source) {
  ged_arena_t scratch = {0};
  ged_options_t options;
  ged_status_t status = ged_options_parse(given, &scratch, &options);
  ged_digest_t key = status ? (ged_digest_t){0} : ged_compile_key(&source->graph_digest, &options);
  ged_status_free(status);
  ged_arena_clear(&scratch);
  return strcmp(ged_digest_hex(&key).text, source->key.text) == 0;
}

static const char *target_name(const char *soc_version) {
  const ged_target_t *target;
  ged_status_t status = ged_target_find(soc_version, &target);
  const char *name = status ? soc_version : target->name;
  ged_status_free(status);
  return name;
}

/* An option has changed if its old value would give another key. One that would not stays put
 * back, so that two which imply each other cannot both pass for harmless. */
static void add_options(ged_key_changes_t *changes, const json_t *earlier,
                        const ged_source_t *source, ged_arena_t *arena) {
  Ged__V1__BuildOptions equivalent = *source->given_options;
  for (unsigned i = 0; i < schema->n_fields; i++) {
    const ProtobufCFieldDescriptor *field = &schema->fields[i];
    const char *old_value = text_of(earlier, field->name, get_option(&defaults, field, arena));
    const char *new_value = get_option(source->given_options, field, arena);
    if (strcmp(old_value, new_value) == 0) continue;
    Ged__V1__BuildOptions trial = equivalent;
    set_option(&trial, field, old_value);
    if (give_same_key(&trial, source))
      equivalent = trial;
    else if (field->offset == offsetof(Ged__V1__BuildOptions, soc_version))
      add_change(changes, GED__V1__KEY_PART__KEY_PART_TARGET, field->name, target_name(old_value),
                 target_name(new_value), arena);
    else
      add_change(changes, GED__V1__KEY_PART__KEY_PART_OPTION, field->name, old_value, new_value,
                 arena);
  }
}

ged_key_changes_t ged_key_changes(const json_t *earlier, const ged_source_t *source,
                                  ged_arena_t *arena) {
  ged_key_changes_t changes = {0};
  add_change(&changes, GED__V1__KEY_PART__KEY_PART_GRAPH, "", text_of(earlier, "graph", ""),
             ged_digest_hex(&source->graph_digest).text, arena);
  add_options(&changes, json_object_get(earlier, "options"), source, arena);
  add_change(&changes, GED__V1__KEY_PART__KEY_PART_COMPILER, "", text_of(earlier, "compiler", ""),
             ged_compiler_id(), arena);
  return changes;
}

const char *ged_key_change_text(const Ged__V1__KeyChange *change, ged_arena_t *arena) {
  const char *from = change->old_value, *to = change->new_value;
  switch (change->part) {
  case GED__V1__KEY_PART__KEY_PART_GRAPH: return "the graph changed";
  case GED__V1__KEY_PART__KEY_PART_COMPILER:
    return ged_arena_printf(arena, "the compiler changed from %s to %s", from, to);
  case GED__V1__KEY_PART__KEY_PART_TARGET:
    return ged_arena_printf(arena, "the target (%s) changed from %s to %s", change->option, from,
                            to);
  default:
    return ged_arena_printf(arena, "option %s changed from \"%s\" to \"%s\"", change->option, from,
                            to);
  }
}
