/* One run of the compiler's passes (compile.c), up to the link. It gives a *draft*: a plan that is
 * neither checked against memory_limit nor verified. A compile may make several; see fit.h. */
#pragma once
#include "taskgen/compile.h"

typedef struct {
  Ged__V1__Plan *message; /* NULL if swap could not make it fit... */
  ged_status_t refusal;   /* ...as this says. */
  ged_arena_t arena;      /* Holds the message. */
} ged_draft_t;

/* What the caller of a compile has been told. A pass is reported only the first time that it ends.
 */
typedef struct {
  uint32_t reported, nodes;
  int64_t started; /* When the last report was made, by ged_now_ns. */
} ged_progress_t;

/* Runs the passes on a graph whose import has given the status `imported`. It destroys the graph,
 * so that the verifier needs no new memory. The caller frees *out, also after an error. */
GED_MUST_USE ged_status_t ged_make_draft(ged_graph_t *graph, ged_status_t imported,
                                         const ged_digest_t *digest, const ged_digest_t *key,
                                         const ged_options_t *options,
                                         const ged_compile_hooks_t *hooks, ged_progress_t *progress,
                                         ged_draft_t *out);

/* Runs only the passes that no parallel strategy changes, and reports none. *out is the graph that
 * deploying would then divide, in the largest gear. It is destroyed with `root`. */
GED_MUST_USE ged_status_t ged_prepare_model(ged_graph_t *root, ged_status_t imported,
                                            const ged_options_t *options,
                                            const ged_compile_hooks_t *hooks, ged_graph_t **out);

/* The same hooks, but with no reports and no dumps. */
static inline ged_compile_hooks_t ged_quiet_hooks(const ged_compile_hooks_t *hooks) {
  return (ged_compile_hooks_t){hooks->env, .parallel = hooks->parallel, hooks->context};
}

/* Reports one of the two passes that follow the link. */
void ged_report_next_pass(const ged_compile_hooks_t *hooks, ged_progress_t *progress,
                          const char *name);
