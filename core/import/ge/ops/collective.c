/* Collectives. A group that lists its ranks becomes a rank group (core/ir/mesh.h), and any other is
 * the session's whole group. The plan records what the file says of them, and each run checks the
 * session's group (core/plan/group.h). */
#include <inttypes.h>
#include <stdlib.h>

#include "core/import/ge/ops/ops.h"

#define WORLD "hccl_world_group"
#define RANK_LIST "rank_list="

enum { MAX_GROUPS = 64 };

/* The ranks that one node is among. */
typedef struct {
  ged_rank_group_t pattern;
  int64_t size; /* 0 if only a run knows it. */
} group_t;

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

/* Adds a list, which is empty for all ranks, to the graph's different ones. */
static void note_list(import_node_t *n, import_ints_t ranks) {
  ged_graph_t *root = n->importer->root;
  size_t bytes = ranks.count * sizeof *ranks.data;
  for (size_t i = 0; i < root->notes.rank_lists.size; i++) {
    const ged_attr_t *list = &root->notes.rank_lists.data[i];
    if ((size_t)list->count == ranks.count &&
        (!bytes || memcmp(list->ints, ranks.data, bytes) == 0))
      return;
  }
  if (root->notes.rank_lists.size == MAX_GROUPS)
    import_unsupported(n, "the graph's collectives are in more than %d groups", MAX_GROUPS);
  else
    GED_PUSH(&root->arena, &root->notes.rank_lists,
             GED_INTS(bytes ? ged_arena_copy(&root->arena, ranks.data, bytes) : NULL, ranks.count));
}

/* A list of no pattern can run only as all of the session's group. */
static ged_rank_group_t pattern_of(import_ints_t ranks) {
  ged_rank_group_t pattern;
  if (ged_rank_group_from_list(ranks.data, ranks.count, &pattern)) return pattern;
  return (ged_rank_group_t){1, {{1, (int64_t)ranks.count}}};
}

/* Only the session can say which ranks a bare name stands for, and it has one group. */
static void note_name(import_node_t *n, const char *name, bool only_named) {
  ged_import_notes_t *notes = &n->importer->root->notes;
  const char *earlier = n->importer->group;
  if (earlier &&
      (only_named != (notes->group_name != NULL) || (only_named && strcmp(earlier, name) != 0)))
    import_unsupported(
        n,
        "its group is \"%s\", and an earlier collective's is \"%s\": in a graph with "
        "several groups, each must list its ranks or be " WORLD,
        name, earlier);
  if (!earlier) n->importer->group = ged_intern(n->importer->root, name);
  if (only_named) notes->group_name = n->importer->group;
}

/* A node that lists no ranks is among all of the session's group. */
static int64_t note_whole_group(import_node_t *n, int64_t size) {
  ged_import_notes_t *notes = &n->importer->root->notes;
  if (size && notes->group_size && notes->group_size != size)
    import_fail(n,
                "it is for %" PRId64 " ranks, and an earlier collective of its group for %" PRIu32,
                size, notes->group_size);
  if (size) notes->group_size = (uint32_t)size;
  return notes->group_size;
}

/* Notes the node's group, whose `size` the node may state, or else is 0. False if the node has no
 * other rank to meet. */
static bool enter_group(import_node_t *n, int64_t size, group_t *out) {
  onnx_ignore(n, "fusion");
  onnx_ignore(n, "fusion_id");
  const char *name = onnx_string(n, "group", WORLD);
  import_ints_t ranks = listed_ranks(n, name);
  if (size && ranks.count && size != (int64_t)ranks.count)
    import_fail(n, "it is for %" PRId64 " ranks, and its group lists %zu", size, ranks.count);
  if (size > 1 && n->importer->options->alone)
    import_fail(n, "its shapes are those of %" PRId64 " ranks, so it cannot run alone", size);
  if (!size) size = (int64_t)ranks.count;
  if (n->importer->options->alone ||
      !import_check_range(n, "the number of ranks", size, 0, GED_MAX_RANKS))
    return false;
  if (ranks.count || size != 1) note_list(n, ranks);
  if (size == 1) return false;
  note_name(n, name, !ranks.count && *name && strcmp(name, WORLD) != 0);
  *out = ranks.count ? (group_t){pattern_of(ranks), size}
                     : (group_t){.size = note_whole_group(n, size)};
  return true;
}

static ged_value_t *sum_ranks(import_node_t *n, const group_t *group, ged_value_t *x) {
  return ged_emit_collective(n->b, GED_OP_ALL_REDUCE, x, &group->pattern);
}

/* For all ranks, the x of the rank that `owner` numbers. The others add -0, which changes no bit of
 * any number. */
