#include "core/plan/group.h"

#include <inttypes.h>
#include <string.h>

/* A job has many groups that its graphs all call "tp", so a prefix may tell them apart. */
static bool is_named(const char *name, const char *wanted) {
  size_t length = strlen(name), tail = strlen(wanted);
  return length >= tail && strcmp(name + length - tail, wanted) == 0 &&
         (length == tail || name[length - tail - 1] == '/');
}

ged_status_t ged_plan_check_group(const ged_plan_t *plan, const char *name, uint32_t size) {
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
                     "the graph's collectives list %" PRIu32
                     " ranks, and group \"%s\" has %" PRIu32,
                     message->group_size, name, size);
  if (size < message->min_group_size)
    return ged_error(GED_FAILED_PRECONDITION,
                     "the graph broadcasts from root_rank %" PRIu32
                     ", and the size of group \"%s\" is %" PRIu32,
                     message->min_group_size - 1, name, size);
  return GED_OK;
}
