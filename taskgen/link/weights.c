/* Contents are identified by digests: a constant by its bytes, a weight by its name, and what a
 * load task writes by the task and the digests of what it reads. A *resident* is one such content
 * with its place in the region. A task stays only if it leads to contents that no earlier plan
 * has. */
#include "taskgen/link/weights.h"

#include <stdlib.h>

#include "core/base/digest.h"
#include "taskgen/link/edit.h"

typedef struct {
  ged_digest_t contents;
  uint64_t offset, bytes;
  const uint8_t *data; /* A constant's. */
} resident_t;

typedef struct {
  const ged_target_t *target;
  ged_arena_t *arena;
  ged_map_t by_contents, weight_numbers;
  GED_VEC(resident_t *) residents;
  uint64_t bytes;
  GED_VEC(Ged__V1__TensorInfo *) weights;
  GED_VEC(Ged__V1__Buffer *) buffers; /* Of the load program. */
  GED_VEC(Ged__V1__Task *) tasks;
  uint64_t arena_bytes;
} region_t;

/* An empty buffer has no place. */
static bool is_resident(const Ged__V1__Buffer *buffer) {
  return buffer->space == GED__V1__SPACE__SPACE_WEIGHT && buffer->bytes > 0;
}

/* `moved` takes a plan's own offsets to their residents. */
static resident_t *resident_of(const ged_map_t *moved, const Ged__V1__Buffer *buffer) {
  return ged_map_find(moved, &buffer->offset, sizeof buffer->offset);
}

/* Gives contents a place, and says whether they are new. The region stops growing past the target's
 * memory. */
static bool place_contents(region_t *r, ged_map_t *moved, const Ged__V1__Buffer *buffer,
                           ged_digest_t contents, const uint8_t *data) {
  contents.bytes[0] ^= (uint8_t)buffer->memory_type; /* Each memory needs its own copy. */
  resident_t *resident = ged_map_find(&r->by_contents, &contents, sizeof contents);
  bool is_new = !resident;
  if (is_new) {
    resident = GED_NEW(r->arena, resident_t, 1);
    uint64_t offset = (uint64_t)ged_round_up((int64_t)r->bytes, r->target->alignment);
    *resident = (resident_t){contents, offset, buffer->bytes, data};
    if (offset <= r->target->memory_bytes) r->bytes = offset + buffer->bytes;
    *ged_map_slot(&r->by_contents, r->arena, &resident->contents, sizeof contents) = resident;
    GED_PUSH(r->arena, &r->residents, resident);
  }
  const uint64_t *key = ged_arena_copy(r->arena, &buffer->offset, sizeof *key);
  *ged_map_slot(moved, r->arena, key, sizeof *key) = resident;
  return is_new;
}

static void place_constants(region_t *r, const Ged__V1__Plan *plan, ged_map_t *moved) {
  for (size_t i = 0; i < plan->n_programs; i++) {
    for (size_t j = 0; j < plan->programs[i]->n_buffers; j++) {
      const Ged__V1__Buffer *buffer = plan->programs[i]->buffers[j];
      if (!is_resident(buffer) || buffer->offset >= plan->constants.len) continue;
      const uint8_t *data = plan->constants.data + buffer->offset;
      place_contents(r, moved, buffer, ged_digest(data, buffer->bytes), data);
    }
  }
}

static ged_status_t merge_constants(const region_t *r, ProtobufCBinaryData *out) {
  void *data;
  GED_TRY(ged_arena_try_alloc(r->arena, r->bytes, "the constants", &data));
  *out = (ProtobufCBinaryData){r->bytes, data};
  for (size_t i = 0; i < r->residents.size; i++) {
    const resident_t *resident = r->residents.data[i];
    if (resident->offset < r->bytes)
      memcpy(out->data + resident->offset, resident->data, resident->bytes);
  }
  return GED_OK;
}

/* Spells out all that decides some contents. Its first word keeps the kinds apart. */
typedef struct {
  ged_arena_t *scratch;
  GED_VEC(int64_t) words;
} hash_input_t;

