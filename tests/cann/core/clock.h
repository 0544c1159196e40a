/* Vector clocks, with which the test double of CANN (tests/cann/README.md) decides whether one
 * memory access happens before another. Two conflicting accesses with no such order are a race
 * (memory.h).
 *
 * An agent is whatever runs work in sequence: the host, a stream, or one stream of a captured model
 * (CANN's counterpart of a CUDA graph). Each agent numbers its work with ticks, and its clock holds
 * the latest tick of every agent that it has waited for. The double cannot see how host threads
 * synchronise with each other, so they all count as one agent. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HOST_AGENT = 0 };

typedef struct {
  uint64_t *ticks; /* By agent. Those past `count` are 0. */
  size_t count;
} vclock_t;

/* One point in one agent's work. */
typedef struct {
  size_t agent;
  uint64_t tick;
} epoch_t;

extern vclock_t cann_host_clock;

/* Gives a new agent its number, which may be one that cann_agent_retire has freed. */
size_t cann_agent_create(void);
void cann_agent_retire(size_t agent);

/* Advances an agent's own clock, and gives the new point. */
epoch_t cann_clock_tick(vclock_t *clock, size_t agent);
/* Records that the owner of `clock` has waited for all that `other` has seen. */
void cann_clock_join(vclock_t *clock, const vclock_t *other);
/* Whether that point, or every point of `other`, happens before `clock`. */
bool cann_clock_follows(const vclock_t *clock, epoch_t epoch);
bool cann_clock_includes(const vclock_t *clock, const vclock_t *other);
void cann_clock_clear(vclock_t *clock);
