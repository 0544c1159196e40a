/* Turns a oneDNN op descriptor into a stage. */
#pragma once
#include <dnnl.h>

#include "runtime/host/kernels/onednn.h"

enum { GED_MAX_ARGUMENTS = 4 };

typedef struct {
  int id; /* DNNL_ARG_*. */
  size_t operand;
  dnnl_memory_desc_t
      layout; /* As the operand lies. If the primitive chose another, it is packed. */
} ged_argument_t;

typedef struct {
  const void *descriptor;
  size_t descriptor_bytes;
  ged_argument_t arguments[GED_MAX_ARGUMENTS];
  size_t argument_count;
  size_t steps; /* How many of the kernel's steps it computes. */
  double flops;
  bool widens; /* Operands 0 and 1 are dense bf16, and it reads f32 copies of them. */
} ged_primitive_t;

/* Adds no stage if oneDNN has no implementation. */
GED_MUST_USE ged_status_t ged_add_primitive(ged_recipe_t *recipe, const ged_primitive_t *primitive);
