#include "core/target/options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "core/target/target_file.h"

typedef GED_VEC(char *) items_t;
typedef GED_VEC(int64_t) numbers_t;

static char *trim(char *text) {
  while (isspace((unsigned char)*text)) text++;
  for (size_t length = strlen(text); length && isspace((unsigned char)text[length - 1]);)
    text[--length] = '\0';
  return text;
}

/* The trimmed items of a list. A separator at the end is ignored. */
static items_t split(ged_arena_t *arena, const char *list, const char *separator) {
  items_t items = {0};
  for (char *rest = ged_arena_strdup(arena, list); rest;) {
    char *item = trim(strsep(&rest, separator));
    if (*item || rest) GED_PUSH(arena, &items, item);
  }
  return items;
}

/* Cuts "name:value" at its last colon, leaving the name in `item`. */
static ged_status_t cut_name(char *item, const char *example, char **out_value) {
  char *colon = strrchr(item, ':');
  if (!colon || colon == item) return ged_invalid("\"%s\" is not like \"%s\"", item, example);
  *colon = '\0';
  trim(item);
  *out_value = trim(colon + 1);
  return GED_OK;
}

static ged_status_t parse_number(const char *text, int64_t least, int64_t *out) {
  char *end;
  errno = 0;
  *out = strtoll(text, &end, 10);
  if (end == text || *end || errno || *out < least)
    return ged_invalid("\"%s\" is not a whole number of at least %d", text, (int)least);
  return GED_OK;
}

static ged_status_t parse_shape(ged_arena_t *arena, char *item, ged_input_shape_t *shape) {
  char *list = NULL;
  GED_TRY(cut_name(item, "image:1,3,224,224", &list));
  items_t dims = split(arena, list, ",");
  if (dims.size > GED_MAX_RANK)
    return ged_invalid("\"%s\" has rank %zu, past the limit of %d", item, dims.size, GED_MAX_RANK);
  *shape = (ged_input_shape_t){.name = item, .rank = (int)dims.size};
  for (size_t axis = 0; axis < dims.size; axis++)
    GED_TRY(ged_status_wrap(parse_number(dims.data[axis], -1, &shape->dims[axis]),
                            "axis %zu of \"%s\"", axis, item));
  return GED_OK;
}

static int compare_shapes(const void *a, const void *b) {
  return strcmp(((const ged_input_shape_t *)a)->name, ((const ged_input_shape_t *)b)->name);
}

/* Gives each -1 of a shape its column of the gear table, and makes the table that wide. */
static ged_status_t assign_columns(ged_input_shape_t *shape, ged_gear_table_t *gears) {
  enum { BATCH = 0x1, NCHW = 0xc, NHWC = 0x6 };
  unsigned open = 0;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (shape->dims[axis] >= 0) continue;
    if (!open && gears->kind != GED_GEARS_DIMS) gears->width = 0; /* Inputs share the columns. */
    open |= 1U << axis;
    shape->columns[axis] = gears->width++;
  }
  if (open && gears->kind == GED_GEARS_BATCH && open != BATCH)
    return ged_invalid("\"%s\" may have -1 only on axis 0; dynamic_dims fills any axis",
                       shape->name);
  if (open && gears->kind == GED_GEARS_IMAGE &&
      (shape->rank != 4 || (open != NCHW && open != NHWC)))
    return ged_invalid("\"%s\" must be like N,C,-1,-1 or N,-1,-1,C; dynamic_dims fills any axis",
                       shape->name);
  return GED_OK;
}

static ged_status_t parse_gear(ged_arena_t *arena, const char *text, const ged_gear_table_t *gears,
                               numbers_t *values) {
  items_t items = split(arena, text, ",");
  for (size_t i = 0; i < items.size; i++) {
    int64_t value;
    GED_TRY(parse_number(items.data[i], 1, &value));
    GED_PUSH(arena, values, value);
  }
  if (items.size != gears->width)
    return ged_invalid("its length is %zu, and must be %zu: %s", items.size, gears->width,
                       gears->kind == GED_GEARS_IMAGE ? "a height and a width"
                                                      : "a value for each -1 in input_shape");
  const int64_t *row = values->data + values->size - gears->width;
  for (const int64_t *other = values->data; other < row; other += gears->width)
    if (memcmp(other, row, gears->width * sizeof *row) == 0)
      return ged_invalid("it is a duplicate of an earlier gear");
  return GED_OK;
}

