#include "session/state/group.h"

#include <inttypes.h>

#include "core/base/alloc.h"

enum { DEFAULT_TIMEOUT_MS = 10 * 60 * 1000 };

static size_t group_bytes(uint32_t size) {
  return sizeof(ged_group_t) + size * sizeof(ged_group_member_t);
}

static ged_status_t check_request(const Ged__V1__JoinGroupRequest *request) {
  if (!*request->name || strlen(request->name) > GED_MAX_LABEL_BYTES)
    return ged_invalid("a group's name needs 1 to %d bytes, not %zu", GED_MAX_LABEL_BYTES,
                       strlen(request->name));
  if (request->size < 1 || request->size > GED_MAX_GROUP_SIZE)
    return ged_invalid("size is %" PRIu32 ", outside 1 to %d", request->size, GED_MAX_GROUP_SIZE);
  if (request->rank < request->size) return GED_OK;
  return ged_invalid("rank is %" PRIu32 ", and a group of %" PRIu32 " has ranks 0 to %" PRIu32,
                     request->rank, request->size, request->size - 1);
}

static ged_status_t check_vacancy(const ged_group_t *group,
                                  const Ged__V1__JoinGroupRequest *request) {
  if (request->size != group->size)
    return ged_invalid("group \"%s\" has size %" PRIu32 ", not %" PRIu32, group->name, group->size,
                       request->size);
  if (!group->members[request->rank].group) return GED_OK;
  return ged_error(GED_ALREADY_EXISTS, "another session is rank %" PRIu32 " of group \"%s\"",
                   request->rank, group->name);
}

static ged_status_t create(ged_service_t *service, const char *key,
                           const Ged__V1__JoinGroupRequest *request, ged_group_t **out) {
  char id[GED_ID_BYTES];
  GED_TRY(ged_status_wrap(ged_device_check_ranks(service->device, request->size),
                          "a group of %" PRIu32, request->size));
  GED_TRY(ged_draw_id(id));
  GED_TRY(ged_budget_reserve(service->budget, group_bytes(request->size), "a group"));
  ged_group_t *group = *out = ged_allocated(calloc(1, group_bytes(request->size)));
  group->service = service;
  group->size = request->size;
  group->communicator = ged_communicator_create(service->device, 1, request->size);
  memcpy(group->id, id, sizeof id);
  snprintf(group->name, sizeof group->name, "%s", request->name);
  snprintf(group->key, sizeof group->key, "%s", key);
  ged_table_add(&service->groups, &group->entry, group->key);
  return GED_OK;
}

ged_status_t ged_group_join(ged_session_t *session, const Ged__V1__JoinGroupRequest *request,
                            ged_group_member_t **out) {
  *out = NULL;
  GED_TRY(check_request(request));
  ged_group_member_t *former = session->member;
  if (former && !former->group->failure)
    return ged_error(GED_FAILED_PRECONDITION,
                     "the session is rank %" PRIu32 " of group \"%s\" already", former->rank,
                     former->group->name);
  char key[GED_GROUP_KEY_BYTES]; /* No identity has a control character. */
  snprintf(key, sizeof key, "%s\n%s", session->owner, request->name);
  ged_group_t *group = ged_table_find(&session->service->groups, key);
  GED_TRY(group ? check_vacancy(group, request) : create(session->service, key, request, &group));
  ged_group_member_t *member = *out = &group->members[request->rank];
  *member = (ged_group_member_t){group, request->rank,
                                 request->timeout_ms ? request->timeout_ms : DEFAULT_TIMEOUT_MS};
  session->member = ged_member_retain(member);
  ged_member_release(former);
  return GED_OK;
}

ged_group_member_t *ged_member_retain(ged_group_member_t *member) {
  member->group->references++;
  return member;
}

static void destroy_communicator(void *communicator) { ged_communicator_destroy(communicator); }

/* By then it has broken, since a session that closes breaks its group. */
static void release(ged_group_t *group) {
  if (--group->references) return;
  ged_dispose(group->service->dispatcher, destroy_communicator, group->communicator);
  ged_status_free(group->failure);
  ged_budget_release(group->service->budget, group_bytes(group->size));
  free(group);
}

void ged_member_release(ged_group_member_t *member) {
  if (member) release(member->group);
}

void ged_group_break(ged_group_t *group, ged_status_t reason) {
  if (group->failure) {
    ged_status_free(reason);
    return;
  }
  group->failure = ged_status_wrap(reason, "group \"%s\"", group->name);
  ged_cancel(&group->broken);
  ged_table_remove(&group->service->groups, &group->entry);
  group->references++;
  for (ged_group_member_t *member = group->members; member < group->members + group->size;
       member++) {
    if (member->on_break.handle) member->on_break.handle(member->on_break.data);
    if (member->participant) member->on_break_for_run.handle(member->on_break_for_run.data);
  }
  release(group);
}

void ged_member_lose(ged_group_member_t *member, const char *what) {
  ged_group_break(member->group, ged_error(GED_ABORTED, "rank %" PRIu32 " %s", member->rank, what));
}
