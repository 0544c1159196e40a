#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "core/os/file.h"
#include "daemon/settings.h"

typedef struct {
  ged_config_t *config;
  /* One of each for each setting. */
  ged_flag_t *flags;
  const json_t **in_file;
} reader_t;

static void *field_of(const ged_config_t *config, const ged_setting_t *setting) {
  return (char *)config + setting->offset;
}

ged_flag_t *ged_config_flags(ged_config_t *config) {
  ged_flag_t *flags = GED_NEW(&config->arena, ged_flag_t, ged_setting_count);
  for (size_t i = 0; i < ged_setting_count; i++) {
    const ged_setting_t *row = &ged_settings[i];
    flags[i] = (ged_flag_t){row->name,       row->kind, field_of(config, row),
                            row->value_name, row->help, row->letter};
    if (row->preset)
      flags[i].help =
          ged_arena_printf(&config->arena, "%s The default is %s.", row->help, row->preset);
  }
  return flags;
}

/* A value is read as if it had been typed after its flag. */
static ged_status_t set_value(const ged_flag_t *flag, const json_t *value, ged_arena_t *arena) {
  if (json_is_string(value))
    return ged_flag_set(flag, ged_arena_strdup(arena, json_string_value(value)), arena);
  if (flag->kind == GED_FLAG_TEXT || flag->kind == GED_FLAG_LIST)
    return ged_invalid("a string is needed, in double quotes");
  double real = json_real_value(value);
  if (json_is_real(value) && real == floor(real)) /* As programs write 8.0 and 16e9. */
    return ged_flag_set(flag, ged_arena_printf(arena, "%.0f", real), arena);
  char *text = json_dumps(value, JSON_ENCODE_ANY);
  ged_status_t status = ged_flag_set(flag, text ? text : "", arena);
  free(text);
  return status;
}

static ged_status_t set_key(reader_t *reader, const char *key, const json_t *value,
                            ged_arena_t *arena) {
  ged_flag_t *flag = ged_flag_find(reader->flags, ged_setting_count, key, strlen(key));
  if (!flag || ged_settings[flag - reader->flags].scope == GED_COMMAND_LINE)
    return ged_invalid("there is no such key; ged --help lists them");
  size_t index = (size_t)(flag - reader->flags);
  if (reader->in_file[index] && !json_equal(reader->in_file[index], value))
    return ged_invalid("the setting is there twice, with two values");
  reader->in_file[index] = value;
  if (flag->given) return GED_OK;
  flag->given = true;
  if (flag->kind != GED_FLAG_LIST || !json_is_array(value)) return set_value(flag, value, arena);
  for (size_t i = 0; i < json_array_size(value); i++)
    GED_TRY(set_value(flag, json_array_get(value, i), arena));
  return GED_OK;
}

static ged_status_t set_keys(reader_t *reader, json_t *root, ged_arena_t *arena) {
  if (!json_is_object(root)) return ged_invalid("a JSON object is needed");
  for (void *at = json_object_iter(root); at; at = json_object_iter_next(root, at)) {
    const char *key = json_object_iter_key(at);
    GED_TRY(
        ged_status_wrap(set_key(reader, key, json_object_iter_value(at), arena), "\"%s\"", key));
  }
  return GED_OK;
}