static ged_value_t *from_rank(import_node_t *n, const group_t *group, ged_value_t *owner,
                              ged_value_t *x) {
  ged_value_t *owns = binary(n, GED_OP_EQUAL, ged_emit_rank(n->b, &group->pattern), owner);
  ged_value_t *number = dtype_of(x) == GED_BOOL ? cast(n, x, GED_U8) : x;
  return cast(n, sum_ranks(n, group, where(n, owns, number, like(n, number, -0.0))), dtype_of(x));
}

static ged_dim_t count_ranks(import_node_t *n, const group_t *group) {
  if (group->size) return group->size;
  return import_dim(n, sum_ranks(n, group, ged_emit_scalar(n->b, GED_I64, 1)), IMPORT_UNSIGNED, 0);
}

/* Every rank's x, along a new first axis. */
static ged_value_t *gather_ranks(import_node_t *n, const group_t *group, ged_value_t *x) {
  ged_dim_t ranks = count_ranks(n, group);
  ged_value_t *row = emit_unsqueeze(n, x, 0);
  if (!row || !ged_dim_known(ranks))
    return from_rank(n, group, emit_iota(n, ranks, 0, rank_of(row)), row);
  ged_type_t all = row->type;
  all.dims[0] = ranks;
  row = RESHAPE(n, x, 1, 1, dim_count(n, x));
  return reshape_as(n, ged_emit_gather_rows(n->b, row, ranks, ranks, &group->pattern), &all);
}

/* Row i of the result is this rank's row on rank i. */
static ged_value_t *exchange_rows(import_node_t *n, const group_t *group, ged_value_t *rows) {
  return ged_emit_collective(n->b, GED_OP_ALL_TO_ALL, rows, &group->pattern);
}

static ged_opcode_t reduction_of(import_node_t *n) {
  static const char *const names[] = {"sum", "prod", "min", "max"};
  static const ged_opcode_t ops[] = {GED_OP_REDUCE_SUM, GED_OP_REDUCE_PROD, GED_OP_REDUCE_MIN,
                                     GED_OP_REDUCE_MAX};
  return ops[ONNX_CHOOSE(n, "reduction", names)];
}

/* Ranks can only sum. For another reduction each gets a row from every rank, and reduces them. */
static ged_value_t *reduce_ranks(import_node_t *n, const group_t *group, ged_opcode_t op,
                                 ged_value_t *x) {
  if (op == GED_OP_REDUCE_SUM) return sum_ranks(n, group, x);
  return emit_squeeze(n, emit_reduce(n, op, gather_ranks(n, group, x), 1), 1);
}

static ged_value_t *lower_all_reduce(import_node_t *n) {
  ged_opcode_t op = reduction_of(n);
  group_t group;
  return enter_group(n, 0, &group) ? reduce_ranks(n, &group, op, n->in[0]) : n->in[0];
}

static int64_t rank_size(import_node_t *n) {
  onnx_require(n, "rank_size");
  return onnx_int(n, "rank_size", 0);
}

/* The ranks' tensors are joined along their first axis. */
static ged_value_t *lower_all_gather(import_node_t *n) {
  ged_value_t *x = ge_with_an_axis(n, n->in[0]);
  group_t group;
  if (!enter_group(n, rank_size(n), &group)) return x;
  ged_value_t *all = gather_ranks(n, &group, x);
  ged_type_t joined = *type_of(x);
  joined.dims[0] = dim_span(n, all, 0, 2);
  return reshape_as(n, all, &joined);
}

/* x as [ranks, each one's share], and in *out_share the type of a share of its first axis. */
static ged_value_t *share_out(import_node_t *n, const group_t *group, ged_value_t *x,
                              ged_type_t *out_share) {
  ged_dim_t ranks = count_ranks(n, group);
  *out_share = *type_of(x);
  if (!import_check_rank(n, "the input", x, 1, GED_MAX_RANK)) return NULL;
  if (!need_multiple(n, extent(x, 0), ranks, out_share->dims))
    return import_fail(n, "%s does not divide among %s ranks", TYPE_TEXT(n, x), DIM_TEXT(n, ranks));
  return RESHAPE(n, x, ranks, ged_type_count(dim_table(n), out_share));
}

static ged_value_t *lower_reduce_scatter(import_node_t *n) {
  ged_opcode_t op = reduction_of(n);
  group_t group;
  if (!enter_group(n, rank_size(n), &group)) return n->in[0];
  ged_type_t share;
  ged_value_t *rows = share_out(n, &group, n->in[0], &share);
  ged_value_t *own = op == GED_OP_REDUCE_SUM && group.size
                         ? ged_emit_collective(n->b, GED_OP_REDUCE_SCATTER, rows, &group.pattern)
                         : emit_reduce(n, op, exchange_rows(n, &group, rows), 1);
  return reshape_as(n, own, &share);
}

