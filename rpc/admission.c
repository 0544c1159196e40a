#include "rpc/admission.h"

#include <inttypes.h>

#include "core/base/clock.h"

/* How far light calls may go past max_calls, so that a caller can still see and free what it has.
 */
enum { LIGHT_CALLS = 64 };

ged_status_t ged_check_limit(ged_service_t *service, const char *what, uint64_t amount,
                             const char *setting, uint64_t limit) {
  if (amount <= limit) return GED_OK;
  service->stats.limit_refusals++;
  return ged_error(GED_RESOURCE_EXHAUSTED, "%s %" PRIu64 ", and the daemon's %s is %" PRIu64, what,
                   amount, setting, limit);
}

ged_status_t ged_rpc_admit(ged_rpc_t *rpc, ged_account_t *account) {
  ged_service_t *service = rpc->service;
  uint64_t calls = account->calls + UINT64_C(1);
  bool spared = rpc->method->is_light && calls <= service->limits.max_calls + (uint64_t)LIGHT_CALLS;
  if (!spared)
    GED_TRY(GED_CHECK_LIMIT(service, "the caller's calls in flight would be", calls, max_calls));
  account->calls++;
  rpc->account = account;
  rpc->identity = account->identity;
  return GED_OK;
}

void ged_rpc_leave_queue(ged_rpc_t *rpc) {
  if (rpc->is_queued) rpc->quota->queued--;
  rpc->is_queued = false;
}

static void leave_quota(ged_rpc_t *rpc) {
  ged_quota_t *quota = rpc->quota;
  if (!quota) return;
  quota->calls--;
  ged_rpc_leave_queue(rpc);
  quota->used_ns = ged_now_ns();
  ged_quota_release(quota);
}

static ged_status_t enter_quota(ged_rpc_t *rpc, ged_quota_t *quota) {
  if (rpc->quota == quota) return GED_OK;
  if (!rpc->method->is_light)
    GED_TRY(GED_CHECK_LIMIT(rpc->service, "the session's queued and running calls would be",
                            quota->queued + UINT64_C(1), max_queue_depth));
  leave_quota(rpc);
  quota->calls++;
  ged_quota_set_connection(quota, rpc->connection);
  rpc->is_queued = !rpc->method->is_light;
  quota->queued += rpc->is_queued;
  rpc->quota = ged_quota_retain(quota);
  return GED_OK;
}

void ged_rpc_release_admission(ged_rpc_t *rpc) {
  leave_quota(rpc);
  ged_connection_release(rpc->connection);
  if (!rpc->account) return;
  rpc->account->calls--;
  ged_account_free_if_unused(&rpc->service->accounts, rpc->account);
}

bool ged_rpc_is_operator(const ged_rpc_t *rpc) {
  if (rpc->privilege == GED_ADMINISTRATOR) return true;
  for (const char *const *each = rpc->service->operators; each && *each; each++)
    if (strcmp(*each, rpc->identity) == 0) return true;
  return false;
}

static bool may_use(const ged_rpc_t *rpc, const ged_session_t *session) {
  return session->account == rpc->account ||
         (rpc->privilege != GED_ORDINARY_CALLER && strcmp(session->owner, GED_ANONYMOUS) == 0);
}

bool ged_rpc_sees(const ged_rpc_t *rpc, const ged_session_t *session) {
  return may_use(rpc, session) || ged_rpc_is_operator(rpc);
}

ged_status_t ged_rpc_find_visible(const ged_rpc_t *rpc, const char *id, ged_session_t **out) {
  *out = ged_table_find(&rpc->service->sessions, id);
  if (*out && ged_rpc_sees(rpc, *out)) return GED_OK;
  *out = NULL;
  if (!*id) return ged_invalid("session_id is empty; CreateSession gives one");
  return ged_error(
      GED_NOT_FOUND,
      "there is no session \"%s\" for %s: a session is its maker's alone, and lasts "
      "until it is closed or, with nothing to lose, has been idle for max_idle_seconds",
      id, rpc->identity);
}

ged_status_t ged_rpc_find_session(ged_rpc_t *rpc, const char *id, ged_session_t **out) {
  GED_TRY(ged_rpc_find_visible(rpc, id, out));
  if (!may_use(rpc, *out))
    return ged_error(
        GED_PERMISSION_DENIED,
        "session \"%s\" belongs to %s, and an operator may only list and close it, or unload it",
        id, (*out)->owner);
  GED_TRY(enter_quota(rpc, (*out)->quota));
  if (!rpc->method->is_light) (*out)->unloaded = false;
  return GED_OK;
}
