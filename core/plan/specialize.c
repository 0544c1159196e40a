#include "core/plan/specialize.h"

#include <inttypes.h>

#include "core/plan/offset_assignment.h"
#include "core/plan/plan_target.h"
#include "core/target/memory_limit.h"
#include "core/target/target.h"

/* A new shape waits for its placement, which therefore gets about a millisecond. */
enum { PLACEMENT_STEPS = 1000000 };

typedef struct {
  const Ged__V1__Plan *plan;
  const ged_target_t *target;
  ged_arena_t *arena;
  Ged__V1__Program *program;
  int64_t *values; /* Of the sizes, by position. */
} resolver_t;

#define CLONE(r, message) ged_arena_copy((r)->arena, message, sizeof *(message))
#define CLONE_LIST(r, list, count) ged_arena_copy((r)->arena, list, (count) * sizeof *(list))

bool ged_program_is_open(const Ged__V1__Program *program) {
  bool open = program->n_sizes > 0;
  for (size_t i = 0; i < program->n_buffers && !open; i++)
    open = program->buffers[i]->space == GED__V1__SPACE__SPACE_POOL;
  return open;
}

static ged_status_t evaluate_sizes(resolver_t *r, const int64_t *symbols) {
  for (size_t i = 0; i < r->program->n_sizes; i++) {
    const Ged__V1__Size *size = r->program->sizes[i];
    int64_t *value = &r->values[i + 1];
    if (size->kind == GED__V1__SIZE_KIND__SIZE_KIND_CONSTANT) {
      *value = size->value;
    } else if (size->kind == GED__V1__SIZE_KIND__SIZE_KIND_SYMBOL) {
      *value = symbols[size->value];
      if (*value < 0 && !r->plan->symbols[size->value]->may_be_negative)
        return ged_invalid("the size \"%s\" is %" PRId64 ", and cannot be negative",
                           r->plan->symbols[size->value]->name, *value);
    } else {
      *value = ged_dim_compute((ged_dim_kind_t)size->kind, r->values[size->left],
                               r->values[size->right]);
    }
  }
  return GED_OK;
}

/* Puts "at batch = 2, sequence = 7" before a message. */
static ged_status_t name_symbols(const resolver_t *r, const int64_t *symbols, ged_status_t status) {
  enum { SHOWN = 8 };
  const char *text = "";
  for (size_t i = 0, shown = 0; status && i < r->program->n_sizes && shown < SHOWN; i++) {
    const Ged__V1__Size *size = r->program->sizes[i];
    if (size->kind == GED__V1__SIZE_KIND__SIZE_KIND_SYMBOL)
      text = ged_arena_printf(r->arena, "%s%s%s = %" PRId64, text, shown++ ? ", " : "",
                              r->plan->symbols[size->value]->name, symbols[size->value]);
  }
  return *text ? ged_status_wrap(status, "at %s", text) : status;
}

/* Puts a size in the place of its mark. */
static const char *fill_in(ged_arena_t *arena, const char *text, const char *mark, int64_t size) {
  const char *at = strstr(text, mark);
  if (!at) return text;
  return ged_arena_printf(arena, "%.*s%" PRId64 "%s", (int)(at - text), text, size,
                          at + strlen(mark));
}

static ged_status_t check_requirement(const resolver_t *r, const Ged__V1__Requirement *needed) {
  static const char *const plain_reasons[] = {
      [GED_EQUALS] = "the sizes {0} and {1} differ",
      [GED_AT_MOST] = "a size is out of range: {0} is more than {1}",
      [GED_BROADCASTS_TO] = "extent {0} does not broadcast to {1}"};
  ged_relation_t relation = (ged_relation_t)needed->relation;
  int64_t a = r->values[needed->left], b = r->values[needed->right];
  if (a >= GED_DIM_OVERFLOW || b >= GED_DIM_OVERFLOW) return ged_invalid("its sizes overflow");
  if (a == b || (relation == GED_AT_MOST && a < b) || (relation == GED_BROADCASTS_TO && a == 1))
    return GED_OK;
  const char *reason = *needed->reason ? needed->reason : plain_reasons[relation];
  return ged_invalid("%s", fill_in(r->arena, fill_in(r->arena, reason, "{0}", a), "{1}", b));
}

/* A plain list with its open entries filled in. The open list is emptied. */
static int64_t *fill(resolver_t *r, int64_t *plain, const uint32_t *open, size_t *open_count) {
  if (*open_count) plain = CLONE_LIST(r, plain, *open_count);
  for (size_t i = 0; i < *open_count; i++)
    if (open[i]) plain[i] = r->values[open[i]];
  *open_count = 0;
  return plain;
}

