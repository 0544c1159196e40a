/* The profiler of a run that asked for a profile or a trace.
 *
 * It takes the spans of each step, which say when each kernel ran and when each of the plan's
 * profiling points was passed. From those it gives the step's breakdown, a ged.v1.StepProfile with
 * the times of the forward and backward passes and of each all-reduce. It can also keep the spans
 * of all steps, and render them as a trace in Chrome's JSON format. Rendering is slow, so it is a
 * separate call, made after the last step. For one thread at a time. */
#pragma once
#include "core/api/message.h"
#include "runtime/runtime.h"

typedef struct ged_profiler ged_profiler_t;

/* How many all-reduces have profiling points: the marks that the compiler puts in a plan around
 * what is to be timed. */
size_t ged_count_all_reduces(const Ged__V1__Plan *plan);

/* Creates a profiler. It lies in `arena`, and goes on using it. */
GED_MUST_USE ged_status_t ged_profiler_create(const Ged__V1__Plan *plan, bool keeps_trace,
                                              ged_arena_t *arena, ged_profiler_t **out);

/* Takes a step's spans, and returns its breakdown, which lasts until the next call. */
const Ged__V1__StepProfile *ged_profiler_add(ged_profiler_t *profiler, const ged_span_t *spans,
                                             size_t count);

/* The trace, as JSON in the arena; empty if none is kept. It has a track for each stream, and ends
 * after 100,000 events or 32 MiB, which otherData.truncated then says. */
GED_MUST_USE ged_status_t ged_profiler_render(const ged_profiler_t *profiler,
                                              ProtobufCBinaryData *out);
