#include "session/loop/quota.h"

#include <string.h>

#include "core/base/alloc.h"
#include "core/base/clock.h"

ged_account_t *ged_account_open(ged_table_t *accounts, const char *identity) {
  ged_account_t *account = ged_table_find(accounts, identity);
  if (account) return account;
  size_t size = strlen(identity) + 1;
  account = ged_allocated(calloc(1, sizeof *account + size));
  memcpy(account->identity, identity, size);
  ged_table_add(accounts, &account->entry, account->identity);
  return account;
}

void ged_account_free_if_unused(ged_table_t *accounts, ged_account_t *account) {
  if (account->sessions || account->connections || account->calls) return;
  ged_table_remove(accounts, &account->entry);
  free(account);
}

ged_connection_t *ged_connection_create(void) {
  return ged_connection_retain(GED_CALLOC(ged_connection_t));
}

ged_connection_t *ged_connection_retain(ged_connection_t *connection) {
  if (connection) connection->references++;
  return connection;
}

void ged_connection_release(ged_connection_t *connection) {
  if (connection && !--connection->references) free(connection);
}

ged_quota_t *ged_quota_create(ged_budget_t *whole) {
  ged_quota_t *quota = GED_CALLOC(ged_quota_t);
  *quota = (ged_quota_t){ged_budget_divide(whole), .used_ns = ged_now_ns(), .references = 1};
  return quota;
}

ged_quota_t *ged_quota_retain(ged_quota_t *quota) {
  quota->references++;
  return quota;
}

void ged_quota_release(ged_quota_t *quota) {
  if (--quota->references) return;
  ged_budget_abandon(quota->budget);
  ged_connection_release(quota->connection);
  free(quota);
}

void ged_quota_set_connection(ged_quota_t *quota, ged_connection_t *connection) {
  ged_connection_t *former = quota->connection;
  quota->connection = ged_connection_retain(connection);
  ged_connection_release(former);
}

bool ged_quota_is_disconnected(const ged_quota_t *quota) {
  return quota->connection && quota->connection->is_closed;
}

uint64_t ged_quota_idle_seconds(const ged_quota_t *quota) {
  return quota->calls ? 0 : (uint64_t)(ged_now_ns() - quota->used_ns) / 1000000000;
}
