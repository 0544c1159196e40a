/* The table of ONNX operators. Each file under ops/ holds a family's rows and lowerings. */
#pragma once
#include "core/ir/graph.h"
#include "onnx/onnx.pb-c.h"

/* Up to this opset, no operator in the table has changed other than as its lowering knows. */
enum { ONNX_NEWEST_OPSET = 29 };

/* The most inputs of an operator that is not ONNX_VARIADIC. */
enum { ONNX_FIXED_INPUTS = 8, ONNX_VARIADIC = -1 };

#define ONNX_INPUT(index) (1U << (index))

enum {
  /* It lowers to several steps, so 16-bit floats are widened on entry and narrowed on exit. */
  ONNX_WIDENS = 1 << 0,
  ONNX_FLOATS_ONLY = 1 << 1,  /* Its first input is of a float type. */
  ONNX_TAKES_ITEMS = 1 << 2,  /* Inputs may be sequences or empty; it checks them itself. */
  ONNX_LAST_IS_TYPE = 1 << 3, /* Of its last input it reads the type or shape, not the values. */
  ONNX_OPEN_SHAPES = 1 << 4,  /* Its inputs may have extents that only a run knows; see dims.h. */
  ONNX_REAL = ONNX_WIDENS | ONNX_FLOATS_ONLY,
};

typedef struct onnx_node onnx_node_t;

typedef struct {
  const char *name;
  /* Emits the node and returns its first result, or NULL if it has set that itself or failed. */
  ged_value_t *(*lower)(onnx_node_t *n);
  int since; /* The oldest opset whose definition the lowering implements. */
  int min_inputs, max_inputs;
  unsigned flags;
  unsigned known; /* ONNX_INPUT of each input whose value is read at compile time, if it can be. */
  ged_opcode_t core; /* For a lowering that serves several operators. */
} onnx_operator_t;

/* Each ends with a row that has no name. */
extern const onnx_operator_t onnx_activation_ops[], onnx_attention_ops[], onnx_constant_ops[],
    onnx_control_ops[], onnx_einsum_ops[], onnx_elementwise_ops[], onnx_index_ops[],
    onnx_loss_ops[], onnx_matrix_ops[], onnx_norm_ops[], onnx_pad_ops[], onnx_quantize_ops[],
    onnx_recurrent_ops[], onnx_reduce_ops[], onnx_resize_ops[], onnx_sample_ops[],
    onnx_sequence_ops[], onnx_shape_ops[], onnx_signal_ops[], onnx_slice_ops[], onnx_window_ops[],
    onnx_detection_ops[], onnx_determinant_ops[], onnx_unique_ops[];

/* The same for the domain of docs/training-ops.md, which has no versions. */
#define ONNX_TRAINING_DOMAIN "ged"
extern const onnx_operator_t onnx_gradient_ops[], onnx_optimizer_ops[], onnx_random_ops[],
    onnx_state_ops[], onnx_window_gradient_ops[];

/* The same for GE's operators; see core/import/ge/ge.h. */
#define ONNX_GE_DOMAIN "ge"
extern const onnx_operator_t ge_activation_ops[], ge_collective_ops[], ge_control_ops[],
    ge_elementwise_ops[], ge_gear_ops[], ge_index_ops[], ge_matrix_ops[], ge_norm_ops[],
    ge_reduce_ops[], ge_shape_ops[], ge_state_ops[], ge_window_ops[];

/* The tables of each domain, ending with NULL. */
extern const onnx_operator_t *const onnx_families[], *const onnx_training_families[],
                                                         *const onnx_ge_families[];

/* All rows by name, and the row for a node in that index or NULL. */
ged_map_t onnx_index_operators(ged_arena_t *arena);
const onnx_operator_t *onnx_find_operator(const ged_map_t *index, const Onnx__NodeProto *node);

bool onnx_is_standard_domain(const char *domain);

/* Whether a node is that operator of the training domain, and of GE's. */
bool onnx_is_training_op(const Onnx__NodeProto *node, const char *name);
bool onnx_is_ge_op(const Onnx__NodeProto *node, const char *name);

/* The node's own name, or one made of its type and first output. */
const char *onnx_node_name(const Onnx__NodeProto *node, ged_arena_t *arena);

/* Puts `node "fc1" (Gemm): ` before an error's message. */
GED_MUST_USE ged_status_t onnx_blame(ged_status_t status, const Onnx__NodeProto *node,
                                     ged_arena_t *arena);
