#include "tests/cann/core/clock.h"

#include <stdlib.h>
#include <string.h>

#include "tests/cann/core/state.h"

/* A retired agent's number is used again, and its ticks go on. */
enum { MAX_AGENTS = 1 << 16 };
static bool taken[MAX_AGENTS] = {[HOST_AGENT] = true};
static uint64_t last_tick[MAX_AGENTS];

vclock_t cann_host_clock;

size_t cann_agent_create(void) {
  const bool *vacant = memchr(taken, false, sizeof taken);
  if (!vacant) abort();
  taken[vacant - taken] = true;
  return vacant - taken;
}

void cann_agent_retire(size_t agent) { taken[agent] = false; }

static void widen(vclock_t *clock, size_t count) {
  if (count <= clock->count) return;
  uint64_t *ticks = cann_alloc(count, sizeof *ticks);
  for (size_t i = 0; i < clock->count; i++) ticks[i] = clock->ticks[i];
  free(clock->ticks);
  *clock = (vclock_t){ticks, count};
}

epoch_t cann_clock_tick(vclock_t *clock, size_t agent) {
  widen(clock, agent + 1);
  clock->ticks[agent] = ++last_tick[agent];
  return (epoch_t){agent, last_tick[agent]};
}

void cann_clock_join(vclock_t *clock, const vclock_t *other) {
  widen(clock, other->count);
  for (size_t i = 0; i < other->count; i++)
    if (other->ticks[i] > clock->ticks[i]) clock->ticks[i] = other->ticks[i];
}

bool cann_clock_follows(const vclock_t *clock, epoch_t epoch) {
  return epoch.tick <= (epoch.agent < clock->count ? clock->ticks[epoch.agent] : 0);
}

bool cann_clock_includes(const vclock_t *clock, const vclock_t *other) {
  for (size_t agent = 0; agent < other->count; agent++)
    if (!cann_clock_follows(clock, (epoch_t){agent, other->ticks[agent]})) return false;
  return true;
}

void cann_clock_clear(vclock_t *clock) {
  free(clock->ticks);
  *clock = (vclock_t){0};
}
