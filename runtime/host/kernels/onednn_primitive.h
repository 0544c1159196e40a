/* Turns a problem into a stage, which calls oneDNN once for each of its tiles. */
#pragma once
#include "runtime/host/kernels/onednn.h"
#include "runtime/host/kernels/onednn_problem.h"

/* A problem, and its place in a kernel. */
typedef struct {
  ged_problem_t problem;
  size_t operands[GED_ROLE_COUNT]; /* The kernel's operand for each of its tensors. */
  size_t steps;                    /* How many of the kernel's steps it computes. */
  double flops;
  bool widens; /* Operands 0 and 1 are dense bf16, and it reads f32 copies of them. */
} ged_onednn_op_t;

/* Adds no stage if oneDNN has no implementation. */
GED_MUST_USE ged_status_t ged_add_onednn_stage(ged_recipe_t *recipe, const ged_onednn_op_t *op);