/* Where an axis is never stepped along, its stride may have come out as anything. */
static void tidy_unused_strides(resolver_t *r, Ged__V1__Operand *operand) {
  bool empty = false;
  for (size_t axis = 0; axis < operand->n_dims; axis++) empty |= operand->dims[axis] == 0;
  if (empty) operand->offset = 0;
  operand->strides = CLONE_LIST(r, operand->strides, operand->n_strides);
  for (size_t axis = 0; axis < operand->n_dims && axis < operand->n_strides; axis++) {
    int64_t *stride = &operand->strides[axis];
    if (empty || (operand->dims[axis] == 1 && (*stride < 1 || *stride > GED_MAX_TENSOR_BYTES)))
      *stride = 1;
  }
}

static Ged__V1__Operand *resolve_operand(resolver_t *r, Ged__V1__Operand *given) {
  if (!given || !(given->n_open_dims || given->n_open_strides || given->open_offset)) return given;
  Ged__V1__Operand *operand = CLONE(r, given);
  operand->dims = fill(r, operand->dims, operand->open_dims, &operand->n_open_dims);
  operand->strides = fill(r, operand->strides, operand->open_strides, &operand->n_open_strides);
  if (operand->open_offset) operand->offset = r->values[operand->open_offset];
  operand->open_offset = 0;
  tidy_unused_strides(r, operand);
  return operand;
}

static Ged__V1__Operand **resolve_operands(resolver_t *r, Ged__V1__Operand **given, size_t count) {
  Ged__V1__Operand **operands = GED_NEW(r->arena, Ged__V1__Operand *, count);
  for (size_t i = 0; i < count; i++) operands[i] = resolve_operand(r, given[i]);
  return operands;
}

static Ged__V1__Step *resolve_step(resolver_t *r, Ged__V1__Step *given) {
  if (given->n_attributes == 0) return given;
  Ged__V1__Step *step = CLONE(r, given);
  step->attributes = GED_NEW(r->arena, Ged__V1__StepAttribute *, step->n_attributes);
  for (size_t i = 0; i < step->n_attributes; i++) {
    Ged__V1__StepAttribute *attr = step->attributes[i] = CLONE(r, given->attributes[i]);
    attr->ints = fill(r, attr->ints, attr->open_ints, &attr->n_open_ints);
  }
  return step;
}

static Ged__V1__Task *resolve_task(resolver_t *r, const Ged__V1__Task *given) {
  Ged__V1__Task *task = CLONE(r, given);
  task->inputs = resolve_operands(r, given->inputs, given->n_inputs);
  task->outputs = resolve_operands(r, given->outputs, given->n_outputs);
  task->workspace = resolve_operand(r, given->workspace);
  task->steps = GED_NEW(r->arena, Ged__V1__Step *, given->n_steps);
  for (size_t i = 0; i < given->n_steps; i++) task->steps[i] = resolve_step(r, given->steps[i]);
  return task;
}

static ged_status_t resolve_buffer(resolver_t *r, Ged__V1__Buffer **slot) {
  Ged__V1__Buffer *buffer = *slot = CLONE(r, *slot);
  buffer->dims = fill(r, buffer->dims, buffer->open_dims, &buffer->n_open_dims);
  if (buffer->open_bytes) buffer->bytes = (uint64_t)r->values[buffer->open_bytes];
  if (buffer->bytes > 2 * GED_MAX_TENSOR_BYTES)
    return ged_invalid("the size of \"%s\" is negative, or past the limit of %" PRId64 " bytes",
                       buffer->name, GED_MAX_TENSOR_BYTES);
  if (buffer->open_bytes && buffer->space == GED__V1__SPACE__SPACE_POOL)
    buffer->bytes = (uint64_t)ged_target_padded(r->target, (int64_t)buffer->bytes);
  buffer->open_bytes = 0;
  return GED_OK;
}

static void touch(ged_block_life_t *lives, size_t count, const uint32_t *buffers, size_t listed,
                  uint32_t time) {
  for (size_t i = 0; i < listed; i++) {
    if (buffers[i] >= count) continue; /* The verifier refuses it. */
    if (lives[buffers[i]].death == 0) lives[buffers[i]].birth = time;
    lives[buffers[i]].death = time + 1;
  }
}

/* There is one stream, so a buffer lives from the first task that touches it to the last. */
static const ged_block_life_t *find_lives(const Ged__V1__Program *program, ged_arena_t *scratch) {
  size_t count = program->n_buffers;
  ged_block_life_t *lives = GED_NEW(scratch, ged_block_life_t, count);
  for (uint32_t i = 0; i < program->n_tasks; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    touch(lives, count, task->reads, task->n_reads, program->disable_reuse_memory ? 0 : i);
    touch(lives, count, task->writes, task->n_writes, program->disable_reuse_memory ? 0 : i);
  }
  return lives;
}

