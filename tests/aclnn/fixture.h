/* Runs one kernel both on the Ascend back end and on the host, and compares the results.
 *
 * The back end maps a kernel to calls of aclnn, CANN's operator library, which here is the test
 * double of CANN (tests/cann/README.md). The reference is the host's portable kernel. A trial gives
 * both sides the same random operands, each inside a larger block of memory. Whole blocks are
 * compared afterwards, so a write outside an output fails the test too. */
#pragma once
#include "runtime/ascend/ops/operator.h"
#include "tests/support/harness.h"

typedef struct {
  ged_cann_t cann;
  aclrtContext context;
  aclrtStream stream;
} fixture_t;

extern fixture_t fixture;

/* A suite's `init` and `fini`. Closing fails the test if CANN was misused, or an object leaked. */
void fixture_open(void);
void fixture_close(void);

/* How often a function of the double has been called. */
int64_t calls_of(const char *name);

/* A kernel, and one copy of its operands on the device and one on the host. */
typedef struct trial trial_t;

/* Where a trial puts the operands, and what it fills them with. */
typedef struct {
  int64_t offset; /* Extra elements before each operand, to misalign it. */
  bool in_place;  /* Each output overwrites an input, where a plan could do that. */
  bool extreme;   /* Floats have NaN and infinities among them. */
} trial_options_t;

/* Fills the inputs with small whole numbers; those that are indices, with 0 and -1. */
trial_t *trial_create(const ged_kernel_t *kernel, trial_options_t options, uint64_t seed);
void trial_destroy(trial_t *trial);

/* Sets an element of an input. */
void trial_set(trial_t *trial, size_t input, int64_t offset, int64_t value);

/* Runs the operator on the device and waits. It is an error if an index was out of range. */
ged_status_t trial_run(trial_t *trial, ged_aclnn_operator_t *op);

/* Runs both sides, and compares all their blocks. `text` is for the message. */
void trial_expect(trial_t *trial, ged_aclnn_operator_t *op, const char *text);

/* Maps a kernel to aclnn calls, which may use the spare elements after a trial's outputs. */
ged_aclnn_operator_t *trial_prepare(const ged_kernel_t *kernel);