static ged_value_t *lower_all_to_all(import_node_t *n) {
  group_t group;
  if (!enter_group(n, 0, &group)) return n->in[0];
  ged_type_t share;
  ged_value_t *flat = RESHAPE(n, n->in[0], dim_count(n, n->in[0]));
  return reshape_as(n, exchange_rows(n, &group, share_out(n, &group, flat, &share)),
                    &n->in[0]->type);
}

static ged_dim_t greatest(import_node_t *n, ged_value_t *vector) {
  return import_dim(n, emit_reduce(n, GED_OP_REDUCE_MAX, vector, 1), IMPORT_UNSIGNED, 0);
}

/* Counts and displacements are in elements, with an entry for each rank. Every rank gathers all
 * the data, padded to the longest, and takes what is meant for it. Gaps in the result are zeros. */
static ged_value_t *lower_all_to_all_v(import_node_t *n) {
  enum { DATA, SENT_STARTS = 2, COUNTS, STARTS };
  ged_dim_t ranks = dim_count(n, n->in[COUNTS]), size = dim_count(n, n->in[DATA]), room = size;
  if (!import_check_fixed(n, "the number of counts", ranks)) return NULL;
  ged_value_t *counts = RESHAPE(n, cast(n, n->in[COUNTS], GED_I64), ranks);
  ged_value_t *starts = RESHAPE(n, cast(n, n->in[STARTS], GED_I64), ranks);
  ged_value_t *sources = RESHAPE(n, cast(n, n->in[SENT_STARTS], GED_I64), ranks);
  ged_value_t *data = RESHAPE(n, n->in[DATA], size), *ends = add(n, starts, counts);
  group_t group;
  if (enter_group(n, ranks, &group)) {
    if (!ged_dim_known(size))
      room = greatest(n, gather_ranks(n, &group, emit_dim_value(n, size, GED_I64)));
    data = emit_pad_axis(n, data, 0, 0, dim_max(n, dim_sub(n, room, size), 0), 0);
    data = gather_ranks(n, &group, emit_slice(n, data, 0, 0, 1, room));
    data = RESHAPE(n, data, dim_count(n, data));
    ged_value_t *rows = mul(n, emit_iota(n, ranks, 0, 1), emit_dim_value(n, room, GED_I64));
    sources = add(n, exchange_rows(n, &group, sources), rows);
  }
  ged_value_t *places = emit_iota(n, greatest(n, ends), 0, 2);
  ged_value_t *within =
      binary(n, GED_OP_AND, binary(n, GED_OP_LESS_EQUAL, starts, places), less(n, places, ends));
  places = where(n, within, add(n, places, sub(n, sources, starts)), like(n, places, -1));
  places = emit_squeeze(n, emit_reduce(n, GED_OP_REDUCE_MAX, places, 1U << 1), 1U << 1);
  return emit_gather(n, emit_pad_axis(n, data, 0, 0, 1, 0), places, 0);
}

static ged_value_t *lower_broadcast(import_node_t *n) {
  group_t group;
  bool meets = enter_group(n, 0, &group), listed = meets && group.pattern.count;
  int64_t most = listed ? group.size : meets ? GED_MAX_RANKS : 1;
  int64_t root = onnx_int(n, "root_rank", 0);
  if (!import_check_range(n, "root_rank", root, 0, most - 1)) return NULL;
  ged_import_notes_t *notes = &n->importer->root->notes;
  if (meets && !listed) notes->min_group_size = (uint32_t)larger(notes->min_group_size, root + 1);
  ged_value_t *owner = ged_emit_scalar(n->b, GED_I64, (double)root);
  for (size_t i = 0; i < n->input_count; i++)
    onnx_set(n, i, meets ? from_rank(n, &group, owner, onnx_tensor(n, i)) : onnx_tensor(n, i));
  return NULL;
}

const onnx_operator_t ge_collective_ops[] = {
    {"HcomAllGather", lower_all_gather, 0, 1, 1, GE_OPEN},
    {"HcomAllReduce", lower_all_reduce, 0, 1, 1, GE_OPEN},
    {"HcomAllToAll", lower_all_to_all, 0, 1, 1, GE_OPEN},
    {"HcomAllToAllV", lower_all_to_all_v, 0, 5, 5, GE_OPEN, ONNX_INPUT(3) | ONNX_INPUT(4)},
    {"HcomBroadcast", lower_broadcast, 0, 1, ONNX_VARIADIC, GE_OPEN},
    {"HcomReduceScatter", lower_reduce_scatter, 0, 1, 1, GE_OPEN},
    {0},
};
