#include "core/ir/stash.h"

static ged_node_t *emit(ged_builder_t *b, ged_opcode_t op, const ged_stash_t *stash, int64_t queue,
                        ged_value_t *x) {
  ged_attr_t attrs[] = {GED_INT(stash->loop), GED_INT(stash->number), GED_INT(stash->depth),
                        GED_INT(queue)};
  return ged_emit_boundary(b, op, &x, attrs);
}

void ged_emit_stash(ged_builder_t *b, const ged_stash_t *stash, int64_t queue, ged_value_t *x) {
  emit(b, GED_OP_STASH, stash, queue, x);
}

ged_value_t *ged_emit_unstash(ged_builder_t *b, const ged_stash_t *stash, int64_t queue) {
  ged_node_t *node = emit(b, GED_OP_UNSTASH, stash, queue, NULL);
  if (!node) return NULL;
  node->outputs->type = stash->type;
  return node->outputs;
}
