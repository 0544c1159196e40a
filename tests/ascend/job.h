/* Runs a small training loop on a device, so that tests can compare the Ascend back end with the
 * host.
 *
 * A *job* here (not a worker's job in the daemon) is a compiled graph with its variables, its input
 * batches and the loss of each step. Every job starts from the same values. So a test runs one on
 * the test double of CANN (tests/cann/README.md), perhaps with an injected fault, runs another on
 * the host, and expects the same losses and variables. */
#pragma once
#include "tests/cann/control.h"
#include "tests/support/harness.h"

/* A suite's `init` and `fini`. The first points harness.h's compiles and runs at the Ascend back
 * end. The second fails the test if CANN was misused, or an object leaked. */
void use_double(void);
void check_double(void);

/* From the double's report: the calls of a function, and the objects of a kind that exist now. */
int64_t calls_of(const char *name);
int64_t live_count(const char *kind);

enum { MAX_STEPS = 200, MAX_VARIABLES = 16, MAX_BATCH = 4096 };

/* A graph that reads one queue of f32, has variables of f32, and gives a scalar. */
typedef struct {
  ged_plan_t *plan;
  ged_device_t *device;
  ged_context_t *context;
  ged_model_t *model; /* The first run loads it. */
  ged_region_t variables[MAX_VARIABLES];
  ged_region_t *bound[MAX_VARIABLES];
  void *outputs[1];
  ged_loop_t loop;
  uint32_t rank;
  long delay_ms; /* Before the first step of a run. */
  float batch[MAX_BATCH], loss, losses[MAX_STEPS];
  uint64_t begun, ended;
  size_t span_count;
  bool timed;
} job_t;

/* Graphs for job_open, in the IR's text form: gradient descent on two matrices. The second has an
 * op that Ascend leaves to the host's CPU. */
extern const char descent[], descent_with_host_op[];

ged_device_t *open_device(const char *backend);
job_t *job_open(ged_device_t *device, const char *text, const Ged__V1__BuildOptions *options);
void job_close(job_t *job);

/* Runs that many steps. It starts from the same variables and batches each time. */
ged_status_t job_run(job_t *job, uint64_t steps);

/* What job_run does first: resets the variables, loads the model, and fills in job->loop. */
ged_status_t job_prepare(job_t *job, uint64_t steps);

/* A job that has run that many steps on the host's back end, and has a device of its own. */
job_t *job_on_host(const char *text, uint64_t steps);
void close_job_on_host(job_t *job);

/* Compares the losses of the steps that have ended and, if those are all, the variables. */
void expect_same_job(const job_t *wanted, const job_t *got);