static void add_word(hash_input_t *input, int64_t word) {
  GED_PUSH(input->scratch, &input->words, word);
}

static void add_bytes(hash_input_t *input, const void *data, size_t bytes) {
  add_word(input, (int64_t)bytes);
  for (size_t at = 0; at < bytes; at += sizeof(int64_t)) {
    int64_t word = 0;
    memcpy(&word, (const char *)data + at, bytes - at < sizeof word ? bytes - at : sizeof word);
    add_word(input, word);
  }
}

/* No constant's bytes give such a digest, since the last byte is changed. */
static ged_digest_t digest_of(const hash_input_t *input) {
  ged_digest_t digest = ged_digest(input->words.data, input->words.size * sizeof(int64_t));
  digest.bytes[sizeof digest - 1] ^= 1;
  return digest;
}

static void add_steps(hash_input_t *input, const Ged__V1__Task *task) {
  input->words.size = 0;
  add_word(input, (int64_t)task->n_steps);
  for (size_t i = 0; i < task->n_steps; i++) {
    ProtobufCBinaryData step = ged_message_pack(input->scratch, &task->steps[i]->base);
    add_bytes(input, step.data, step.len);
  }
  add_bytes(input, task->results, task->n_results * sizeof *task->results);
}

static bool reads(const Ged__V1__Task *task, uint32_t buffer) {
  for (size_t i = 0; i < task->n_reads; i++)
    if (task->reads[i] == buffer) return true;
  return false;
}

/* What an output held before counts, since it may be written only in part; but not twice, so that
 * computing in place changes no name. */
static void name_results(hash_input_t *input, const Ged__V1__Task *task, ged_digest_t *contents) {
  static const ged_digest_t nothing;
  add_steps(input, task);
  for (size_t i = 0; i < task->n_inputs + task->n_outputs; i++) {
    const Ged__V1__Operand *operand = ged_task_operand(task, i);
    bool counted = i >= task->n_inputs && reads(task, operand->buffer);
    add_word(input, operand->dtype);
    add_word(input, operand->offset);
    add_bytes(input, operand->dims, operand->n_dims * sizeof(int64_t));
    add_bytes(input, operand->strides, operand->n_strides * sizeof(int64_t));
    add_bytes(input, counted ? &nothing : &contents[operand->buffer], sizeof nothing);
  }
  for (size_t i = 0; i < task->n_outputs; i++) {
    add_word(input, (int64_t)i);
    contents[task->outputs[i]->buffer] = digest_of(input);
  }
}

static ged_digest_t *name_sources(hash_input_t *input, const Ged__V1__Plan *plan,
                                  const Ged__V1__Program *load, const ged_map_t *moved) {
  ged_digest_t *contents = GED_NEW(input->scratch, ged_digest_t, load->n_buffers);
  for (size_t i = 0; i < load->n_buffers; i++) {
    const Ged__V1__Buffer *buffer = load->buffers[i];
    if (is_resident(buffer) && resident_of(moved, buffer))
      contents[i] = resident_of(moved, buffer)->contents;
    if (buffer->space != GED__V1__SPACE__SPACE_INPUT) continue;
    const char *name = plan->weights[buffer->index]->name;
    input->words.size = 0;
    add_word(input, 0);
    add_bytes(input, name, strlen(name));
    contents[i] = digest_of(input);
  }
  return contents;
}

/* Places what a load program leaves in the region, and says by task whether it must run. */
static bool *place_results(region_t *r, const Ged__V1__Plan *plan, const Ged__V1__Program *load,
                           ged_map_t *moved, ged_arena_t *scratch) {
  hash_input_t input = {scratch};
  ged_digest_t *contents = name_sources(&input, plan, load, moved);
  bool *wanted = GED_NEW(scratch, bool, load->n_buffers);
  for (size_t i = 0; i < load->n_tasks; i++) {
    const Ged__V1__Task *task = load->tasks[i];
    if (task->n_steps) name_results(&input, task, contents);
    for (const uint32_t *at = task->writes; at != task->writes + task->n_writes; at++)
      if (is_resident(load->buffers[*at]))
        wanted[*at] = place_contents(r, moved, load->buffers[*at], contents[*at], NULL);
  }
  bool *needed = GED_NEW(scratch, bool, load->n_tasks);
  for (size_t i = load->n_tasks; i-- > 0;) {
    const Ged__V1__Task *task = load->tasks[i];
    for (size_t j = 0; j < task->n_writes; j++) needed[i] |= wanted[task->writes[j]];
    for (size_t j = 0; j < task->n_reads && needed[i]; j++)
      if (!is_resident(load->buffers[task->reads[j]])) wanted[task->reads[j]] = true;
  }
  return needed;
}

