#include "runtime/exec/instances.h"

#include <pthread.h>

#include "core/base/alloc.h"
#include "core/base/clock.h"
#include "core/plan/specialize.h"
#include "core/verify/verify.h"

enum { MAX_SPARES = 256, MAX_SPARE_BYTES = 256 << 20, BUDGET_SHARE = 16 };
enum { BRIEF_NS = 200 * 1000, HEAVY_BYTES = 256 << 10 };

typedef struct ged_instance {
  ged_program_t program;
  int64_t *key; /* The values of its template's symbols. */
  ged_instances_t *cache;
  LIST_ENTRY(ged_instance) in_template; /* These three are for a spare. */
  TAILQ_ENTRY(ged_instance) in_model, in_process;
} instance_t;

/* The spares of all models, oldest first. The mutex guards every list of spares and their counts,
 * and nothing is reserved while it is held. */
static TAILQ_HEAD(, ged_instance) all_spares = TAILQ_HEAD_INITIALIZER(all_spares);
static pthread_mutex_t spares_mutex = PTHREAD_MUTEX_INITIALIZER;

static void destroy(instance_t *instance) {
  ged_program_destroy(&instance->program);
  free(instance);
}

static void add_spare(ged_template_t *template, instance_t *instance) {
  ged_instances_t *cache = instance->cache;
  LIST_INSERT_HEAD(&template->spares, instance, in_template);
  TAILQ_INSERT_TAIL(&cache->spares, instance, in_model);
  TAILQ_INSERT_TAIL(&all_spares, instance, in_process);
  cache->spare_count++;
  cache->spare_bytes += ged_program_footprint(&instance->program);
}

static void remove_spare(instance_t *instance) {
  ged_instances_t *cache = instance->cache;
  LIST_REMOVE(instance, in_template);
  TAILQ_REMOVE(&cache->spares, instance, in_model);
  TAILQ_REMOVE(&all_spares, instance, in_process);
  cache->spare_count--;
  cache->spare_bytes -= ged_program_footprint(&instance->program);
}

/* An accelerator may have a spare's kernels in its queue, so only their own model evicts those. */
static bool evict_oldest_spare(ged_budget_t *budget) {
  pthread_mutex_lock(&spares_mutex);
  instance_t *spare;
  TAILQ_FOREACH (spare, &all_spares, in_process)
    if (spare->cache->budget == budget && !ged_is_accelerator(spare->program.work.kernels->device))
      break;
  bool found = spare;
  if (found) {
    remove_spare(spare);
    destroy(spare);
  }
  pthread_mutex_unlock(&spares_mutex);
  return found;
}

void ged_instances_init(ged_instances_t *cache, ged_preparer_t *preparer, ged_budget_t *budget) {
  *cache = (ged_instances_t){preparer, budget};
  TAILQ_INIT(&cache->spares);
  if (budget) budget->evict = evict_oldest_spare;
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

void ged_template_destroy(ged_template_t *template) {
  if (template && template->latest) destroy(template->latest);
}

static void trim(ged_instances_t *cache, size_t count, size_t bytes) {
  pthread_mutex_lock(&spares_mutex);
  for (instance_t *oldest = TAILQ_FIRST(&cache->spares), *next;
       oldest && (cache->spare_count > count || cache->spare_bytes > bytes); oldest = next) {
    next = TAILQ_NEXT(oldest, in_model);
    remove_spare(oldest);
    destroy(oldest);
  }
  pthread_mutex_unlock(&spares_mutex);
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
  GED_TRY(ged_program_specialize(frame->plan, program->work.listed, frame->symbols,
                                 &program->memory, &resolved));
  GED_TRY(ged_plan_verify_instance(frame->plan, template->number, resolved, cache->budget));
  program->work.message = resolved;
  return ged_program_prepare(program, cache->preparer, cancel);
}

static ged_status_t make(ged_instances_t *cache, ged_template_t *template,
                         const ged_cancel_t *cancel) {
  const ged_frame_t *frame = cache->preparer->frame;
  GED_TRY(template->brief ? ged_frame_synchronize(frame) : ged_frame_block(frame));
  int64_t start = ged_now_ns();
  instance_t *instance = GED_CALLOC(instance_t);
  instance->cache = cache;
  ged_status_t status = instantiate(cache, template, cancel, instance);
  template->brief = !template->heavy && ged_now_ns() - start < BRIEF_NS;
  if (status) {
    destroy(instance);
    return status;
  }
  cache->made++;
  template->latest = instance;
  trim(cache, MAX_SPARES, spare_limit(cache->budget));
  return GED_OK;
}

static bool matches(const ged_template_t *template, const instance_t *instance,
                    const int64_t *symbols) {
  for (size_t i = 0; i < template->symbols.size; i++)
    if (instance->key[i] != symbols[template->symbols.data[i]]) return false;
  return true;
}

/* The latest becomes a spare, and the spare that matches, if there is one, becomes the latest. */
static void exchange_latest(ged_template_t *template, const int64_t *symbols) {
  pthread_mutex_lock(&spares_mutex);
  instance_t *found;
  LIST_FOREACH(found, &template->spares, in_template) {
    if (matches(template, found, symbols)) break;
  }
  if (found) remove_spare(found);
  if (template->latest) add_spare(template, template->latest);
  template->latest = found;
  pthread_mutex_unlock(&spares_mutex);
}

ged_status_t ged_instances_find(ged_instances_t *cache, ged_template_t *template,
                                const ged_cancel_t *cancel, ged_program_t **out) {
  const int64_t *symbols = cache->preparer->frame->symbols;
  if (!template->latest || !matches(template, template->latest, symbols))
    exchange_latest(template, symbols);
  if (!template->latest) GED_TRY(make(cache, template, cancel));
  *out = &template->latest->program;
  return GED_OK;
}
