/* Single kernels on the double of CANN, beside the host's portable ones. */
#pragma once
#include "runtime/ascend/ops/operator.h"
#include "tests/support/harness.h"

typedef struct {
  ged_cann_t cann;
  aclrtContext context;
  aclrtStream stream;
} bench_t;

extern bench_t bench;

/* A suite's fixtures. Closing expects that no rule was broken, and that nothing is left. */
void bench_open(void);
void bench_close(void);

/* How often a function of the double has been called. */
int64_t calls_of(const char *name);

/* A kernel with operands on both sides, which start with the same bytes. */
typedef struct trial trial_t;

/* Where the operands lie. */
typedef struct {
  int64_t skew;  /* Elements before each, in its block. */
  bool in_place; /* Each output is put in the place of an input, where a plan could do that. */
  bool extreme;  /* Floats have NaN and infinities among them. */
} setting_t;

/* Fills the inputs with small whole numbers; those that are indices, with 0 and -1. */
trial_t *trial_create(const ged_kernel_t *kernel, setting_t setting, uint64_t seed);
void trial_destroy(trial_t *trial);

/* Sets an element of an input. */
void trial_set(trial_t *trial, size_t input, int64_t offset, int64_t value);

/* Runs the operator in this thread, waits, and gives the verdict on its indices. */
ged_status_t trial_run(trial_t *trial, ged_aclnn_operator_t *op);

/* Runs both sides, and compares all their blocks. `text` is for the message. */
void trial_expect(trial_t *trial, ged_aclnn_operator_t *op, const char *text);

/* With room for the elements that a trial puts after each output. */
ged_aclnn_operator_t *trial_prepare(const ged_kernel_t *kernel);
