/* The tables of operators that a model may use, and the search for a node's row in them.
 *
 * A row has an operator's name, how many inputs it takes, and its *lowering*, the function that
 * emits core ops for one node (core/import/lower/context.h). Rows are grouped in families, one to a
 * file, and families in an *operator set*, one to an ONNX domain: the standard one in ops/, GE's
 * and the training operators. To add an operator, add a function and a row to its family's file. */
#pragma once
#include "core/import/lower/context.h"
#include "onnx/onnx.pb-c.h"

/* Up to this opset, no operator in the table has changed other than as its lowering knows. */
enum { ONNX_NEWEST_OPSET = 29 };

enum { ONNX_VARIADIC = -1 };

#define ONNX_INPUT(index) (1U << (index))

/* A row's flags. A *gear* is one of a fixed list of input sizes, also known as a shape bucket. */
enum {
  /* The operator lowers to several core ops, so 16-bit floats are widened on entry and narrowed on
   * exit. */
  ONNX_WIDENS = 1 << 0,
  ONNX_FLOATS_ONLY = 1 << 1,  /* Its first input is of a float type. */
  ONNX_TAKES_ITEMS = 1 << 2,  /* Inputs may be sequences or empty; it checks them itself. */
  ONNX_LAST_IS_TYPE = 1 << 3, /* Of its last input it reads the type or shape, not the values. */
  ONNX_OPEN_SHAPES = 1 << 4,  /* Its inputs may have extents that only a run knows; see dims.h. */
  ONNX_ASSIGNS = 1 << 5,      /* It changes a variable. */
  ONNX_READS_QUEUE = 1 << 6,  /* It takes a batch, whose shapes input_shape may give. */
  ONNX_STARTS_GEARS = 1 << 7, /* It sends a tensor into each gear; see core/ir/gears.h. */
  ONNX_SELECTS_GEAR = 1 << 8, /* It tells a run's gear, so the model brings gears of its own. */
  ONNX_REAL = ONNX_WIDENS | ONNX_FLOATS_ONLY,
  ONNX_EFFECTS = ONNX_ASSIGNS | ONNX_READS_QUEUE | ONNX_STARTS_GEARS, /* Kept even if unread. */
};

typedef struct onnx_operator {
  const char *name;
  /* Emits the node and returns its first result, or NULL if it has set that itself or failed. */
  ged_value_t *(*lower)(import_node_t *n);
  int since; /* The oldest opset whose definition the lowering implements. */
  int min_inputs, max_inputs;
  unsigned flags;
  unsigned known; /* ONNX_INPUT of each input whose value is read at compile time, if it can be. */
  ged_opcode_t core; /* The core op, for a lowering that serves several operators. */
} onnx_operator_t;

/* The standard families' tables. Each ends with a row that has no name. */
extern const onnx_operator_t onnx_activation_ops[], onnx_attention_ops[], onnx_constant_ops[],
    onnx_control_ops[], onnx_einsum_ops[], onnx_elementwise_ops[], onnx_index_ops[],
    onnx_loss_ops[], onnx_matrix_ops[], onnx_norm_ops[], onnx_pad_ops[], onnx_quantize_ops[],
    onnx_recurrent_ops[], onnx_reduce_ops[], onnx_resize_ops[], onnx_sample_ops[],
    onnx_sequence_ops[], onnx_shape_ops[], onnx_signal_ops[], onnx_slice_ops[], onnx_window_ops[],
    onnx_detection_ops[], onnx_determinant_ops[], onnx_unique_ops[];

/* The operators of one ONNX domain. */
typedef struct {
  const char *domain;                     /* "" for the standard one, the only one with opsets. */
  const onnx_operator_t *const *families; /* Its tables, ending with NULL. */
} onnx_operator_set_t;

extern const onnx_operator_set_t onnx_standard_operators;

/* Every set that a model may use, ending with NULL. core/import/registry.c defines the list, so
 * that this folder depends on no other set. */
extern const onnx_operator_set_t *const ged_operator_sets[];

/* The row for a node, or NULL. Thread-safe. */
const onnx_operator_t *onnx_find_operator(const Onnx__NodeProto *node);

bool onnx_is_standard_domain(const char *domain);

/* Whether a node is the operator `name` of a set. */
bool onnx_node_is(const Onnx__NodeProto *node, const onnx_operator_set_t *set, const char *name);

/* Whether a node's operator has one of these ONNX_EFFECTS, or ONNX_SELECTS_GEAR. No standard one
 * has, so for most nodes this needs no search. */
bool onnx_node_has(const Onnx__NodeProto *node, unsigned flags);

/* The node's own name, or one made of its type and first output. */
const char *onnx_node_name(const Onnx__NodeProto *node, ged_arena_t *arena);

/* Puts `node "fc1" (Gemm): ` before an error's message. */
GED_MUST_USE ged_status_t onnx_blame(ged_status_t status, const Onnx__NodeProto *node,
                                     ged_arena_t *arena);
