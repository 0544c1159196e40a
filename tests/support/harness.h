/* What the unit tests of the compiler and the runtime share. Tests write a graph in the IR's text
 * form (core/ir/text/text.h), and check it in one of three ways.
 *
 * expect_pass runs one pass and compares the graph's text afterwards. compile_text gives a plan to
 * inspect, or to load on a device with rig_load. expect_reference compiles and runs the graph, and
 * compares the outputs with those of an interpreter that applies no pass and no tuned kernel, so it
 * needs no expected values and works on random graphs too.
 *
 * Functions that return no status fail the test on an error. */
#pragma once
#include "passes/passes.h"
#include "runtime/runtime.h"
#include "taskgen/compile.h"
#include "tests/support/expect.h"

/* Build options from designated fields, such as OPTIONS(.max_streams = 2). */
#define OPTIONS(...) (&(Ged__V1__BuildOptions){__VA_ARGS__})

/* The back end that rig_load opens, by default the host, and the soc_version of a compile whose
 * options name none. A test may set them. */
extern const char *rig_backend, *rig_target;

/* Unless it is 0, rig_load has the host divide its calls of oneDNN into pieces of so many flops. */
extern double rig_max_call_flops;

ged_status_t parse_options(const Ged__V1__BuildOptions *given, ged_arena_t *arena,
                           ged_options_t *out);
ged_graph_t *parse_graph(const char *text);

/* Runs a pass and then removes dead code, checks the graph, and compares its text. */
void expect_pass(ged_pass_fn *pass, const char *before, const char *after);

/* Both compile a graph's text. The first returns the compiler's refusal. */
ged_status_t try_compile(const char *text, const Ged__V1__BuildOptions *given, ged_plan_t **out);
ged_plan_t *compile_text(const char *text, const Ged__V1__BuildOptions *options);
/* The plan's first step program: the list of tasks that one execution of the graph starts with. */
const Ged__V1__Program *step_of(const ged_plan_t *plan);

/* A plan that is loaded on a device of its own. The device is in stress mode, which varies the
 * order of concurrent tasks to expose missing dependencies. */
typedef struct {
  ged_device_t *device;
  ged_context_t *context;
  ged_model_t *model;
} rig_t;

rig_t rig_load(ged_plan_t *plan, int threads, const void *const *weights);
void rig_close(rig_t *rig);

/* Compiles a graph without weights, and runs it once. */
ged_status_t run_text(const char *text, const void *const *inputs, void *const *outputs);

/* Gives a value data that depends on its name: whole numbers from -2 to 2, so that sums and
 * products are exact. */
void fill_value(ged_graph_t *graph, ged_value_t *value);

/* Expects `actual` to match the data of an Output node's input. `text` is shown on failure. */
void expect_close(const char *text, const ged_node_t *output, const void *actual);

/* Runs the plan twice on fill_value's inputs and weights, and compares its outputs with those of
 * the graph as written, computed node by node with the portable kernels. */
void expect_reference(const char *text, const Ged__V1__BuildOptions *options, int threads);

/* The same, but the plan is compiled with dynamic sizes, from open_graph's copy of the graph. */
void expect_open_reference(const char *text, uint64_t seed, const Ged__V1__BuildOptions *options,
                           int threads);

/* These two return the compiler's refusal instead of failing on it. */
ged_status_t try_reference(const char *text, const Ged__V1__BuildOptions *options, int threads);
ged_status_t try_open_reference(const char *text, uint64_t seed,
                                const Ged__V1__BuildOptions *options, int threads);

/* A seeded graph of every kind of op, on which expect_reference holds. The caller frees it. */
char *random_graph(uint64_t seed, int size);

/* The same of a small language model, with random blocks of attention, experts and the like. */
char *random_model(uint64_t seed);

/* A copy of a graph in which many sizes are symbols, known only at run time. For each symbol the
 * copy has one more input, whose length in bytes gives its value. *out_sizes gets the original
 * sizes, and lasts as long as `known`. */
typedef GED_VEC(int64_t) hidden_sizes_t;
ged_graph_t *open_graph(ged_graph_t *known, uint64_t seed, hidden_sizes_t *out_sizes);

/* How many random graphs a test tries. GED_TEST_SEEDS raises it for a longer hunt. */
uint64_t seed_count(void);

static inline uint64_t next_random(uint64_t *state) { return ged_hash(++*state, "", 0); }

/* The plan's first program (list of tasks) with a role. Every plan has a step program. The load
 * program, which prepares the weights once, may be NULL. */
const Ged__V1__Program *ged_plan_program(const ged_plan_t *plan, Ged__V1__Role role);

/* Runs one step. */
GED_MUST_USE ged_status_t ged_model_run(ged_model_t *model, ged_context_t *context,
                                        const void *const *inputs, void *const *outputs,
                                        const ged_cancel_t *cancel);
