#include "core/import/onnx/operator.h"

#include <assert.h>
#include <pthread.h>

static const onnx_operator_t *const families[] = {
    onnx_activation_ops,
    onnx_attention_ops,
    onnx_constant_ops,
    onnx_control_ops,
    onnx_detection_ops,
    onnx_determinant_ops,
    onnx_einsum_ops,
    onnx_elementwise_ops,
    onnx_index_ops,
    onnx_loss_ops,
    onnx_matrix_ops,
    onnx_norm_ops,
    onnx_pad_ops,
    onnx_quantize_ops,
    onnx_recurrent_ops,
    onnx_reduce_ops,
    onnx_resize_ops,
    onnx_sample_ops,
    onnx_sequence_ops,
    onnx_shape_ops,
    onnx_signal_ops,
    onnx_slice_ops,
    onnx_unique_ops,
    onnx_window_ops,
    NULL,
};

const onnx_operator_set_t onnx_standard_operators = {"", families};

/* The rows of all sets, hashed by name with linear probing. It is filled once for the process. */
enum { SLOT_COUNT = 2048 };
static struct slot {
  const onnx_operator_set_t *set;
  const onnx_operator_t *op;
} slots[SLOT_COUNT];

/* The slot of an operator, or else the free one that it would take. */
static struct slot *find_slot(const char *domain, const char *name) {
  for (uint64_t i = ged_hash(0, name, strlen(name));; i++) {
    struct slot *slot = &slots[i % SLOT_COUNT];
    if (!slot->op || (strcmp(slot->op->name, name) == 0 && strcmp(slot->set->domain, domain) == 0))
      return slot;
  }
}

static void fill_slots(void) {
  size_t count = 0;
  for (const onnx_operator_set_t *const *set = ged_operator_sets; *set; set++)
    for (const onnx_operator_t *const *family = (*set)->families; *family; family++)
      for (const onnx_operator_t *op = *family; op->name; op++, count++)
        *find_slot((*set)->domain, op->name) = (struct slot){*set, op};
  assert(count <= SLOT_COUNT / 2);
  (void)count;
}

const onnx_operator_t *onnx_find_operator(const Onnx__NodeProto *node) {
  static pthread_once_t filled = PTHREAD_ONCE_INIT;
  pthread_once(&filled, fill_slots);
  return find_slot(onnx_is_standard_domain(node->domain) ? "" : node->domain, node->op_type)->op;
}

bool onnx_node_is(const Onnx__NodeProto *node, const onnx_operator_set_t *set, const char *name) {
  return strcmp(node->domain, set->domain) == 0 && strcmp(node->op_type, name) == 0;
}

bool onnx_node_has(const Onnx__NodeProto *node, unsigned flags) {
  const onnx_operator_t *op = *node->domain ? onnx_find_operator(node) : NULL;
  return op && (op->flags & flags);
}

bool onnx_is_standard_domain(const char *domain) {
  return !*domain || strcmp(domain, "ai.onnx") == 0;
}

const char *onnx_node_name(const Onnx__NodeProto *node, ged_arena_t *arena) {
  if (*node->name) return node->name;
  for (size_t i = 0; i < node->n_output; i++)
    if (*node->output[i]) return ged_arena_printf(arena, "%s_%s", node->op_type, node->output[i]);
  return node->op_type;
}

ged_status_t onnx_blame(ged_status_t status, const Onnx__NodeProto *node, ged_arena_t *arena) {
  if (!status) return GED_OK;
  return ged_status_wrap(status, "node \"%s\" (%s)", onnx_node_name(node, arena), node->op_type);
}
