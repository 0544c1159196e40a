#include "clients/gectl/estimate.h"

#include <inttypes.h>
#include <string.h>

#include "clients/gectl/rows.h"
#include "core/base/arena.h"

enum { SHOWN_STAGES = 32 };

void ged_report_memory_kinds(const Ged__V1__PlanSummary *plan) {
  const Ged__V1__MemoryByKind *memory = plan->estimate ? plan->estimate->memory : NULL;
  if (!memory) return;
  const struct {
    const char *name;
    uint64_t bytes;
  } kinds[] = {{"weights", memory->weight_bytes},
               {"optimiser state", memory->optimizer_bytes},
               {"gradients", memory->gradient_bytes},
               {"activations", memory->activation_bytes},
               {"inputs, outputs and gaps", memory->other_bytes}};
  for (size_t i = 0; i < GED_COUNT(kinds); i++)
    if (kinds[i].bytes) ged_row("", "%10s  %s", SIZE(kinds[i].bytes), kinds[i].name);
}

/* With about four digits, and never an exponent. */
static void print_rate(double rate) { printf("%.*f", rate >= 1000 ? 0 : rate >= 10 ? 1 : 3, rate); }

static void print_throughput(const Ged__V1__PlanSummary *plan) {
  const Ged__V1__Estimate *estimate = plan->estimate;
  bool has_tokens = estimate->tokens_per_second > 0;
  double rate = has_tokens ? estimate->tokens_per_second : estimate->samples_per_second;
  if (!(rate > 0)) return;
  ged_label("rate");
  print_rate(rate);
  printf(" %s a second", has_tokens ? "tokens" : "samples");
  if (plan->deployment && plan->deployment->devices > 1) {
    fputs(", or ", stdout);
    print_rate(rate / plan->deployment->devices);
    fputs(" on each device", stdout);
  }
  puts(", modelled");
}

static void print_step(const Ged__V1__Estimate *estimate) {
  ged_row("estimate", "a step takes %.3f ms, modelled", 1e3 * estimate->step_seconds);
  const char *const names[] = {"compute", "exposed traffic", "bubble"};
  double parts[] = {estimate->compute_seconds, estimate->exposed_seconds, estimate->bubble_seconds};
  for (size_t i = 0; parts[1] + parts[2] > 0 && i < GED_COUNT(parts); i++)
    if (parts[i] > 0)
      ged_row("", "%12.3f ms %5.1f%%  %s", 1e3 * parts[i], 100 * parts[i] / estimate->step_seconds,
              names[i]);
}

static void print_timeline(const Ged__V1__Estimate *estimate) {
  ged_row("time line", "each stage through a step: # busy, + mostly, - partly, . waiting");
  for (size_t i = 0; i < estimate->n_stages && i < SHOWN_STAGES; i++) {
    const Ged__V1__StageEstimate *stage = estimate->stages[i];
    ged_label("");
    printf("%2zu ", i);
    for (size_t slice = 0; slice < stage->n_busy_percent; slice++) {
      uint32_t busy = stage->busy_percent[slice];
      putchar(busy >= 90 ? '#' : busy >= 50 ? '+' : busy >= 10 ? '-' : '.');
    }
    printf(" %4.1f%% bubble\n", 100 * stage->bubble_seconds / estimate->step_seconds);
  }
  if (estimate->n_stages > SHOWN_STAGES)
    ged_row("", "and %zu more stages, which --json has", estimate->n_stages - SHOWN_STAGES);
}

static uint32_t degree(uint32_t count) { return count ? count : 1; }

/* A plan's file or a daemon gave the word, so it may be any text. */
static void print_word(const char *word, const char *otherwise, int width) {
  if (!*word) word = otherwise;
  ged_print_text(stdout, word);
  printf("%*s ", strlen(word) < (size_t)width ? width - (int)strlen(word) : 0, "");
}

static void print_candidate(const Ged__V1__Candidate *candidate, uint32_t devices) {
  const Ged__V1__BuildOptions *o = candidate->options;
  if (!o) return;
  uint32_t data = devices / degree(o->tensor_parallel) / degree(o->context_parallel) /
                  degree(o->expert_parallel) / degree(o->pipeline_stages);
  ged_label("");
  printf("%4u %6u %7u %6u %6u %7u %5u  ", data, degree(o->tensor_parallel),
         degree(o->context_parallel), degree(o->expert_parallel), degree(o->pipeline_stages),
         degree(o->virtual_stages), degree(o->micro_batches));
  print_word(o->shard, "none", 8);
  printf("%11.3f%c %10s  ", 1e3 * candidate->step_seconds, candidate->compiled ? ' ' : '~',
         SIZE(candidate->device_bytes));
  ged_print_text(stdout, *candidate->verdict ? candidate->verdict : "chosen");
  putchar('\n');
}

static void print_search(const Ged__V1__PlanSummary *plan) {
  const Ged__V1__Search *search = plan->search;
  ged_row("search", "the best of %u strateg%s; steps are modelled, and ~ marks a forecast",
          search->considered, search->considered == 1 ? "y" : "ies");
  ged_row("", "data tensor context expert stages virtual micro  %-8s %11s  %10s", "shard",
          "step, ms", "memory");
  for (size_t i = 0; i < search->n_candidates; i++)
    print_candidate(search->candidates[i], plan->deployment ? plan->deployment->devices : 1);
}

/* The flags that ask for the same plan without a search. */
static void print_flags(const Ged__V1__BuildOptions *options) {
  ged_label("flags");
  const ProtobufCMessageDescriptor *descriptor = options->base.descriptor;
  fputs("--parallel manual", stdout);
  for (unsigned i = 0; i < descriptor->n_fields; i++) {
    const ProtobufCFieldDescriptor *field = &descriptor->fields[i];
    const void *value = (const char *)options + field->offset;
    uint32_t usual = value != &options->micro_batches; /* Left out, that one is the compiler's. */
    if (field->type == PROTOBUF_C_TYPE_UINT32 && *(const uint32_t *)value > usual) {
      printf(" --%s %u", field->name, *(const uint32_t *)value);
    } else if (field->type == PROTOBUF_C_TYPE_STRING && **(char *const *)value) {
      printf(" --%s ", field->name);
      ged_print_text(stdout, *(char *const *)value);
    } else if (field->type == PROTOBUF_C_TYPE_BOOL && *(const protobuf_c_boolean *)value) {
      printf(" --%s", field->name);
    }
  }
  putchar('\n');
}

static void print_recomputation(const Ged__V1__RecomputeSummary *recompute, bool timed) {
  ged_label("recompute");
  printf("%" PRIu64 " kernel%s of a step", recompute->kernel_count,
         ged_plural(recompute->kernel_count));
  if (timed) printf(", for %.3f ms of that time", 1e-6 * (double)recompute->modelled_ns);
  putchar('\n');
}

void ged_report_estimate(const Ged__V1__PlanSummary *plan) {
  const Ged__V1__Estimate *estimate = plan->estimate;
  bool timed = estimate && estimate->step_seconds > 0;
  if (timed) print_step(estimate);
  if (plan->recompute) print_recomputation(plan->recompute, timed);
  if (timed) print_throughput(plan);
  if (timed && estimate->n_stages) print_timeline(estimate);
  if (plan->search) print_search(plan);
  if (plan->search && estimate && estimate->options) print_flags(estimate->options);
}
