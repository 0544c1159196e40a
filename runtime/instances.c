#include "runtime/instances.h"

#include "core/alloc.h"
#include "core/clock.h"
#include "core/resolve.h"
#include "core/verify/verify.h"

enum { MAX_SPARES = 256, MAX_SPARE_BYTES = 256 << 20, BUDGET_SHARE = 16 };
enum { BRIEF_NS = 200 * 1000, HEAVY_BYTES = 256 << 10 };

typedef struct ged_instance {
  ged_program_t program;
  int64_t *key; /* The values of its template's symbols. */
  LIST_ENTRY(ged_instance) sibling;
  TAILQ_ENTRY(ged_instance) spare;
} instance_t;

void ged_instances_init(ged_instances_t *cache, ged_preparer_t *preparer, ged_budget_t *budget) {
  *cache = (ged_instances_t){preparer, budget};
  TAILQ_INIT(&cache->spares);
}

ged_template_t *ged_template_create(const Ged__V1__Plan *plan, uint32_t number,
                                    ged_arena_t *arena) {
  const Ged__V1__Program *program = plan->programs[number];
  ged_template_t *template = GED_NEW(arena, ged_template_t, 1);
  template->number = number;
  for (size_t i = 0; i < program->n_sizes; i++)
    if (program->sizes[i]->kind == GED__V1__SIZE_KIND__SIZE_KIND_SYMBOL)
      GED_PUSH(arena, &template->symbols, (uint32_t)program->sizes[i]->value);
  for (size_t i = 0; i < program->n_buffers; i++)
    template->heavy |= program->buffers[i]->space == GED__V1__SPACE__SPACE_WEIGHT &&
                       program->buffers[i]->bytes > HEAVY_BYTES;
  return template;
}

static void destroy(instance_t *instance) {
  ged_program_destroy(&instance->program);
  free(instance);
}

void ged_template_destroy(ged_template_t *template) {
  if (template && !LIST_EMPTY(&template->instances)) destroy(LIST_FIRST(&template->instances));
}

/* Takes a spare out of both its lists. */
static void withdraw(ged_instances_t *cache, instance_t *instance) {
  LIST_REMOVE(instance, sibling);
  TAILQ_REMOVE(&cache->spares, instance, spare);
  cache->spare_count--;
  cache->spare_bytes -= ged_program_footprint(&instance->program);
}

static void make_latest(ged_instances_t *cache, ged_template_t *template, instance_t *instance) {
  instance_t *former = LIST_FIRST(&template->instances);
  LIST_INSERT_HEAD(&template->instances, instance, sibling);
  if (!former) return;
  TAILQ_INSERT_TAIL(&cache->spares, former, spare);
  cache->spare_count++;
  cache->spare_bytes += ged_program_footprint(&former->program);
}

static void trim(ged_instances_t *cache, size_t count, size_t bytes) {
  for (instance_t *oldest = TAILQ_FIRST(&cache->spares), *next;
       oldest && (cache->spare_count > count || cache->spare_bytes > bytes); oldest = next) {
    next = TAILQ_NEXT(oldest, spare);
    withdraw(cache, oldest);
    destroy(oldest);
  }
}

void ged_instances_drop_spares(ged_instances_t *cache) { trim(cache, 0, 0); }

static size_t spare_limit(const ged_budget_t *budget) {
  return budget && budget->limit / BUDGET_SHARE < MAX_SPARE_BYTES ? budget->limit / BUDGET_SHARE
                                                                  : MAX_SPARE_BYTES;
}

static ged_status_t instantiate(ged_instances_t *cache, const ged_template_t *template,
                                const ged_cancel_t *cancel, instance_t *instance) {
  const ged_frame_t *frame = cache->preparer->frame;
  ged_program_t *program = &instance->program;
  *program =
      (ged_program_t){{frame->plan->programs[template->number]}, .memory.budget = cache->budget};
  instance->key = GED_NEW(&program->memory, int64_t, template->symbols.size);
  for (size_t i = 0; i < template->symbols.size; i++)
    instance->key[i] = frame->symbols[template->symbols.data[i]];
  Ged__V1__Program *resolved;
  GED_TRY(ged_program_resolve(frame->plan, program->work.listed, frame->symbols, &program->memory,
                              &resolved));
  GED_TRY(ged_plan_verify_instance(frame->plan, template->number, resolved, cache->budget));
  program->work.message = resolved;
  return ged_program_prepare(program, cache->preparer, cancel);
}

static ged_status_t make(ged_instances_t *cache, ged_template_t *template,
                         const ged_cancel_t *cancel) {
  const ged_frame_t *frame = cache->preparer->frame;
  GED_TRY(template->brief ? ged_frame_settle(frame) : ged_frame_block(frame));
  int64_t start = ged_now_ns();
  instance_t *instance = GED_CALLOC(instance_t);
  ged_status_t status = instantiate(cache, template, cancel, instance);
  template->brief = !template->heavy && ged_now_ns() - start < BRIEF_NS;
  if (status) {
    destroy(instance);
    return status;
  }
  cache->made++;
  make_latest(cache, template, instance);
  trim(cache, MAX_SPARES, spare_limit(cache->budget));
  return GED_OK;
}

static instance_t *look_up(const ged_template_t *template, const int64_t *symbols) {
  instance_t *instance;
  LIST_FOREACH(instance, &template->instances, sibling) {
    size_t same = 0, count = template->symbols.size;
    while (same < count && instance->key[same] == symbols[template->symbols.data[same]]) same++;
    if (same == count) break;
  }
  return instance;
}

ged_status_t ged_instances_find(ged_instances_t *cache, ged_template_t *template,
                                const ged_cancel_t *cancel, ged_program_t **out) {
  instance_t *known = look_up(template, cache->preparer->frame->symbols);
  if (!known) {
    GED_TRY(make(cache, template, cancel));
  } else if (known != LIST_FIRST(&template->instances)) {
    withdraw(cache, known);
    make_latest(cache, template, known);
  }
  *out = &LIST_FIRST(&template->instances)->program;
  return GED_OK;
}
