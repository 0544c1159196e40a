#include "core/target/target_file.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/alloc.h"
#include "core/target/quantity.h"

enum { MAX_FILE_BYTES = 1 << 16, MAX_NAME_BYTES = 64, MAX_FIGURES = 32 };

/* What a figure may be. The bounds refuse a number that was meant to have a unit. */
typedef struct {
  ged_quantity_t quantity;
  double least, most;
  bool is_whole; /* It is stored in 64 bits as an integer, and not as a double. */
} range_t;

static const range_t sizes = {GED_QUANTITY_BYTES, 0x1p20, GED_MAX_TARGET_BYTES, true},
                     counts = {GED_QUANTITY_NUMBER, 1, GED_MAX_RANKS, true},
                     shares = {GED_QUANTITY_NUMBER, 1e-3, 1},
                     bandwidths = {GED_QUANTITY_BYTES_PER_SECOND, 1e6, 1e18},
                     rates = {GED_QUANTITY_FLOPS_PER_SECOND, 1e6, 1e21},
                     times = {GED_QUANTITY_SECONDS, 0, 0.5};

typedef struct {
  const char *section; /* The key of the object that it is in, or "" at the top. */
  const char *key;
  const range_t *range;
  void *value;
} figure_t;

typedef struct {
  figure_t all[MAX_FIGURES]; /* Up to one without a key. A section's are neighbours. */
} figures_t;

#define LINK(section, link)                                                                        \
  {section, "latency", &times, &(link).latency_seconds}, {                                         \
    section, "bandwidth", &bandwidths, &(link).bytes_per_second                                    \
  }
#define BY_TYPE(section, array)                                                                    \
  {section, "f32", &rates, &(array)[GED_F32]}, {section, "f16", &rates, &(array)[GED_F16]},        \
      {section, "bf16", &rates, &(array)[GED_BF16]}, {                                             \
    section, "f64", &rates, &(array)[GED_F64]                                                      \
  }

static figures_t list_figures(ged_target_t *target) {
  ged_engine_rates_t *engine = &target->engines[target->vector_engine];
  return (figures_t){{
      {"", "memory", &sizes, &target->memory_bytes},
      {"", "memory_bandwidth", &bandwidths, &engine->bytes_per_second},
      {"", "launch_time", &times, &engine->launch_seconds},
      {"", "event_time", &times, &target->event_seconds},
      {"", "attention_efficiency", &shares, &target->attention_efficiency},
      {"", "devices_per_node", &counts, &target->devices_per_node},
      BY_TYPE("matrix", engine->matrix_flops_per_second),
      BY_TYPE("vector", engine->vector_flops_per_second),
      LINK("host_link", target->host_link),
      LINK("peer_link", target->peer_link),
      {"peer_link", "links", &counts, &target->peer_links},
      LINK("network", target->network),
  }};
}

static ged_status_t read_figure(const figure_t *figure, const json_t *given, ged_arena_t *arena) {
  const range_t *range = figure->range;
  double value = json_number_value(given);
  if (json_is_string(given))
    GED_TRY(ged_quantity_parse(range->quantity, json_string_value(given), &value));
  else if (!json_is_number(given))
    return ged_invalid("it must be a number or a string");
  if (!(value >= range->least && value <= range->most))
    return ged_invalid("it is %s, and must be from %s to %s",
                       ged_quantity_text(range->quantity, value, arena),
                       ged_quantity_text(range->quantity, range->least, arena),
                       ged_quantity_text(range->quantity, range->most, arena));
  if (range == &counts && value != floor(value)) return ged_invalid("it must be a whole number");
  if (range->is_whole)
    *(int64_t *)figure->value = (int64_t)value;
  else
    *(double *)figure->value = value;
  return GED_OK;
}

static ged_status_t refuse_key(const figures_t *figures, const char *section, const char *key,
                               ged_arena_t *arena) {
  const char *known = *section ? "" : ", name, base", *last = "";
  for (const figure_t *figure = figures->all; figure->key; figure++) {
    bool is_inside = strcmp(figure->section, section) == 0;
    if (is_inside || (!*section && strcmp(figure->section, last) != 0))
      known = ged_arena_printf(arena, "%s, %s", known, is_inside ? figure->key : figure->section);
    last = figure->section;
  }
  return ged_invalid("there is no key \"%.60s\"; the keys are %s", key, known + strlen(", "));
}

static const figure_t *find_figure(const figures_t *figures, const char *section, const char *key) {
  for (const figure_t *figure = figures->all; figure->key; figure++)
    if (strcmp(figure->section, section) == 0 && (!key || strcmp(figure->key, key) == 0))
      return figure;
  return NULL;
}

static ged_status_t read_entry(const figures_t *figures, const char *section, const char *key,
                               const json_t *value, ged_arena_t *arena) {
  const figure_t *figure = find_figure(figures, section, key);
  if (!figure) return refuse_key(figures, section, key, arena);
  return ged_status_wrap(read_figure(figure, value, arena), "%s", key);
}

