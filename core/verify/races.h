/* The verifier's check for data races between the streams of a *program*, a plan's list of tasks
 * (core/plan/plan.h).
 *
 * Tasks on one stream run in order, but those on different streams are ordered only by events.
 * Buffers share memory, so a missing event could corrupt a result on some runs and not on
 * others. This check compares the byte ranges that tasks touch, and so covers every possible
 * interleaving without running any. */
#pragma once
#include "core/base/arena.h"
#include "ged/v1/plan.pb-c.h"

/* Follows a program with vector clocks. Fails if two accesses to the same bytes, one of them a
 * write, are not ordered by streams and events. Buffers must be in bounds, and the tasks' streams,
 * events, reads and writes in range. */
GED_MUST_USE ged_status_t ged_verify_order(const Ged__V1__Program *program, ged_arena_t *scratch);