static ged_status_t read_file(reader_t *reader, ged_arena_t *arena) {
  ged_file_t file;
  GED_TRY(ged_file_read(reader->config->path, &file));
  size_t mark = file.size >= 3 && memcmp(file.data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
  json_error_t error;
  json_t *root =
      json_loadb((const char *)file.data + mark, file.size - mark, JSON_REJECT_DUPLICATES, &error);
  ged_file_unmap(&file);
  if (!root)
    return ged_invalid("%s:%d:%d: %s", reader->config->path, error.line, error.column, error.text);
  ged_status_t status = set_keys(reader, root, arena);
  json_decref(root);
  return ged_status_wrap(status, "%s", reader->config->path);
}

/* The name as the manual and the file spell it. */
static const char *key_of(const ged_setting_t *setting, ged_arena_t *arena) {
  char *key = ged_arena_strdup(arena, setting->name);
  for (char *dash = strchr(key, '-'); dash; dash = strchr(dash, '-')) *dash = '_';
  return key;
}

static ged_status_t set_default(ged_config_t *config, const ged_setting_t *setting) {
  const char *value = setting->compute
                          ? ged_arena_printf(&config->arena, "%" PRIu64, setting->compute(config))
                          : setting->preset;
  ged_flag_t flag = {setting->name, setting->kind, field_of(config, setting)};
  return value ? ged_flag_set(&flag, value, &config->arena) : GED_OK;
}

static ged_status_t check_range(const ged_setting_t *setting, const char *key, uint64_t number) {
  if (number < setting->least)
    return ged_invalid("%s is %" PRIu64 ", and must be at least %" PRIu64, key, number,
                       setting->least);
  if (setting->most && number > setting->most)
    return ged_invalid("%s is %" PRIu64 ", and may be %" PRIu64 " at most", key, number,
                       setting->most);
  return GED_OK;
}

static ged_status_t check_text(const char *choices, const char *key, const char *text) {
  if (text && !*text) return ged_invalid("%s is empty", key);
  if (!text || !strchr(choices, '|')) return GED_OK;
  for (const char *word = choices; *word; word += strspn(word, "|")) {
    size_t length = strcspn(word, "|");
    if (strlen(text) == length && memcmp(text, word, length) == 0) return GED_OK;
    word += length;
  }
  return ged_invalid("%s is \"%s\", and must be one of %s", key, text, choices);
}

static ged_status_t check_value(ged_config_t *config, const ged_setting_t *setting) {
  const char *key = key_of(setting, &config->arena);
  const void *field = field_of(config, setting);
  switch (setting->kind) {
  case GED_FLAG_COUNT: return check_range(setting, key, *(const uint32_t *)field);
  case GED_FLAG_SIZE: return check_range(setting, key, *(const uint64_t *)field);
  case GED_FLAG_TEXT: return check_text(setting->value_name, key, *(const char *const *)field);
  default: return GED_OK;
  }
}

static ged_status_t blame_file(ged_status_t status) {
  if (!status) return GED_OK;
  ged_status_t blamed = ged_error(GED_FAILED_PRECONDITION, "%s", ged_status_message(status));
  ged_status_free(status);
  return blamed;
}

static ged_status_t complete(const reader_t *reader) {
  for (size_t i = 0; i < ged_setting_count; i++) {
    if (!reader->flags[i].given) GED_TRY(set_default(reader->config, &ged_settings[i]));
    GED_TRY(check_value(reader->config, &ged_settings[i]));
  }
  return ged_settings_finish(reader->config);
}

static ged_status_t read_all(char *const *words, ged_config_t *config, reader_t *reader) {
  *config = (ged_config_t){.words = words};
  *reader = (reader_t){config, ged_config_flags(config),
                       GED_NEW(&config->arena, const json_t *, ged_setting_count)};
  ged_words_t operands = {0};
  GED_TRY(ged_flags_parse(reader->flags, ged_setting_count, words, &config->arena, &operands));
  if (operands.size) return ged_invalid("\"%s\" is not a flag", operands.data[0]);
  if (config->help || config->version) return GED_OK;
  if (!config->path) return complete(reader);
  GED_TRY(blame_file(read_file(reader, &config->arena)));
  return blame_file(ged_status_wrap(complete(reader), "%s", config->path));
}

ged_status_t ged_config_read(char *const *words, ged_config_t *out) {
  reader_t reader;
  return read_all(words, out, &reader);
}

static const size_t field_bytes[] = {
    [GED_FLAG_BOOL] = sizeof(int),         [GED_FLAG_COUNT] = sizeof(uint32_t),
    [GED_FLAG_SIZE] = sizeof(uint64_t),    [GED_FLAG_TEXT] = sizeof(const char *),
    [GED_FLAG_LIST] = sizeof(ged_words_t),
};

static bool same_text(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

static bool same_words(const ged_words_t *a, const ged_words_t *b) {
  size_t same = 0;
  while (same < a->size && same < b->size && same_text(a->data[same], b->data[same])) same++;
  return same == a->size && same == b->size;
}

static bool same_value(ged_flag_kind_t kind, const void *a, const void *b) {
  if (kind == GED_FLAG_TEXT) return same_text(*(const char *const *)a, *(const char *const *)b);
  return kind == GED_FLAG_LIST ? same_words(a, b) : memcmp(a, b, field_bytes[kind]) == 0;
}

ged_status_t ged_config_reread(const ged_config_t *started, ged_config_t *out,
                               ged_words_t *out_waiting) {
  reader_t reader;
  GED_TRY(read_all(started->words, out, &reader));
  for (size_t i = 0; i < ged_setting_count; i++) {
    const ged_setting_t *setting = &ged_settings[i];
    if (setting->scope != GED_AT_START) continue;
    void *field = field_of(out, setting), *kept = field_of(started, setting);
    if (!same_value(setting->kind, field, kept))
      GED_PUSH(&out->arena, out_waiting, key_of(setting, &out->arena));
    memcpy(field, kept, field_bytes[setting->kind]);
    reader.flags[i].given = true;
  }
  return blame_file(complete(&reader)); /* Other defaults and checks depend on those that stay. */
}

void ged_config_print_help(FILE *out) {
  ged_config_t config = {0};
  const ged_flag_t *flags = ged_config_flags(&config);
  fputs("Usage: ged [FLAGS]\n\nCompiles and runs graphs for gRPC clients, until SIGTERM.\n\n", out);
  for (size_t i = 0; i < ged_setting_count; i++) ged_flag_describe(out, &flags[i]);
  ged_arena_clear(&config.arena);
}
