#include "clients/gectl/deployment.h"

#include <inttypes.h>
#include <string.h>

#include "clients/gectl/rows.h"
#include "core/base/arena.h"

enum { SHOWN_GROUPS = 33, SHOWN_PORTS = 4 };

typedef struct {
  char text[48];
} cell_t;

static cell_t span(int64_t first, int64_t count) {
  cell_t cell = {"none"};
  if (count == 1) snprintf(cell.text, sizeof cell.text, "%" PRId64, first);
  if (count > 1)
    snprintf(cell.text, sizeof cell.text, "%" PRId64 "-%" PRIu64, first,
             (uint64_t)first + (uint64_t)count - 1);
  return cell;
}

/* Of the first shared tensor. The ranks of the expert axis divide the rows that they are fed. */
static cell_t rows_of(const Ged__V1__RankGroup *group, uint32_t experts) {
  if (!group->n_rows) return (cell_t){"-"};
  const Ged__V1__Rows *rows = group->rows[0];
  int64_t count = experts > 1 ? rows->count / experts : rows->count;
  cell_t cell = span(rows->first, count);
  if (group->count > 1 && count) snprintf(cell.text, sizeof cell.text, "%" PRId64 " each", count);
  return cell;
}

static double milliseconds(uint64_t ns) { return (double)ns / 1e6; }

/* A plan whose step only a run can time has no modelled times. */
static cell_t time_of(const Ged__V1__RankClass *figures, uint64_t ns) {
  cell_t cell = {"-"};
  if (figures->modelled_step_ns) snprintf(cell.text, sizeof cell.text, "%.3f", milliseconds(ns));
  return cell;
}

static void print_group(const Ged__V1__RankGroup *group, uint32_t experts) {
  const Ged__V1__RankClass *figures = group->figures;
  if (!figures) return;
  ged_row("", "%-9s %-9s %5u %9s %10s %10s %10s %6u %10s %10s %10s%s",
          span(group->first_rank, group->count).text, span(group->first_device, group->count).text,
          group->stage, rows_of(group, experts).text, SIZE(figures->memory_bytes),
          SIZE(figures->variable_bytes), SIZE(figures->traffic_bytes), figures->collectives,
          time_of(figures, figures->modelled_compute_ns).text,
          time_of(figures, figures->modelled_traffic_ns).text,
          time_of(figures, figures->modelled_step_ns).text,
          group->returns_results ? "  returns results" : "");
}

static void print_shared(const Ged__V1__DeploymentSummary *deployment) {
  ged_label("shared");
  for (size_t i = 0; i < deployment->n_shared && i < SHOWN_PORTS; i++) {
    if (i) fputs(", ", stdout);
    ged_print_text(stdout, deployment->shared[i]->name);
    printf(" along axis %u", deployment->shared[i]->axis);
  }
  if (deployment->n_shared > SHOWN_PORTS)
    printf(" and %zu more", deployment->n_shared - SHOWN_PORTS);
  putchar('\n');
}

void ged_report_strategy(const Ged__V1__DeploymentSummary *d) {
  const struct {
    const char *name;
    uint32_t size;
  } axes[] = {{"stages", d->stages},
              {"data", d->data_parallel},
              {"expert", d->expert_parallel},
              {"context", d->context_parallel},
              {"tensor", d->tensor_parallel}};
  ged_label("devices");
  printf("%u", d->devices);
  const char *sign = " =";
  for (size_t i = 0; i < GED_COUNT(axes) && d->data_parallel != d->devices; i++) {
    if (axes[i].size < 2) continue;
    printf("%s %u %s", sign, axes[i].size, axes[i].name);
    sign = " x";
  }
  if (d->virtual_stages > 1) printf(", with %u virtual stages", d->virtual_stages);
  if (d->stages > 1 || d->micro_batches > 1)
    printf(", in %u micro-batch%s", d->micro_batches, d->micro_batches == 1 ? "" : "es");
  if (*d->shard && strcmp(d->shard, "none") != 0) {
    fputs(", with shard=", stdout);
    ged_print_text(stdout, d->shard);
  }
  putchar('\n');
}

static void print_ranks(const Ged__V1__DeploymentSummary *deployment) {
  static const char *const cuts[] = {"unknown", "none", "n", "h", "all"};
  ged_label("cut");
  printf("%s: ", cuts[(unsigned)deployment->cut <= GED__V1__CUT__CUT_ALL ? deployment->cut : 0]);
  ged_print_text(stdout, deployment->reason);
  putchar('\n');
  if (deployment->n_shared) print_shared(deployment);
  ged_row("ranks",
          "each one's memory, and its traffic and times in a step; times are modelled, in ms");
  ged_row("", "%-9s %-9s %5s %9s %10s %10s %10s %6s %10s %10s %10s", "rank", "device", "stage",
          "rows", "memory", "variables", "traffic", "calls", "compute", "exchange", "step");
  for (size_t i = 0; i < deployment->n_ranks && i < SHOWN_GROUPS; i++)
    print_group(deployment->ranks[i], deployment->expert_parallel);
  if (deployment->n_ranks > SHOWN_GROUPS)
    ged_row("", "and %zu more rows, which --json has", deployment->n_ranks - SHOWN_GROUPS);
}

void ged_report_deployment(const Ged__V1__PlanSummary *plan) {
  if (plan->deployment) ged_report_strategy(plan->deployment);
  if (plan->deployment) print_ranks(plan->deployment);
  if (plan->deployment && plan->build > GED__V1__BUILD_KIND__BUILD_KIND_KNOWN_SHAPE)
    ged_row("", "these leave out whatever has a size that only a run knows");
  if (!plan->swap) return;
  ged_row("swap", "%s on the host, with %u variable%s; a step moves %s",
          SIZE(plan->swap->host_bytes), plan->swap->variable_count,
          ged_plural(plan->swap->variable_count), SIZE(plan->swap->traffic_bytes));
  if (!plan->swap->modelled_step_ns) return;
  ged_row("", "a step takes %.3f ms, and its kernels %.3f ms, both modelled",
          milliseconds(plan->swap->modelled_step_ns),
          milliseconds(plan->swap->modelled_compute_ns));
}

void ged_report_warnings(const Ged__V1__PlanSummary *plan) {
  for (size_t i = 0; i < plan->n_warnings; i++) {
    fputs("gectl: warning: ", stderr);
    ged_print_text(stderr, plan->warnings[i]);
    fputc('\n', stderr);
  }
}
