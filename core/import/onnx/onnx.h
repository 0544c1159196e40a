/* The ONNX importer's interface. Every graph format reaches the compiler through it.
 *
 * It works in two stages. *Splitting* parses a model file into its weights and its *skeleton*, the
 * model without the weights' values. Only the skeleton is hashed and compiled, so a new checkpoint
 * finds the same plan, and weights travel only when a graph is run. *Importing* lowers a skeleton
 * to a graph of core ops (core/ir/graph.h). */
#pragma once
#include "core/base/graph_limits.h"
#include "core/ir/graph.h"
#include "core/target/options.h"
#include "onnx/onnx.pb-c.h"

/* How deeply subgraphs and function calls may nest. The importer recurses, so this bounds its
 * stack. */
enum { GED_ONNX_MAX_NESTING = 30 };

/* A weight: a stored tensor whose values are no part of a compile. */
typedef struct {
  const char *name;
  ged_type_t type;
  const void *data;     /* Row-major elements, if the model file holds them. Else NULL, and... */
  const char *location; /* ...they are in this external file, or NULL if the model names none... */
  uint64_t offset;      /* ...from this byte on. */
} ged_onnx_weight_t;

/* A graph input that has no initializer. */
typedef struct {
  const char *name;
  ged_dtype_t dtype;
  int rank;                   /* -1 if the model does not say. */
  int64_t dims[GED_MAX_RANK]; /* -1 where the model does not say. */
} ged_onnx_input_t;

typedef struct {
  /* The model, as ONNX, without weights' values or locations, and without all else that cannot
   * change a plan. Splitting a skeleton gives the same bytes again. */
  const uint8_t *skeleton;
  size_t skeleton_size;
  /* What ged_onnx_parse would give for the skeleton. NULL if the model's file was large. */
  const Onnx__ModelProto *parsed;
  const ged_onnx_weight_t *weights;
  size_t weight_count;
  const ged_onnx_input_t *inputs;
  size_t input_count;
  size_t node_count; /* As written, with those of subgraphs and functions. */
  /* Whether the model lists its own gears: sets of input sizes, which fix the extents that its
   * inputs leave dynamic. */
  bool geared;
} ged_onnx_model_t;

/* The model's external files, from which small tensors are taken back into the skeleton. */
typedef struct {
  /* Gives a whole file's bytes, valid until ged_onnx_split returns. GED_NOT_FOUND is no failure:
   * the tensor then stays a weight. */
  ged_status_t (*open)(void *context, const char *location, const void **out_data,
                       size_t *out_size);
  void *context;
} ged_onnx_files_t;

/* Splits a model file into its skeleton and its weights. All that *out points to lies in `arena`.
 * `files` may be NULL. */
GED_MUST_USE ged_status_t ged_onnx_split(const void *data, size_t size,
                                         const ged_onnx_files_t *files, ged_arena_t *arena,
                                         ged_onnx_model_t *out);

/* The same for the daemon, which refuses a graph past its limits before it is unpacked. The
 * weights' data may lie in `data`, unaligned. */
GED_MUST_USE ged_status_t ged_onnx_split_within(const void *data, size_t size,
                                                const ged_onnx_files_t *files,
                                                ged_graph_limits_t *limits, ged_arena_t *arena,
                                                ged_onnx_model_t *out);

/* Whether a model file holds no weight's values and names no external file, so that a client can
 * send it as it is. This only skims the bytes, and is false for those that it cannot read. */
bool ged_onnx_is_weightless(const void *data, size_t size);

/* Parses a TensorProto file, such as a test case's input_0.pb. *out lies in `arena`, with data. */
GED_MUST_USE ged_status_t ged_onnx_read_tensor(const void *data, size_t size, ged_arena_t *arena,
                                               ged_onnx_weight_t *out);

/* Refuses an external file of `size` bytes that ends before the weight does. */
GED_MUST_USE ged_status_t ged_weight_check_file(const ged_onnx_weight_t *weight, size_t size);

/* Decodes a skeleton into `arena`. */
GED_MUST_USE ged_status_t ged_onnx_parse(const void *skeleton, size_t size, ged_arena_t *arena,
                                         const Onnx__ModelProto **out);

/* Lowers a parsed skeleton into an empty graph, applying the build options input_shape and
 * out_nodes. The graph's inputs are the model's, in order; its weights keep the names that
 * ged_onnx_split gave them. The model is only read, so threads may share it, and the graph does not
 * point into it. */
GED_MUST_USE ged_status_t ged_onnx_import(const Onnx__ModelProto *model,
                                          const ged_options_t *options, ged_graph_t *graph);