/* The numbers that a plan's weights have in the linked one. */
static ged_status_t number_weights(region_t *r, const Ged__V1__Plan *plan, uint32_t *numbers) {
  for (size_t i = 0; i < plan->n_weights; i++) {
    Ged__V1__TensorInfo *info = plan->weights[i];
    const uint32_t *known = ged_map_get(&r->weight_numbers, info->name);
    numbers[i] = known ? *known : (uint32_t)r->weights.size;
    if (!known) {
      ged_map_put(&r->weight_numbers, r->arena, info->name, &numbers[i]);
      GED_PUSH(r->arena, &r->weights, info);
    }
    ged_type_t type = ged_tensor_info_type(info);
    ged_type_t first = ged_tensor_info_type(r->weights.data[numbers[i]]);
    if (!ged_same_type(&type, &first))
      return ged_invalid("weight \"%s\" is both %s and %s", info->name, GED_TYPE_TEXT(&first),
                         GED_TYPE_TEXT(&type));
  }
  return GED_OK;
}

/* The plans' load programs run one after another, on one stream and in one arena. */
static void take_tasks(region_t *r, const Ged__V1__Program *load, const bool *needed,
                       const uint32_t *weights, ged_arena_t *scratch) {
  uint32_t *numbers = GED_NEW(scratch, uint32_t, load->n_buffers);
  bool *taken = GED_NEW(scratch, bool, load->n_buffers);
  for (size_t i = 0; i < load->n_tasks; i++) {
    Ged__V1__Task *task = load->tasks[i];
    if (!needed[i]) continue;
    for (size_t j = 0; ged_task_operand(task, j); j++) {
      uint32_t number = ged_task_operand(task, j)->buffer;
      Ged__V1__Buffer *buffer = load->buffers[number];
      if (taken[number]) continue;
      taken[number] = true;
      numbers[number] = (uint32_t)r->buffers.size;
      if (buffer->space == GED__V1__SPACE__SPACE_INPUT) buffer->index = weights[buffer->index];
      GED_PUSH(r->arena, &r->buffers, buffer);
    }
    ged_renumber_buffers(task, numbers);
    task->stream = 0;
    GED_PUSH(r->arena, &r->tasks, task);
    if (load->arena_bytes > r->arena_bytes) r->arena_bytes = load->arena_bytes;
  }
}

typedef struct {
  uint64_t offset; /* Past all others for a buffer that is no resident. */
  uint32_t number;
} entry_t;

static int by_offset(const void *a, const void *b) {
  const entry_t *x = a, *y = b;
  if (x->offset != y->offset) return x->offset < y->offset ? -1 : 1;
  return (x->number > y->number) - (x->number < y->number);
}

/* A program lists each resident once, by rising offset. */
static void sort_buffers(Ged__V1__Program *program, ged_arena_t *scratch) {
  size_t count = program->n_buffers;
  if (count == 0) return;
  Ged__V1__Buffer **old = ged_arena_copy(scratch, program->buffers, count * sizeof *old);
  entry_t *order = GED_NEW(scratch, entry_t, count);
  for (uint32_t i = 0; i < count; i++)
    order[i] = (entry_t){is_resident(old[i]) ? old[i]->offset : UINT64_MAX, i};
  qsort(order, count, sizeof *order, by_offset);
  uint32_t *numbers = GED_NEW(scratch, uint32_t, count);
  program->n_buffers = 0;
  for (size_t i = 0; i < count; i++) {
    if (i == 0 || order[i].offset == UINT64_MAX || order[i].offset != order[i - 1].offset)
      program->buffers[program->n_buffers++] = old[order[i].number];
    numbers[order[i].number] = (uint32_t)program->n_buffers - 1;
  }
  for (size_t i = 0; i < program->n_tasks; i++) ged_renumber_buffers(program->tasks[i], numbers);
}