static ged_status_t read_section(const figures_t *figures, const char *section, json_t *object,
                                 ged_arena_t *arena) {
  if (!json_is_object(object))
    return ged_invalid("it must be an object, with keys such as \"%s\"",
                       find_figure(figures, section, NULL)->key);
  const char *key;
  json_t *value;
  json_object_foreach(object, key, value) GED_TRY(read_entry(figures, section, key, value, arena));
  return GED_OK;
}

/* Removes a key whose value is a name, and gives that, or "" if there is none. */
static ged_status_t take_name(json_t *file, const char *key, ged_arena_t *arena, const char **out) {
  const json_t *value = json_object_get(file, key);
  *out = "";
  if (!value) return GED_OK;
  if (!json_is_string(value) || json_string_length(value) > MAX_NAME_BYTES)
    return ged_invalid("%s: it must be a string of at most %d bytes", key, MAX_NAME_BYTES);
  const char *text = json_string_value(value) + strspn(json_string_value(value), " ");
  size_t length = strlen(text);
  while (length && text[length - 1] == ' ') length--;
  *out = ged_arena_printf(arena, "%.*s", (int)length, text);
  json_object_del(file, key);
  return GED_OK;
}

static ged_status_t find_base(json_t *file, ged_arena_t *arena, const ged_target_t **base) {
  const char *name;
  GED_TRY(take_name(file, "base", arena, &name));
  if (!*name && *base) return GED_OK;
  if (!*name)
    return ged_invalid("it has no \"base\", the built-in target to start from, such as "
                       "\"Ascend910B2\" or \"host\"");
  const ged_target_t *named;
  GED_TRY(ged_status_wrap(ged_target_find(name, &named), "base"));
  if (*base && *base != named)
    return ged_invalid("its base is %s, and soc_version is %s", named->name, (*base)->name);
  *base = named;
  return GED_OK;
}

static ged_status_t read_target(json_t *file, const ged_target_t *base, ged_arena_t *arena,
                                ged_target_t *out) {
  if (!json_is_object(file)) return ged_invalid("it must be a JSON object");
  GED_TRY(find_base(file, arena, &base));
  *out = *base;
  out->base = base;
  GED_TRY(take_name(file, "name", arena, &out->name));
  if (!*out->name) out->name = ged_arena_printf(arena, "custom %s", base->name);
  figures_t figures = list_figures(out);
  const char *key;
  json_t *value;
  json_object_foreach(file, key, value) {
    if (*key && find_figure(&figures, key, NULL))
      GED_TRY(ged_status_wrap(read_section(&figures, key, value, arena), "%s", key));
    else
      GED_TRY(read_entry(&figures, "", key, value, arena));
  }
  return GED_OK;
}

ged_status_t ged_target_parse(const char *text, const ged_target_t *base, ged_arena_t *arena,
                              const ged_target_t **out) {
  static const char byte_order_mark[] = "\xef\xbb\xbf";
  if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0) text += strlen(byte_order_mark);
  if (strlen(text) > MAX_FILE_BYTES)
    return ged_invalid("it has %zu bytes, past the limit of %d", strlen(text), MAX_FILE_BYTES);
  json_error_t error;
  json_t *file = json_loads(text, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &error);
  if (!file)
    return ged_invalid("it is not JSON: line %d, column %d: %s", error.line, error.column,
                       error.text);
  ged_target_t *target = GED_NEW(arena, ged_target_t, 1);
  ged_status_t status = read_target(file, base, arena, target);
  json_decref(file);
  if (!status) *out = target;
  return status;
}

static json_t *figure_json(const figure_t *figure, bool exact, ged_arena_t *arena) {
  const range_t *range = figure->range;
  if (range == &counts || (range->is_whole && exact))
    return json_integer(*(int64_t *)figure->value);
  double value = range->is_whole ? (double)*(int64_t *)figure->value : *(double *)figure->value;
  if (value < range->least) return NULL; /* A type without a rate of its own. */
  if (exact || range == &shares) return json_real(value);
  return json_string(ged_quantity_text(range->quantity, value, arena));
}

const char *ged_target_text(const ged_target_t *target, bool exact, ged_arena_t *arena) {
  ged_target_t copy = *target;
  figures_t figures = list_figures(&copy);
  json_t *file = ged_allocated(
      json_pack("{ss ss}", "name", target->name, "base", ged_target_base(target)->name));
  for (const figure_t *figure = figures.all; figure->key; figure++) {
    if (*figure->section && !json_object_get(file, figure->section))
      json_object_set_new(file, figure->section, json_object());
    json_t *value = figure_json(figure, exact, arena);
    if (value)
      json_object_set_new(*figure->section ? json_object_get(file, figure->section) : file,
                          figure->key, value);
  }
  char *dumped =
      ged_allocated(json_dumps(file, JSON_INDENT(2) | JSON_REAL_PRECISION(exact ? 17 : 3)));
  const char *text = ged_arena_strdup(arena, dumped);
  free(dumped);
  json_decref(file);
  return text;
}