/* `shapes` are in the order in which they were typed. */
static ged_status_t parse_gear_table(ged_arena_t *arena, const char *text,
                                     ged_input_shape_t *shapes, size_t shape_count,
                                     ged_gear_table_t *gears) {
  for (size_t i = 0; i < shape_count; i++) GED_TRY(assign_columns(&shapes[i], gears));
  if (!gears->width)
    return ged_invalid("input_shape has no -1 to fill; mark the extents that change, as in \"%s\"",
                       gears->kind == GED_GEARS_IMAGE ? "x:1,3,-1,-1" : "x:-1,128");
  items_t items = split(arena, text, gears->kind == GED_GEARS_BATCH ? "," : ";");
  numbers_t values = {0};
  for (size_t i = 0; i < items.size && i < GED_MAX_GEARS; i++)
    GED_TRY(ged_status_wrap(parse_gear(arena, items.data[i], gears, &values), "gear \"%s\"",
                            items.data[i]));
  if (items.size < GED_MIN_GEARS || items.size > GED_MAX_GEARS)
    return ged_invalid("it must list %d to %d gears, and lists %zu", GED_MIN_GEARS, GED_MAX_GEARS,
                       items.size);
  gears->count = items.size;
  gears->values = values.data;
  return GED_OK;
}

static ged_status_t parse_gears(const Ged__V1__BuildOptions *message, ged_arena_t *arena,
                                ged_input_shape_t *shapes, size_t shape_count,
                                ged_gear_table_t *gears) {
  const struct {
    const char *name, *text;
  } kinds[] = {
      [GED_GEARS_BATCH] = {"dynamic_batch_size", message->dynamic_batch_size},
      [GED_GEARS_IMAGE] = {"dynamic_image_size", message->dynamic_image_size},
      [GED_GEARS_DIMS] = {"dynamic_dims", message->dynamic_dims},
  };
  for (ged_gear_kind_t kind = GED_GEARS_BATCH; kind <= GED_GEARS_DIMS; kind++) {
    if (!*trim(ged_arena_strdup(arena, kinds[kind].text))) continue;
    if (gears->kind)
      return ged_invalid("%s and %s exclude each other: give only one kind of gears",
                         kinds[gears->kind].name, kinds[kind].name);
    gears->kind = kind;
  }
  if (!gears->kind) return GED_OK;
  return ged_status_wrap(
      parse_gear_table(arena, kinds[gears->kind].text, shapes, shape_count, gears), "%s",
      kinds[gears->kind].name);
}

static ged_status_t parse_shapes(const Ged__V1__BuildOptions *message, ged_arena_t *arena,
                                 ged_options_t *out) {
  items_t items = split(arena, message->input_shape, ";");
  ged_input_shape_t *shapes = GED_NEW(arena, ged_input_shape_t, items.size);
  for (size_t i = 0; i < items.size; i++)
    GED_TRY(ged_status_wrap(parse_shape(arena, items.data[i], &shapes[i]), "input_shape"));
  GED_TRY(parse_gears(message, arena, shapes, items.size, &out->gears));
  qsort(shapes, items.size, sizeof *shapes, compare_shapes);
  for (size_t i = 1; i < items.size; i++)
    if (compare_shapes(&shapes[i - 1], &shapes[i]) == 0)
      return ged_invalid("input_shape: \"%s\" is given twice", shapes[i].name);
  out->input_shapes = shapes;
  out->input_shape_count = items.size;
  return GED_OK;
}

static ged_status_t parse_placement(const char *text, ged_options_t *out) {
  out->on_host = strcasecmp(text, "host") == 0;
  if (out->on_host || !*text || strcasecmp(text, "device") == 0) return GED_OK;
  return ged_invalid("placement is \"%s\", and may be device or host", text);
}

static ged_status_t parse_target(const Ged__V1__BuildOptions *message, ged_arena_t *arena,
                                 ged_options_t *out) {
  const char *soc = trim(ged_arena_strdup(arena, message->soc_version));
  GED_TRY(ged_status_wrap(ged_target_find(soc, &out->target), "soc_version"));
  if (!*message->target) return GED_OK;
  return ged_status_wrap(
      ged_target_parse(message->target, *soc ? out->target : NULL, arena, &out->target), "target");
}

static ged_status_t parse_gelu(const char *text, ged_options_t *out) {
  if (strcasecmp(text, "tanh") == 0) out->gelu = GED_GELU_TANH;
  if (strcasecmp(text, "erf") == 0) out->gelu = GED_GELU_ERF;
  return out->gelu || !*text ? GED_OK : ged_invalid("gelu is \"%s\", and may be tanh or erf", text);
}

