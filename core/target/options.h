/* Build options: what a user asks of a compile, such as the target, input shapes and the number of
 * devices.
 *
 * They arrive as a BuildOptions message (proto/ged/v1/options.proto documents each), in which lists
 * are text in GraphEngine's syntax. Parsing checks them, fills in the defaults and gives the typed
 * form that the whole compiler reads, so no pass sees an option's spelling.
 *
 * A *gear* is GraphEngine's word for one of several sets of input sizes that a plan is compiled
 * for, also known as a shape bucket. A *cut* says along which axis devices divide the data. */
#pragma once
#include "core/ir/gear_table.h"
#include "core/ir/mesh.h"
#include "core/target/target.h"
#include "ged/v1/options.pb-c.h"

/* The shape that the option input_shape gives one input. */
typedef struct {
  const char *name;
  int rank;
  int64_t dims[GED_MAX_RANK];   /* -1 where a gear or a run gives the extent. */
  size_t columns[GED_MAX_RANK]; /* With gears: which of a gear's values fills each -1. */
} ged_input_shape_t;

/* Along which axis devices divide the data: the batch (N), an image's height (H), or whichever
 * suits each run (ALL). The numbers are those of the plan's Cut. */
typedef enum { GED_CUT_AUTO, GED_CUT_NONE, GED_CUT_N, GED_CUT_H, GED_CUT_ALL } ged_cut_kind_t;

/* ZeRO's levels 0 to 3. Each shards what the one before does, and more. */
typedef enum { GED_SHARD_NONE, GED_SHARD_STATE, GED_SHARD_GRADIENT, GED_SHARD_WEIGHT } ged_shard_t;

/* Which formula GE IR's Gelu and GeluGrad stand for, since a file does not say. */
typedef enum { GED_GELU_UNSTATED, GED_GELU_TANH, GED_GELU_ERF } ged_gelu_form_t;

/* Which activations the backward pass computes again; see passes/recompute/recompute.h. */
typedef enum { GED_RECOMPUTE_AUTO, GED_RECOMPUTE_NONE, GED_RECOMPUTE_FULL } ged_recompute_t;

/* The option's words, by ged_recompute_t and by ged_shard_t, and for a cut from GED_CUT_N on after
 * "auto". Each list ends with NULL. */
extern const char *const ged_recompute_words[], *const ged_shard_words[], *const ged_cut_words[];

/* The options that parallel=auto may choose. The first three are in the order of the mesh's axes.
 */
typedef enum {
  GED_OPTION_TENSOR_PARALLEL,
  GED_OPTION_CONTEXT_PARALLEL,
  GED_OPTION_EXPERT_PARALLEL,
  GED_OPTION_PIPELINE_STAGES,
  GED_OPTION_VIRTUAL_STAGES,
  GED_OPTION_MICRO_BATCHES,
  GED_OPTION_SHARD,
} ged_strategy_option_t;

typedef struct {
  int64_t devices, stages; /* Each is at least 1, and `stages` divides `devices`. */
  int64_t micro_batches;   /* 0 if it is left to the compiler. */
  ged_cut_kind_t cut;
  /* The inputs that carry the batch, if the user names them. */
  const char *const *batch_inputs;
  size_t batch_input_count;
  ged_shard_t shard;
  /* In order: batch norm uses each rank's own statistics; idle tensors may be offloaded to the
   * host's memory; collectives get a stream of their own. */
  bool local_batch_norm, swap, hcom_parallel;
  ged_mesh_t mesh;          /* Of each stage's devices. */
  int64_t virtual_stages;   /* At least 1. */
  int64_t devices_per_node; /* 0 if it is left to the target. */
  bool searches;            /* parallel=auto. */
  unsigned searched;        /* With it, a bit for each ged_strategy_option_t that is not given. */
} ged_deploy_options_t;

/* Which ops precision_mode moves to another type: none; products; those and the cheap ops that
 * follow them; or all that can be. */
typedef enum {
  GED_RETYPE_NONE,
  GED_RETYPE_PRODUCTS,
  GED_RETYPE_MIXED,
  GED_RETYPE_ALL
} ged_retype_t;

typedef struct {
  ged_retype_t ops;
  ged_dtype_t dtype;       /* The type that they compute in. */
  const char *const *kept; /* keep_dtype: names of nodes and "OpType::NAME", sorted, each once. */
  size_t kept_count;
  ged_map_t kept_nodes; /* The names of the nodes that those mean, once a compile has found them. */
} ged_precision_t;

typedef struct {
  const ged_input_shape_t *input_shapes; /* Sorted by name, each name once. */
  size_t input_shape_count;
  ged_gear_table_t gears;
  size_t gear;                  /* The gear that ged_options_of_gear filled in. */
  const char *const *out_nodes; /* As typed: "node:0", or a tensor's name. */
  size_t out_node_count;
  const ged_target_t *target;
  bool on_host;          /* placement=host. The target is then the host, whatever soc_version is. */
  uint64_t memory_limit; /* The lesser of the option and the target's memory. */
  uint32_t max_streams;  /* At least 1. */
  uint32_t engine_streams[GED_ENGINE_COUNT]; /* The most streams for each engine (target.h). */
  bool single_stream;
  bool reuse_memory;
  bool profiling;
  const char *fp_point, *bp_point; /* For profiling; empty if the compiler is to find them. */
  ged_precision_t precision;
  ged_deploy_options_t deploy;
  bool alone; /* The graph is the only rank, so each collective just gives its input. */
  ged_gelu_form_t gelu;
  ged_recompute_t recompute;
  /* Of the activations that recompute=full drops, the part that is dropped, from 0 to 1. Under auto
   * it starts as 0, and the compiler raises it if the plan does not fit. It is no part of the key.
   */
  double recompute_fraction;
  /* Under tensor parallelism, the backward pass gathers each layer's input again, so that only a
   * rank's share of it is kept. The compiler sets it too if the plan does not fit. */
  bool gathers_again;
  /* Collectives overlap compute only if hcom_parallel asks. The compiler sets it if the plan would
   * otherwise not fit. */
  bool overlaps_less;
} ged_options_t;

/* Checks the options and gives their typed form. `message` may be NULL, for the defaults. What *out
 * points to lies in `arena`. */
GED_MUST_USE ged_status_t ged_options_parse(const Ged__V1__BuildOptions *message,
                                            ged_arena_t *arena, ged_options_t *out);

/* The shape that input_shape gives an input, or NULL if it does not name that input. */
const ged_input_shape_t *ged_options_input_shape(const ged_options_t *options, const char *name);

/* The options for importing one gear: its values stand for each -1. */
ged_options_t ged_options_of_gear(const ged_options_t *options, size_t gear, ged_arena_t *arena);
