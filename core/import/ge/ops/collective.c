/* Collectives. A session is in one group, so all of a graph's collectives must be among the same
 * ranks. The plan records what the file says of them, and each run checks the session's group. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/import/ge/ops/ops.h"

#define WORLD "hccl_world_group"
#define RANK_LIST "rank_list="

/* The ranks of the job that a group holds, if the node says. torchair gives them in an attribute,
 * or in a name like "tag=ptd:0;rank_list=0,1". */
static import_ints_t listed_ranks(import_node_t *n, const char *group) {
  import_ints_t given = onnx_ints(n, "ranklist");
  const char *next = strstr(group, RANK_LIST);
  if (given.count || !next) return given;
  GED_VEC(int64_t) ranks = {0};
  char *end;
  for (next += strlen(RANK_LIST);; next = end + 1) {
    GED_PUSH(n->importer->scratch, &ranks, strtoll(next, &end, 10));
    if (end == next) import_fail(n, "the rank_list of group \"%s\" is malformed", group);
    if (*end != ',' || !import_ok(n)) return (import_ints_t){ranks.data, ranks.size, true};
  }
}

/* A text that is equal for groups of the same ranks. Ranks from 0 on may be the whole job. */
static const char *describe_ranks(import_node_t *n, import_ints_t ranks) {
  enum { MAX_DIGITS = 24 };
  char *text = GED_NEW(n->importer->scratch, char, (ranks.count + 1) * MAX_DIGITS), *end = text;
  bool from_zero = true;
  for (size_t i = 0; i < ranks.count; i++) {
    end += sprintf(end, "%s%" PRId64, i ? "," : RANK_LIST, ranks.data[i]);
    from_zero &= ranks.data[i] == (int64_t)i;
  }
  return from_zero ? WORLD : text;
}

/* Notes the node's group. False if the node has no other rank to meet. */
static bool enter_group(import_node_t *n) {
  onnx_ignore(n, "fusion");
  onnx_ignore(n, "fusion_id");
  const char *name = onnx_string(n, "group", WORLD);
  import_ints_t ranks = listed_ranks(n, name);
  if (n->importer->options->alone || ranks.count == 1 ||
      !import_check_range(n, "the number of ranks", (int64_t)ranks.count, 0, GED_MAX_RANKS))
    return false;
  bool only_named = !ranks.count && *name && strcmp(name, WORLD) != 0;
  const char *group = only_named ? name : describe_ranks(n, ranks), *earlier = n->importer->group;
  ged_graph_t *root = n->importer->root;
  if (earlier && strcmp(earlier, group) != 0)
    import_unsupported(
        n,
        "its group is \"%s\", and an earlier collective's is \"%s\": all of a graph's "
        "collectives must be among the same ranks",
        name, earlier);
  if (ranks.count && root->notes.group_size && root->notes.group_size != ranks.count)
    import_unsupported(n,
                       "its group has %zu ranks, and an earlier collective's has %" PRIu32
                       ": all of a graph's collectives must be among the same ranks",
                       ranks.count, root->notes.group_size);
  n->importer->group = group;
  if (ranks.count) root->notes.group_size = (uint32_t)ranks.count;
  if (only_named) root->notes.group_name = ged_intern(root, name);
  return true;
}

/* For all ranks, the x of the rank that `owner` numbers. The others add -0, which changes no bit of
 * any number. */
static ged_value_t *from_rank(import_node_t *n, ged_value_t *owner, ged_value_t *x) {
  ged_value_t *owns = binary(n, GED_OP_EQUAL, ged_emit(n->b, GED_OP_RANK, NULL, 0, NULL), owner);
  ged_value_t *number = dtype_of(x) == GED_BOOL ? cast(n, x, GED_U8) : x;
  return cast(n, emit_all_reduce(n, where(n, owns, number, like(n, number, -0.0))), dtype_of(x));
}

/* Ranks can only sum. For another reduction each gets a row from every rank, and reduces them. */
static ged_value_t *lower_all_reduce(import_node_t *n) {
  static const char *const names[] = {"sum", "prod", "min", "max"};
  static const ged_opcode_t ops[] = {GED_OP_REDUCE_SUM, GED_OP_REDUCE_PROD, GED_OP_REDUCE_MIN,
                                     GED_OP_REDUCE_MAX};
  ged_opcode_t op = ops[ONNX_CHOOSE(n, "reduction", names)];
  if (!enter_group(n)) return n->in[0];
  if (op == GED_OP_REDUCE_SUM) return emit_all_reduce(n, n->in[0]);
  ged_value_t *row = emit_unsqueeze(n, n->in[0], 0);
  ged_dim_t ranks =
      import_dim(n, emit_all_reduce(n, ged_emit_scalar(n->b, GED_I64, 1)), IMPORT_UNSIGNED, 0);
  ged_value_t *rows = from_rank(n, emit_iota(n, ranks, 0, rank_of(row)), row);
  return emit_squeeze(n, emit_reduce(n, op, rows, axis_range(0, 1)), axis_range(0, 1));
}

static ged_value_t *lower_broadcast(import_node_t *n) {
  bool meets = enter_group(n);
  int64_t root = onnx_int(n, "root_rank", 0);
  if (!import_check_range(n, "root_rank", root, 0, meets ? GED_MAX_RANKS - 1 : 0)) return NULL;
  ged_import_notes_t *notes = &n->importer->root->notes;
  if (meets) notes->min_group_size = (uint32_t)larger(notes->min_group_size, root + 1);
  ged_value_t *owner = ged_emit_scalar(n->b, GED_I64, (double)root);
  for (size_t i = 0; i < n->input_count; i++)
    onnx_set(n, i, meets ? from_rank(n, owner, onnx_tensor(n, i)) : onnx_tensor(n, i));
  return NULL;
}

const onnx_operator_t ge_collective_ops[] = {
    {"HcomAllReduce", lower_all_reduce, 0, 1, 1, GE_OPEN},
    {"HcomBroadcast", lower_broadcast, 0, 1, ONNX_VARIADIC, GE_OPEN},
    {0},
};
