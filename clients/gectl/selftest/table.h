/* The results of `gectl selftest`, and their printing as a table or as JSON. There is one trial
 * for each graph (cases.h) in each element type. It records whether the device's outputs matched
 * the CPU's, and if not, the largest error or the reason that the run failed. */
#pragma once
#include "clients/gectl/selftest/rates.h"
#include "core/api/message.h"

typedef enum { GED_TRIAL_OK, GED_TRIAL_DIFFERS, GED_TRIAL_FAILED } ged_verdict_t;

/* One case in one type. */
typedef struct {
  const char *name;
  ged_dtype_t dtype;
  ged_verdict_t verdict;
  double error;       /* The worst; infinite for a NaN or an infinity that only one side has. */
  const char *detail; /* Where that was, or why it failed. NULL if it is ok. */
} ged_trial_t;

typedef struct {
  const Ged__V1__Stats *daemon;
  GED_VEC(ged_trial_t) trials;
  size_t bad; /* How many trials differ or failed. */
  ged_rates_t measured;
} ged_findings_t;

void ged_findings_print(const ged_findings_t *findings, bool as_json);