/* Places the pool's buffers in the target's own memory, or the others, above those placed. */
static ged_status_t place_pool(resolver_t *r, const ged_block_life_t *lives, bool own,
                               ged_arena_t *scratch) {
  Ged__V1__Program *program = r->program;
  ged_block_life_t *blocks = GED_NEW(scratch, ged_block_life_t, program->n_buffers);
  GED_VEC(Ged__V1__Buffer *) pooled = {0};
  int64_t total = 0;
  for (size_t i = 0; i < program->n_buffers; i++) {
    Ged__V1__Buffer *buffer = program->buffers[i];
    bool on_host = buffer->memory_type == GED__V1__MEMORY_TYPE__MEMORY_TYPE_HOST;
    if (buffer->space != GED__V1__SPACE__SPACE_POOL || (own && on_host && r->target->accelerator))
      continue;
    int64_t size = ged_round_up((int64_t)buffer->bytes, r->target->alignment);
    blocks[pooled.size] =
        (ged_block_life_t){lives[i].birth, lives[i].death ? lives[i].death : 1, size};
    GED_PUSH(scratch, &pooled, buffer);
    total += size;
    if (total > INT64_MAX / 4) return ged_invalid("the sum of the tensors' sizes overflows");
  }
  uint64_t base = program->arena_bytes;
  program->arena_bytes +=
      (uint64_t)ged_assign_offsets(blocks, pooled.size, 0, PLACEMENT_STEPS, scratch);
  for (size_t i = 0; i < pooled.size; i++) {
    pooled.data[i]->space = GED__V1__SPACE__SPACE_ARENA;
    pooled.data[i]->offset = base + (uint64_t)blocks[i].offset;
  }
  return GED_OK;
}

static ged_status_t check_limit(const resolver_t *r) {
  const Ged__V1__Program *program = r->program;
  uint64_t limit = program->memory_limit ? program->memory_limit : r->target->memory_bytes;
  ged_device_memory_t memory = {r->plan->weight_bytes, .arena_bytes = program->arena_bytes};
  for (size_t i = 0; i < program->n_buffers; i++) {
    const Ged__V1__Buffer *buffer = program->buffers[i];
    if (buffer->memory_type != GED__V1__MEMORY_TYPE__MEMORY_TYPE_SWAP)
      ged_count_buffer(&memory, buffer->space, buffer->bytes);
  }
  if (ged_device_memory_bytes(&memory) <= limit) return GED_OK;
  return ged_over_memory_limit(&memory, limit, r->target, "the run", "");
}

static ged_status_t resolve(resolver_t *r, const int64_t *symbols, ged_arena_t *scratch) {
  Ged__V1__Program *program = r->program;
  GED_TRY(evaluate_sizes(r, symbols));
  for (size_t i = 0; i < program->n_requirements; i++)
    GED_TRY(ged_status_wrap(check_requirement(r, program->requirements[i]), "node \"%s\"",
                            program->requirements[i]->node));
  program->buffers = CLONE_LIST(r, program->buffers, program->n_buffers);
  for (size_t i = 0; i < program->n_buffers; i++) GED_TRY(resolve_buffer(r, &program->buffers[i]));
  program->tasks = CLONE_LIST(r, program->tasks, program->n_tasks);
  for (size_t i = 0; i < program->n_tasks; i++)
    program->tasks[i] = resolve_task(r, program->tasks[i]);
  const ged_block_life_t *lives = find_lives(program, scratch);
  GED_TRY(place_pool(r, lives, true, scratch));
  GED_TRY(check_limit(r));
  if (r->target->accelerator) GED_TRY(place_pool(r, lives, false, scratch));
  return ged_arena_check(r->arena);
}

ged_status_t ged_program_specialize(const Ged__V1__Plan *plan, const Ged__V1__Program *program,
                                    const int64_t *symbols, ged_arena_t *arena,
                                    Ged__V1__Program **out) {
  ged_target_t target;
  GED_TRY(ged_plan_target(plan, &target));
  resolver_t r = {.plan = plan, .target = &target, .arena = arena};
  ged_arena_t scratch = {.budget = arena->budget};
  r.program = *out = CLONE(&r, program);
  r.values = GED_NEW(&scratch, int64_t, program->n_sizes + 1);
  ged_status_t status = name_symbols(&r, symbols, resolve(&r, symbols, &scratch));
  r.program->n_sizes = r.program->n_requirements = 0;
  ged_arena_clear(&scratch);
  return status;
}