static ged_status_t link_plan(region_t *r, const Ged__V1__Plan *plan, ged_map_t *moved,
                              ged_arena_t *scratch) {
  uint32_t *weights = GED_NEW(r->arena, uint32_t, plan->n_weights);
  GED_TRY(number_weights(r, plan, weights));
  const Ged__V1__Program *last = plan->programs[plan->n_programs - 1];
  if (last->role == GED__V1__ROLE__ROLE_LOAD)
    take_tasks(r, last, place_results(r, plan, last, moved, scratch), weights, scratch);
  for (size_t i = 0; i < plan->n_programs; i++) {
    Ged__V1__Program *program = plan->programs[i];
    for (size_t j = 0; j < program->n_buffers; j++) {
      Ged__V1__Buffer *buffer = program->buffers[j];
      if (buffer->space == GED__V1__SPACE__SPACE_WEIGHT)
        buffer->offset = buffer->bytes ? resident_of(moved, buffer)->offset : 0;
    }
    if (program->role != GED__V1__ROLE__ROLE_LOAD) sort_buffers(program, scratch);
  }
  return ged_arena_check(r->arena);
}

/* An accelerator's arena has the host's part above all of the device's. */
static void lift_host_buffers(Ged__V1__Program *load, const ged_target_t *target) {
  uint64_t lift = (uint64_t)ged_round_up((int64_t)load->arena_bytes, target->alignment);
  for (size_t i = 0; i < load->n_buffers && target->accelerator; i++) {
    Ged__V1__Buffer *buffer = load->buffers[i];
    if (buffer->space != GED__V1__SPACE__SPACE_ARENA ||
        buffer->memory_type != GED__V1__MEMORY_TYPE__MEMORY_TYPE_HOST)
      continue;
    buffer->offset += lift;
    load->arena_bytes = 2 * lift;
  }
}

static Ged__V1__Program *make_load(region_t *r) {
  Ged__V1__Program *load = GED_MESSAGE(r->arena, Program, program);
  load->name = "load";
  load->role = GED__V1__ROLE__ROLE_LOAD;
  load->arena_bytes = r->arena_bytes;
  load->stream_count = 1;
  GED_SET_LIST(load, buffers, r->buffers);
  GED_SET_LIST(load, tasks, r->tasks);
  sort_buffers(load, r->arena);
  lift_host_buffers(load, r->target);
  ged_map_t latest = {0};
  for (size_t i = 0; i < load->n_tasks; i++) {
    Ged__V1__Task *task = load->tasks[i], *before = ged_map_get(&latest, task->engine);
    task->first = !before;
    task->last = true;
    if (before) before->last = false;
    ged_map_put(&latest, r->arena, task->engine, task);
  }
  return load;
}

ged_status_t ged_link_weights(Ged__V1__Plan *const *plans, size_t count, const ged_target_t *target,
                              ged_arena_t *arena, Ged__V1__Plan *linked,
                              Ged__V1__Program **out_load) {
  region_t r = {target, arena};
  ged_map_t *moved = GED_NEW(arena, ged_map_t, count);
  for (size_t i = 0; i < count; i++) place_constants(&r, plans[i], &moved[i]);
  GED_TRY(merge_constants(&r, &linked->constants));
  for (size_t i = 0; i < count; i++) {
    ged_arena_t scratch = {.budget = arena->budget};
    ged_status_t status = link_plan(&r, plans[i], &moved[i], &scratch);
    ged_arena_clear(&scratch);
    GED_TRY(status);
  }
  GED_SET_LIST(linked, weights, r.weights);
  linked->weight_bytes = r.bytes;
  *out_load = r.tasks.size ? make_load(&r) : NULL;
  return GED_OK;
}
