/* Generates the training step of a multilayer perceptron, in the IR's text form: the forward pass,
 * the gradients and the optimiser's update.
 *
 * Tests of sharding, pipelines and swap (offloading to the host's memory) need graphs with the
 * structure of real training, at sizes that run in milliseconds. train_step_t chooses the features
 * that those passes must handle. expect_same_training then checks that build options change how the
 * step runs, and not what it computes. */
#pragma once
#include "tests/support/harness.h"

typedef struct {
  int layers, width, batch; /* A batch of 0 is left to each run. */
  enum { PLAIN_SGD, MOMENTUM, ADAM, OPTIMISERS } optimiser;
  bool clips;      /* By the norm of all gradients. */
  bool tied;       /* The last layer has the first one's matrix. */
  bool halves;     /* Products read their matrix through a cast to bf16. */
  bool statistics; /* It keeps a running mean of its results, "mean". */
  bool in_group;   /* It all-reduces its gradients itself, in the order of the layers. */
} train_step_t;

/* Layer i has the variables wi and bi, and the optimiser adds m_* and v_*. The caller frees it. */
char *train_step_text(const train_step_t *step);
ged_plan_t *compile_step(const train_step_t *step, const Ged__V1__BuildOptions *options);

/* Runs three steps from the same seeded variables and inputs, with and without the options, and
 * compares the variables and the outputs. A dynamic first dimension of an input is 5. */
void expect_same_training(const char *text, const Ged__V1__BuildOptions *options);

/* How many tasks of the plan's first step program (step_of) begin with that op. */
size_t count_tasks(const ged_plan_t *plan, const char *op);
