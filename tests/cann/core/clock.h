/* Vector clocks. An agent is the host, a stream, or one stream of a model. The double cannot see
 * how host threads order one another, so they are one agent: what one has waited for, all have. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HOST_AGENT = 0 };

typedef struct {
  uint64_t *ticks;
  size_t count;
} vclock_t;

typedef struct {
  size_t agent;
  uint64_t tick;
} moment_t;

extern vclock_t cann_host_clock;

size_t cann_agent_create(void);
void cann_agent_retire(size_t agent);

moment_t cann_clock_tick(vclock_t *clock, size_t agent);
void cann_clock_join(vclock_t *clock, const vclock_t *other);
bool cann_clock_follows(const vclock_t *clock, moment_t moment);
bool cann_clock_includes(const vclock_t *clock, const vclock_t *other);
void cann_clock_clear(vclock_t *clock);