static ged_status_t parse_engine(char *item, uint32_t *counts) {
  char *value = NULL;
  int64_t count;
  GED_TRY(cut_name(item, "AIcoreEngine:2", &value));
  GED_TRY(parse_number(value, 1, &count));
  for (int engine = 0; engine < GED_COMPUTE_ENGINES; engine++) {
    if (strcasecmp(item, ged_engine_names[engine]) != 0) continue;
    if (counts[engine]) return ged_invalid("\"%s\" is given twice", item);
    counts[engine] = count < UINT16_MAX ? (uint32_t)count : UINT16_MAX;
    return GED_OK;
  }
  return ged_invalid("there is no engine \"%s\"; the engines are %s, %s and %s", item,
                     ged_engine_names[0], ged_engine_names[1], ged_engine_names[2]);
}

static ged_status_t parse_streams(const Ged__V1__BuildOptions *message, ged_arena_t *arena,
                                  ged_options_t *out) {
  const ged_target_t *target = out->target;
  items_t items = split(arena, message->stream_max_parallel_num, ",");
  for (size_t i = 0; i < items.size; i++)
    GED_TRY(ged_status_wrap(parse_engine(items.data[i], out->engine_streams),
                            "stream_max_parallel_num"));
  if (message->enable_single_stream && message->max_streams > 1)
    return ged_invalid("enable_single_stream contradicts max_streams %u", message->max_streams);
  if (message->max_streams > target->max_streams)
    return ged_invalid("max_streams is %u, and %s has %u", message->max_streams, target->name,
                       target->max_streams);
  out->single_stream = message->enable_single_stream;
  out->max_streams = out->single_stream     ? 1
                     : message->max_streams ? message->max_streams
                                            : target->max_streams;
  for (int engine = 0; engine < GED_ENGINE_COUNT; engine++)
    if (!out->engine_streams[engine])
      out->engine_streams[engine] = message->max_streams ? message->max_streams : 1;
  return GED_OK;
}

const char *const ged_recompute_words[] = {"auto", "none", "full", NULL};
const char *const ged_shard_words[] = {"none", "state", "gradient", "weight", NULL};
const char *const ged_cut_words[] = {"auto", "n", "h", "all", NULL};

/* The place of a word among `words`, which end with NULL. The first is also the default. */
static ged_status_t parse_word(ged_arena_t *arena, const char *option, const char *given,
                               const char *const *words, int *out) {
  const char *text = trim(ged_arena_strdup(arena, given)), *list = *words;
  for (*out = 0; words[*out]; ++*out)
    if (!*text || strcasecmp(text, words[*out]) == 0) return GED_OK;
  for (const char *const *word = words + 1; *word; word++)
    list = ged_arena_printf(arena, "%s%s%s", list, word[1] ? ", " : " or ", *word);
  return ged_invalid("%s is \"%s\", and may be %s", option, text, list);
}

static ged_status_t parse_recompute(ged_arena_t *arena, const char *text, ged_options_t *out) {
  int word;
  GED_TRY(parse_word(arena, "recompute", text, ged_recompute_words, &word));
  out->recompute = (ged_recompute_t)word;
  out->recompute_fraction = out->recompute == GED_RECOMPUTE_FULL;
  return GED_OK;
}

static int compare_names(const void *a, const void *b) {
  return strcmp(*(char *const *)a, *(char *const *)b);
}

/* A node's name may hold any punctuation, so only lines separate the entries. */
static void parse_kept(ged_arena_t *arena, const char *text, ged_precision_t *out) {
  static const char byte_order_mark[] = "\xef\xbb\xbf";
  if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0) text += strlen(byte_order_mark);
  items_t lines = split(arena, text, "\r\n");
  if (lines.size) qsort(lines.data, lines.size, sizeof *lines.data, compare_names);
  for (size_t i = 0; i < lines.size; i++) {
    char *line = lines.data[i];
    bool repeats = out->kept_count && strcmp(line, lines.data[out->kept_count - 1]) == 0;
    if (*line && *line != '#' && !repeats) lines.data[out->kept_count++] = line;
  }
  out->kept = (const char *const *)lines.data;
}

/* ATC's words. cube_fp16in_fp32out falls back to f32 factors where no product takes f16 and gives
 * f32, as here. */
