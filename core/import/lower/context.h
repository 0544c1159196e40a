/* The state that every lowering works with, and its ways to check operands and report errors.
 *
 * A *lowering* is a function that emits the core ops (core/ir/op.h) for one node of the user's
 * model. This folder holds the lowerings that ONNX, GE IR and the training operators share. They
 * take values and plain C arguments, never a file's attributes, so no operator set calls into
 * another.
 *
 * Each takes an import_node_t, `n`, for the graph builder (core/ir/builder.h) and for errors. The
 * first error is kept and later calls accept NULL. So a lowering is written straight through, and
 * asks import_ok only before it indexes with something that it has read. */
#pragma once
#include "core/import/lower/scope.h"
#include "core/target/options.h"

/* The most nodes and iterations that loops, calls and recurrences may unroll to, in all. */
enum { IMPORT_MAX_UNROLLED = 1 << 20 };

/* How many of a node's inputs its `in` holds. onnx_tensor reads any of them. */
enum { IMPORT_FIXED_INPUTS = 10 };

typedef struct import_node import_node_t;

/* The state of one import, which all its nodes share. */
typedef struct {
  ged_builder_t builder;
  ged_arena_t *scratch;  /* Freed as the import ends. */
  import_scope_t *scope; /* The graph in which the builder builds. */
  const ged_options_t *options;
  ged_graph_t *root;   /* The model's graph, which holds the notes. */
  const char *group;   /* The first group of GE's collectives, or NULL. */
  import_node_t *call; /* The innermost function call that is being inlined, or NULL. */
  int depth;           /* Of subgraphs and calls. */
  int64_t unrolled;    /* Counted against IMPORT_MAX_UNROLLED. */
  /* Set for the second attempt, after a failed import. Loops are then unrolled where they can be,
   * and one of two branches may be invalid. */
  bool lenient;
  bool may_retry; /* A second attempt with `lenient` would change something. */
} importer_t;

/* The user's node that is being lowered. This folder reads only `importer` and `b`. */
struct import_node {
  importer_t *importer;
  ged_builder_t *b;

  /* The remaining fields describe the node as the file has it, for the operators' tables. */
  const struct onnx_vertex
      *vertex; /* The node with its names resolved; see core/import/onnx/body.h. */
  const struct onnx_operator *op;
  import_node_t *call; /* The call whose attributes this node's may refer to. */
  int64_t opset;
  size_t input_count, output_count;
  ged_value_t *in[IMPORT_FIXED_INPUTS]; /* NULL where left out; the required ones are there. */
  uint64_t attributes_read;             /* A bit for each; one that is never read is refused. */
};

/* No count or extent from an attribute or operand is larger, so sums of them cannot overflow. */
#define IMPORT_MAX_EXTENT GED_MAX_TENSOR_BYTES

typedef struct {
  const int64_t *data;
  size_t count;
  bool given; /* False if the model left the list out. */
} import_ints_t;

typedef struct {
  const double *data;
  size_t count;
} import_reals_t;

/* A set of axes, as bits. */
typedef unsigned import_axes_t;

/* Whether the import has had no error so far. */
static inline bool import_ok(const import_node_t *n) { return !n->b->status; }

/* Makes this the import's error, unless it has one already. Returns NULL, for a lowering to return
 * in turn. */
GED_PRINTF(3, 4)
ged_value_t *import_refuse(import_node_t *n, ged_code_t code, const char *format, ...);
#define import_fail(n, ...) import_refuse(n, GED_INVALID_ARGUMENT, __VA_ARGS__)
#define import_unsupported(n, ...) import_refuse(n, GED_UNIMPLEMENTED, __VA_ARGS__)

/* Adds to the plan's warnings. It is only for a node whose meaning the file leaves open: what ged
 * would compute wrongly is refused. Of the nodes that give one text, the first is named. */
void import_warn(import_node_t *n, const char *text);

/* Moves the builder to the end of the graph of a *scope*: the model's graph, a branch or a loop's
 * body (scope.h). */
void import_build_in(import_node_t *n, import_scope_t *scope);

/* Makes a value usable in the current scope, bringing it in if it is from an outer one. Accepts
 * NULL. */
static inline ged_value_t *import_bring(import_node_t *n, ged_value_t *value) {
  return import_scope_bring(n->importer->scope, n->b, value);
}

/* Counts `steps` more unrolled nodes or iterations against IMPORT_MAX_UNROLLED. False after an
 * error. */
bool import_unroll(import_node_t *n, int64_t steps);

/* These give a value's elements at compile time, by constant folding. They accept NULL, and refuse
 * what depends on an input or a weight. */
const void *import_known(import_node_t *n, ged_value_t *value);
import_ints_t import_known_ints(import_node_t *n, ged_value_t *value);
import_reals_t import_known_reals(import_node_t *n, ged_value_t *value);
/* The same for a value of one element. Gives `fallback` for NULL, and after an error. */
int64_t import_known_int(import_node_t *n, ged_value_t *value, int64_t fallback);

/* Whether only a run can compute a value. False for NULL, and after an error. */
bool import_needs_run(import_node_t *n, const ged_value_t *value);

/* Tries to set value->data by constant folding, and says whether it is set. A failure is no error:
 * the work is then left to the run. */
bool import_try_fold(import_node_t *n, ged_value_t *value);

/* Checks that refuse the node, naming `what`. Each is false, or gives 0, after an error. */
bool import_check_range(import_node_t *n, const char *what, int64_t value, int64_t least,
                        int64_t most);
bool import_check_count(import_node_t *n, const char *what, size_t count, size_t expected);
bool import_check_rank(import_node_t *n, const char *what, const ged_value_t *value, int least,
                       int most);
/* Checks an axis against a tensor's rank. A negative one counts from the end. */
int import_axis(import_node_t *n, int64_t axis, int rank);
import_axes_t import_axes(import_node_t *n, import_ints_t axes, int rank);

/* Fills `out` with the `count` axes that a list names, in its order, or with 0, 1, ... if the list
 * is not given. Refuses an axis that is named twice. */
bool import_axis_list(import_node_t *n, import_ints_t axes, size_t count, int rank, int *out);

/* "[2,-1]", for a message. */
const char *import_ints_text(import_node_t *n, import_ints_t list);
