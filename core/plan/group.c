#include "core/plan/group.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/ir/mesh.h"

/* A job has many groups that its graphs all call "tp", so a prefix may tell them apart. */
static bool is_named(const char *name, const char *wanted) {
  size_t length = strlen(name), tail = strlen(wanted);
  return length >= tail && strcmp(name + length - tail, wanted) == 0 &&
         (length == tail || name[length - tail - 1] == '/');
}

typedef struct {
  char text[96];
} list_text_t;

static list_text_t text_of(const Ged__V1__RankList *list) {
  enum { SHOWN_CHARS = 60 };
  list_text_t out = {""};
  for (size_t i = 0, used = 0; i < list->n_ranks; i++, used = strlen(out.text)) {
    if (used > SHOWN_CHARS) {
      snprintf(out.text + used, sizeof out.text - used, ",...");
      break;
    }
    snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64, i ? "," : "", list->ranks[i]);
  }
  return out;
}

static ged_status_t check_within_job(const Ged__V1__RankList *list, const char *name, uint32_t size,
                                     uint32_t rank) {
  ged_rank_group_t group;
  if (!ged_rank_group_from_list(list->ranks, list->n_ranks, &group) ||
      list->ranks[list->n_ranks - 1] >= size || !ged_rank_group_fits(&group, size))
    return ged_error(GED_FAILED_PRECONDITION,
                     "the graph's collectives list %zu ranks, %s, and the %" PRIu32
                     " ranks of group \"%s\" do not divide evenly into groups like that",
                     list->n_ranks, text_of(list).text, size, name);
  if (ged_rank_group_member(&group, rank, 0) == list->ranks[0]) return GED_OK;
  return ged_error(GED_FAILED_PRECONDITION,
                   "the graph's collectives list ranks %s, and the session is rank %" PRIu32
                   " of group \"%s\": give each rank its own graph",
                   text_of(list).text, rank, name);
}

/* A list of one rank has no collective. */
static ged_status_t check_lists(const Ged__V1__Plan *plan, const char *name, uint32_t size,
                                uint32_t rank) {
  size_t groups = 0;
  for (size_t i = 0; i < plan->n_rank_lists; i++) groups += plan->rank_lists[i]->n_ranks != 1;
  for (size_t i = 0; i < plan->n_rank_lists; i++) {
    const Ged__V1__RankList *list = plan->rank_lists[i];
    if (list->n_ranks > 1 && (groups > 1 || list->n_ranks != size))
      GED_TRY(check_within_job(list, name, size, rank));
  }
  return GED_OK;
}

ged_status_t ged_plan_check_group(const ged_plan_t *plan, const char *name, uint32_t size,
                                  uint32_t rank) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  if (!name)
    return ged_error(
        GED_FAILED_PRECONDITION,
        "the graph has collectives, and runs in no group: join one, or give the option "
        "alone if this is the job's only rank");
  if (*message->group_name && !is_named(name, message->group_name))
    return ged_error(GED_FAILED_PRECONDITION,
                     "the graph's collectives are in group \"%s\", and the session has joined "
                     "\"%s\": have that group's ranks join one named \"%s\" or \"PREFIX/%s\"",
                     message->group_name, name, message->group_name, message->group_name);
  if (message->group_size && size != message->group_size)
    return ged_error(GED_FAILED_PRECONDITION,
                     "the graph's collectives are for %" PRIu32
                     " ranks, and group \"%s\" has %" PRIu32,
                     message->group_size, name, size);
  if (size < message->min_group_size)
    return ged_error(GED_FAILED_PRECONDITION,
                     "the graph broadcasts from root_rank %" PRIu32
                     ", and the size of group \"%s\" is %" PRIu32,
                     message->min_group_size - 1, name, size);
  return check_lists(message, name, size, rank);
}

bool ged_rank_list_is(const Ged__V1__RankList *list, const int64_t *ranks, size_t count) {
  return list->n_ranks == count &&
         (count == 0 || memcmp(list->ranks, ranks, count * sizeof *ranks) == 0);
}

static bool assigns(const Ged__V1__Plan *plan) {
  for (size_t i = 0; i < plan->n_variables; i++)
    if (plan->variables[i]->assigned) return true;
  return false;
}

static const Ged__V1__RankList *list_of_all(const Ged__V1__Plan *plan, uint32_t size) {
  for (size_t i = 0; i < plan->n_rank_lists; i++)
    if (plan->rank_lists[i]->n_ranks == size) return plan->rank_lists[i];
  return NULL;
}

ged_status_t ged_plans_check_fellows(const Ged__V1__Plan *a, const Ged__V1__Plan *b,
                                     uint32_t size) {
  if (assigns(a) != assigns(b))
    return ged_error(GED_FAILED_PRECONDITION, "one assigns to variables, and the other does not");
  const Ged__V1__RankList *x = list_of_all(a, size), *y = list_of_all(b, size);
  if (!x || !y || ged_rank_list_is(x, y->ranks, y->n_ranks)) return GED_OK;
  return ged_error(GED_FAILED_PRECONDITION, "one lists ranks %s, and the other %s", text_of(x).text,
                   text_of(y).text);
}