static const struct {
  const char *words[2]; /* Of precision_mode and of precision_mode_v2; either may be NULL. */
  ged_retype_t ops;
  ged_dtype_t dtype;
} precision_modes[] = {
    {{"must_keep_origin_dtype", "origin"}},
    {{"allow_mix_precision_bf16", "mixed_bfloat16"}, GED_RETYPE_MIXED, GED_BF16},
    {{"allow_mix_precision_fp16", "mixed_float16"}, GED_RETYPE_MIXED, GED_F16},
    {{"allow_mix_precision"}, GED_RETYPE_MIXED, GED_F16},
    {{"allow_fp32_to_bf16"}, GED_RETYPE_PRODUCTS, GED_BF16},
    {{"allow_fp32_to_fp16"}, GED_RETYPE_PRODUCTS, GED_F16},
    {{"force_fp16", "fp16"}, GED_RETYPE_ALL, GED_F16},
    {{"force_fp32"}, GED_RETYPE_ALL, GED_F32},
    {{"cube_fp16in_fp32out", "cube_fp16in_fp32out"}, GED_RETYPE_ALL, GED_F32},
};

static ged_status_t parse_precision(const Ged__V1__BuildOptions *message, ged_arena_t *arena,
                                    ged_precision_t *out) {
  const char *given[] = {trim(ged_arena_strdup(arena, message->precision_mode)),
                         trim(ged_arena_strdup(arena, message->precision_mode_v2))};
  if (*given[0] && *given[1])
    return ged_invalid("precision_mode and precision_mode_v2 exclude each other: give only one");
  bool is_v2 = *given[1];
  const char *words[GED_COUNT(precision_modes) + 1] = {0};
  size_t rows[GED_COUNT(precision_modes)], count = 0;
  for (size_t i = 0; i < GED_COUNT(precision_modes); i++)
    if (precision_modes[i].words[is_v2])
      words[count] = precision_modes[i].words[is_v2], rows[count++] = i;
  int word;
  GED_TRY(parse_word(arena, is_v2 ? "precision_mode_v2" : "precision_mode", given[is_v2], words,
                     &word));
  *out = (ged_precision_t){precision_modes[rows[word]].ops, precision_modes[rows[word]].dtype};
  parse_kept(arena, message->keep_dtype, out);
  return GED_OK;
}

static ged_status_t check_deployment(const ged_deploy_options_t *d, bool has_limit) {
  if (d->devices > GED_MAX_RANKS)
    return ged_invalid("devices is %" PRId64 ", and the limit is %d", d->devices, GED_MAX_RANKS);
  if (d->stages > d->devices)
    return ged_invalid("pipeline_stages is %" PRId64 ", which is more stages than the %" PRId64
                       " devices",
                       d->stages, d->devices);
  if (d->devices % d->stages)
    return ged_invalid("pipeline_stages is %" PRId64 ", and must divide the %" PRId64 " devices",
                       d->stages, d->devices);
  if (d->virtual_stages > 1 && d->stages == 1 && !d->searches)
    return ged_invalid("virtual_stages needs at least 2 pipeline_stages to interleave");
  if (d->swap && !has_limit) return ged_invalid("swap needs a memory_limit to keep within");
  return GED_OK;
}

static int64_t at_least_one(uint32_t count) { return count ? count : 1; }

/* The devices that share the batch are the data axis times the expert axis. */
static ged_status_t parse_mesh(const Ged__V1__BuildOptions *message, ged_deploy_options_t *d) {
  int64_t tensor = at_least_one(message->tensor_parallel),
          context = at_least_one(message->context_parallel),
          expert = at_least_one(message->expert_parallel), left = d->devices / d->stages;
  if (left % tensor || left / tensor % context)
    return ged_invalid("tensor_parallel (%" PRId64 ") times context_parallel (%" PRId64
                       ") times pipeline_stages (%" PRId64 ") must divide the %" PRId64 " devices",
                       tensor, context, d->stages, d->devices);
  left /= tensor * context;
  if (left % expert)
    return ged_invalid("expert_parallel is %" PRId64 ", and must divide the %" PRId64
                       " devices that share the batch",
                       expert, left);
  if (expert > 1 && (d->cut > GED_CUT_N || d->local_batch_norm))
    return ged_invalid("expert_parallel divides the batch, and contradicts %s",
                       d->local_batch_norm ? "local_batch_norm" : "any cut but n");
  d->mesh = (ged_mesh_t){{tensor, context, expert, left / expert}};
  return GED_OK;
}

