/* The small graphs that `gectl selftest` runs. Between them they reach every op and element type
 * that an Ascend device computes, and every operator of Ascend's library (aclnn) that ged calls.
 *
 * They are written in a short notation, which ged_case_graph turns into an ONNX model and its
 * inputs. Statements are separated by semicolons, and T is the element type that the case is
 * tried in:
 *
 *     x T[2,?3]          an input of seeded numbers, whose second extent is dynamic and will be 3
 *     x T[4] positive    an input of numbers from 0.5 to 2.5
 *     x T[4] extreme     an input with NaN, infinities and zeros among its numbers
 *     i i64[4] 0,-1,2    an input of these numbers, repeated
 *     n i64[2] =4,6      a constant
 *     y,z = Op x i a=1 b=0.5 c=[1,2] d=text e=T
 *                        an ONNX or ged operator, with its inputs and attributes
 *
 * Results whose names start with y are the outputs. */
#pragma once
#include "core/api/message.h"
#include "core/import/onnx/onnx.h"

typedef struct {
  const char *name;
  uint32_t dtypes;     /* A bit for each ged_dtype_t. */
  const char *text;    /* The graph, in the notation above. */
  uint32_t iterations; /* The steps to run if the graph trains; otherwise 0. */
} ged_case_t;

extern const ged_case_t ged_cases[]; /* Up to one without a name. */

typedef struct {
  ged_onnx_model_t model; /* It has no weights. */
  GED_VEC(Ged__V1__Tensor *) inputs;
} ged_case_graph_t;

/* Builds a case's model and inputs for one element type. *out lies in the arena, and is the same on
 * every machine. */
GED_MUST_USE ged_status_t ged_case_graph(const ged_case_t *test, ged_dtype_t dtype,
                                         ged_arena_t *arena, ged_case_graph_t *out);