static unsigned find_searched(const Ged__V1__BuildOptions *message, ged_arena_t *arena) {
  const bool given[] = {
      [GED_OPTION_TENSOR_PARALLEL] = message->tensor_parallel,
      [GED_OPTION_CONTEXT_PARALLEL] = message->context_parallel,
      [GED_OPTION_EXPERT_PARALLEL] = message->expert_parallel,
      [GED_OPTION_PIPELINE_STAGES] = message->pipeline_stages,
      [GED_OPTION_VIRTUAL_STAGES] = message->virtual_stages,
      [GED_OPTION_MICRO_BATCHES] = message->micro_batches,
      [GED_OPTION_SHARD] = *trim(ged_arena_strdup(arena, message->shard)),
  };
  unsigned searched = 0;
  for (unsigned option = 0; option < GED_COUNT(given); option++)
    searched |= (unsigned)!given[option] << option;
  return searched;
}

static ged_status_t parse_deployment(const Ged__V1__BuildOptions *message, ged_arena_t *arena,
                                     ged_deploy_options_t *out) {
  static const char *const parallel_words[] = {"manual", "auto", NULL};
  int cut, shard, parallel;
  GED_TRY(parse_word(arena, "parallel", message->parallel, parallel_words, &parallel));
  GED_TRY(parse_word(arena, "cut", message->cut, ged_cut_words, &cut));
  GED_TRY(parse_word(arena, "shard", message->shard, ged_shard_words, &shard));
  items_t names = split(arena, message->batch_inputs, ";,");
  *out = (ged_deploy_options_t){at_least_one(message->devices),
                                at_least_one(message->pipeline_stages),
                                message->micro_batches,
                                cut ? (ged_cut_kind_t)(GED_CUT_NONE + cut) : GED_CUT_AUTO,
                                (const char *const *)names.data,
                                names.size,
                                (ged_shard_t)shard,
                                message->local_batch_norm,
                                message->swap,
                                message->hcom_parallel,
                                .virtual_stages = at_least_one(message->virtual_stages),
                                message->devices_per_node,
                                parallel,
                                parallel ? find_searched(message, arena) : 0};
  if (message->swap && message->disable_reuse_memory)
    return ged_invalid("swap contradicts disable_reuse_memory");
  GED_TRY(check_deployment(out, message->memory_limit));
  return parse_mesh(message, out);
}

ged_status_t ged_options_parse(const Ged__V1__BuildOptions *message, ged_arena_t *arena,
                               ged_options_t *out) {
  static const Ged__V1__BuildOptions defaults = GED__V1__BUILD_OPTIONS__INIT;
  if (!message) message = &defaults;
  *out = (ged_options_t){.reuse_memory = !message->disable_reuse_memory, .alone = message->alone};
  GED_TRY(parse_shapes(message, arena, out));
  GED_TRY(parse_placement(trim(ged_arena_strdup(arena, message->placement)), out));
  GED_TRY(parse_gelu(trim(ged_arena_strdup(arena, message->gelu)), out));
  GED_TRY(parse_recompute(arena, message->recompute, out));
  items_t out_nodes = split(arena, message->out_nodes, ";");
  out->out_nodes = (const char *const *)out_nodes.data;
  out->out_node_count = out_nodes.size;
  GED_TRY(parse_target(message, arena, out));
  GED_TRY(parse_streams(message, arena, out));
  if (out->on_host) GED_TRY(ged_target_find("host", &out->target));
  GED_TRY(parse_deployment(message, arena, &out->deploy));
  GED_TRY(parse_precision(message, arena, &out->precision));
  out->fp_point = trim(ged_arena_strdup(arena, message->fp_point));
  out->bp_point = trim(ged_arena_strdup(arena, message->bp_point));
  out->profiling = message->profiling || *out->fp_point || *out->bp_point;
  out->memory_limit = out->target->memory_bytes;
  if (message->memory_limit && message->memory_limit < out->memory_limit)
    out->memory_limit = message->memory_limit;
  return GED_OK;
}

const ged_input_shape_t *ged_options_input_shape(const ged_options_t *options, const char *name) {
  if (options->input_shape_count == 0) return NULL;
  return bsearch(&(ged_input_shape_t){.name = name}, options->input_shapes,
                 options->input_shape_count, sizeof *options->input_shapes, compare_shapes);
}

ged_options_t ged_options_of_gear(const ged_options_t *options, size_t gear, ged_arena_t *arena) {
  size_t count = options->input_shape_count;
  const int64_t *row = options->gears.values + gear * options->gears.width;
  ged_input_shape_t *shapes = ged_arena_copy(arena, options->input_shapes, count * sizeof *shapes);
  for (ged_input_shape_t *shape = shapes; shape < shapes + count; shape++)
    for (int axis = 0; axis < shape->rank; axis++)
      if (shape->dims[axis] < 0) shape->dims[axis] = row[shape->columns[axis]];
  ged_options_t filled = *options;
  filled.input_shapes = shapes;
  filled.gear = gear;
  return filled;
}
