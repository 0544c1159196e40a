#include <ctype.h>
#include <stdlib.h>

#include "core/gears.h"
#include "core/sizes.h"
#include "core/subgraph.h"
#include "core/text.h"

enum { MAX_DEPTH = 100 }; /* Of subgraphs and expressions together. */

/* The names of a graph's dimensions. */
typedef struct sizes {
  ged_map_t by_name;
  struct sizes *outer;
} sizes_t;

/* What any line may say of its node. */
typedef struct {
  ged_values_t controls;
  const char *stream_label;
  uint8_t batch_label;
} marks_t;

/* Errors stick in the builder. After one, nothing is accepted, so every loop ends. */
typedef struct {
  ged_builder_t b;
  const char *at;
  ged_arena_t scratch;
  ged_map_t values;
  sizes_t *sizes;
  marks_t marks;
  int depth;
} parser_t;

static void expected(parser_t *p, const char *what) {
  int length = (int)strcspn(p->at, "\n");
  ged_builder_accept(&p->b, ged_invalid("expected %s at \"%.*s\"", what, length, p->at));
}

static bool accept(parser_t *p, const char *token) {
  p->at += strspn(p->at, " \t\r");
  if (p->b.status || strncmp(p->at, token, strlen(token)) != 0) return false;
  p->at += strlen(token);
  return true;
}

static void expect(parser_t *p, const char *token) {
  if (!accept(p, token)) expected(p, token);
}

/* Without quotes, it is made of letters, digits and `plain`. */
static const char *parse_word(parser_t *p, const char *plain) {
  bool quoted = accept(p, "\"");
  size_t length = 0;
  if (quoted) length = strcspn(p->at, "\"\n");
  while (!quoted && p->at[length] &&
         (isalnum((unsigned char)p->at[length]) || strchr(plain, p->at[length])))
    length++;
  char *name = ged_arena_strndup(&p->scratch, p->at, length), *to = name;
  for (const char *from = name; *from; to++) {
    bool escape = *from == '\\' && from[1] && from[2];
    *to = escape ? (char)strtol((char[]){from[1], from[2], 0}, NULL, 16) : *from;
    from += escape ? 3 : 1;
  }
  *to = '\0';
  p->at += length;
  if (quoted) expect(p, "\"");
  if (!quoted && length == 0) expected(p, "a name");
  return name;
}

static const char *parse_name(parser_t *p) { return parse_word(p, "_./"); }

static bool descend(parser_t *p) {
  if (++p->depth > MAX_DEPTH) expected(p, "less nesting");
  return !p->b.status;
}

static void name_size(parser_t *p, const char *name, ged_dim_t dim) {
  ged_map_put(&p->sizes->by_name, &p->scratch, name, ged_arena_copy(&p->scratch, &dim, sizeof dim));
}

static ged_dim_t size_named(parser_t *p, const char *name) {
  for (const sizes_t *sizes = p->sizes; sizes; sizes = sizes->outer) {
    const ged_dim_t *dim = ged_map_get(&sizes->by_name, name);
    if (dim) return *dim;
  }
  ged_dim_table_t *table = p->b.graph->dims;
  ged_dim_t dim = p->sizes->outer ? ged_dim_fresh(table, name, 0) : ged_dim_symbol(table, name);
  name_size(p, name, dim);
  return dim;
}

static ged_dim_t broadcast(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  return ged_dim_intern(table, GED_DIM_BROADCAST, a, b);
}

static int64_t parse_dim(parser_t *p);

/* What follows the parenthesis of `head`, which is empty for a sign. */
static ged_dim_t parse_expression(parser_t *p, const char *head) {
  static const struct {
    const char *head, *sign;
    ged_dim_t (*make)(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b);
  } forms[] = {{"", "+", ged_dim_add},       {"", "-", ged_dim_sub},    {"", "*", ged_dim_mul},
               {"", "/", ged_dim_div},       {"min", ",", ged_dim_min}, {"max", ",", ged_dim_max},
               {"broadcast", ",", broadcast}};
  ged_dim_table_t *table = p->b.graph->dims;
  ged_dim_t left = descend(p) ? parse_dim(p) : 0;
  for (size_t i = 0; i < GED_COUNT(forms); i++) {
    if (strcmp(head, forms[i].head) != 0 || !accept(p, forms[i].sign)) continue;
    ged_dim_t right = parse_dim(p);
    expect(p, ")");
    p->depth--;
    if (!ged_dim_valid(table, left) && !ged_dim_known(left)) break;
    if (!ged_dim_valid(table, right) && !ged_dim_known(right)) break;
    return forms[i].make(table, left, right);
  }
  expected(p, "an expression of sizes");
  return 0;
}

static bool at_word(parser_t *p) {
  return accept(p, "") && (isalpha((unsigned char)*p->at) || *p->at == '"');
}

static int64_t parse_dim(parser_t *p) {
  if (accept(p, "(")) return parse_expression(p, "");
  if (at_word(p)) {
    const char *name = parse_word(p, "_.");
    return accept(p, "(") ? parse_expression(p, name) : size_named(p, name);
  }
  char *end;
  int64_t value = strtoll(p->at, &end, 10);
  if (end == p->at) expected(p, "an integer");
  p->at = end;
  return value;
}

static double parse_real(parser_t *p) {
  char *end;
  double value = strtod(p->at, &end);
  if (end == p->at) expected(p, "a number");
  p->at = end;
  return value;
}

static ged_attr_t parse_dims(parser_t *p) {
  GED_VEC(int64_t) dims = {0};
  expect(p, "[");
  while (!p->b.status && !accept(p, "]")) {
    if (dims.size) expect(p, ",");
    GED_PUSH(&p->scratch, &dims, parse_dim(p));
  }
  return GED_INTS(dims.data, dims.size);
}

static ged_type_t parse_type(parser_t *p) {
  const char *name = parse_name(p);
  ged_type_t type = {.dtype = GED_DTYPE_END};
  for (ged_dtype_t dtype = 0; dtype < GED_DTYPE_END; dtype++)
    if (ged_dtype_valid(dtype) && strcmp(ged_dtype_name(dtype), name) == 0) type.dtype = dtype;
  ged_attr_t dims = parse_dims(p);
  bool valid = type.dtype != GED_DTYPE_END && dims.count <= GED_MAX_RANK;
  for (; valid && type.rank < dims.count; type.rank++) {
    type.dims[type.rank] = dims.ints[type.rank];
    valid = ged_dim_valid(p->b.graph->dims, dims.ints[type.rank]);
  }
  if (!valid) expected(p, "a type before this");
  return valid ? type : (ged_type_t){.dtype = GED_F32};
}

static ged_value_t *parse_const(parser_t *p) {
  ged_type_t type = parse_type(p);
  if (!ged_type_known(&type)) expected(p, "a known shape before this");
  void *data;
  ged_value_t *value = ged_emit_blank(&p->b, &type, &data);
  expect(p, "[");
  for (int64_t i = 0; !p->b.status && i < ged_type_elements(&type); i++) {
    if (i) expect(p, ",");
    if (ged_dtype_in(type.dtype, GED_FLOATS))
      ged_set_real(type.dtype, data, i, parse_real(p));
    else
      ged_set_int(type.dtype, data, i, parse_dim(p));
  }
  expect(p, "]");
  return value;
}

static ged_values_t parse_values(parser_t *p, const char *prefix) {
  ged_values_t values = {0};
  while (accept(p, prefix)) {
    const char *name = parse_name(p);
    ged_value_t *value = ged_map_get(&p->values, name);
    if (!value) ged_builder_accept(&p->b, ged_invalid("%%%s is not defined", name));
    GED_PUSH(&p->scratch, &values, value);
  }
  return values;
}

/* A node's inputs. Its control edges wait in the parser until it has been made. */
static ged_values_t parse_edges(parser_t *p) {
  ged_values_t inputs = parse_values(p, "%");
  p->marks.controls = parse_values(p, "after %");
  return inputs;
}

static void parse_labels(parser_t *p) {
  if (accept(p, "label=")) p->marks.stream_label = ged_intern(p->b.graph, parse_name(p));
  if (!accept(p, "batch=")) return;
  int64_t gear = parse_dim(p);
  if (gear < 0 || gear >= GED_MAX_GEARS) expected(p, "a gear's number before this");
  p->marks.batch_label = (uint8_t)(gear + 1);
}

/* Of the nodes after `before`, the last is the line's own, and the others are its requirements. */
static void apply_marks(parser_t *p, const ged_node_t *before) {
  ged_node_t *last = p->b.block->last;
  if (p->b.status || last == before) return;
  for (size_t i = 0; i < p->marks.controls.size; i++)
    ged_node_add_control(p->b.graph, last, p->marks.controls.data[i]);
  last->stream_label = p->marks.stream_label;
  for (ged_node_t *node = last; node != before; node = node->previous)
    node->batch_label = p->marks.batch_label;
}

static const ged_attr_t *parse_attrs(parser_t *p, ged_opcode_t op) {
  ged_attr_t *attrs = GED_NEW(&p->scratch, ged_attr_t, ged_op_attr_count(op));
  int64_t *ints = GED_NEW(&p->scratch, int64_t, ged_op_attr_count(op));
  for (int i = 0; i < ged_op_attr_count(op); i++) {
    expect(p, ged_ops[op].attrs[i].name);
    expect(p, "=");
    switch (ged_ops[op].attrs[i].kind) {
    case GED_ATTR_INT: ints[i] = parse_dim(p), attrs[i] = GED_INTS(&ints[i], 1); break;
    case GED_ATTR_INTS: attrs[i] = parse_dims(p); break;
    case GED_ATTR_REAL: attrs[i].real = parse_real(p); break;
    }
  }
  return attrs;
}

static const ged_type_t *parse_types(parser_t *p, size_t count) {
  ged_type_t *types = GED_NEW(&p->scratch, ged_type_t, count);
  for (size_t i = 0; i < count; i++) types[i] = parse_type(p);
  return types;
}

static ged_value_t *parse_call(parser_t *p, ged_opcode_t op, size_t count) {
  ged_values_t inputs = parse_edges(p);
  if (!ged_is_gear_op(op)) return ged_emit(&p->b, op, inputs.data, inputs.size, parse_attrs(p, op));
  const ged_type_t *types = parse_types(p, count);
  return ged_emit_gear_op(&p->b, op, inputs.data, inputs.size, types, count, parse_attrs(p, op));
}

static ged_value_t *parse_get_next(parser_t *p, size_t count) {
  const char *queue = parse_name(p);
  return ged_emit_get_next(&p->b, queue, parse_types(p, count), count);
}

/* A list in which each name is given to the dimension at its place. */
static void parse_new_sizes(parser_t *p, const ged_dim_t *dims, int64_t count) {
  expect(p, "[");
  for (int64_t i = 0; i < count && !p->b.status; i++) {
    if (i) expect(p, ",");
    const char *start = p->at, *name = at_word(p) ? parse_word(p, "_.") : NULL;
    if (name && !accept(p, "(")) {
      name_size(p, name, dims[i]);
      continue;
    }
    p->at = start;
    if (parse_dim(p) != dims[i]) expected(p, "another extent before this");
  }
  expect(p, "]");
}

static void parse_line(parser_t *p);

/* After its opening brace. */
static ged_graph_t *parse_subgraph(parser_t *p) {
  parser_t outer = *p;
  sizes_t sizes = {.outer = p->sizes};
  ged_graph_t *graph = ged_subgraph_create(p->b.graph);
  p->b = ged_builder(graph);
  p->values = (ged_map_t){0};
  p->sizes = &sizes;
  descend(p);
  while (!p->b.status && !accept(p, "}")) parse_line(p);
  ged_builder_accept(&outer.b, p->b.status);
  outer.at = p->at;
  outer.scratch = p->scratch;
  *p = outer;
  return graph;
}

static ged_value_t *parse_owner(parser_t *p, ged_opcode_t op, size_t count) {
  ged_values_t inputs = parse_edges(p);
  if (op == GED_OP_WHILE) expect(p, "carried=");
  size_t carried = op == GED_OP_WHILE ? (size_t)parse_dim(p) : 0;
  parse_labels(p);
  GED_VEC(ged_graph_t *) graphs = {0};
  while (accept(p, "{")) {
    ged_graph_t *graph = parse_subgraph(p);
    GED_PUSH(&p->scratch, &graphs, graph);
  }
  if (!inputs.size || !graphs.size || (op == GED_OP_WHILE && graphs.size > 1))
    expected(p, "inputs and subgraphs");
  if (p->b.status) return NULL;
  ged_value_t **x = inputs.data;
  ged_node_t *node =
      op == GED_OP_WHILE
          ? ged_emit_while(&p->b, *x, x + 1, inputs.size - 1, carried, *graphs.data)
          : ged_emit_case(&p->b, *x, x + 1, inputs.size - 1, graphs.data, graphs.size);
  if (node && node->output_count != count)
    ged_builder_accept(&p->b, ged_invalid("it has %u results", node->output_count));
  for (size_t i = 0; i < count && at_word(p); i++) {
    expect(p, ged_dtype_name(node->outputs[i].type.dtype));
    parse_new_sizes(p, node->outputs[i].type.dims, node->outputs[i].type.rank);
  }
  return p->b.status ? NULL : node->outputs;
}

static void parse_measure(parser_t *p) {
  ged_values_t x = parse_edges(p);
  if (x.size != 1) expected(p, "one value");
  expect(p, "symbols=");
  if (p->b.status) return;
  const char *end = p->at + strcspn(p->at, "\n"), *word = "] signed";
  bool is_signed = memmem(p->at, (size_t)(end - p->at), word, strlen(word));
  const ged_dim_t *dims = ged_emit_measure(&p->b, *x.data, is_signed ? -GED_DIM_LIMIT : 0);
  if (dims) parse_new_sizes(p, dims, ged_type_elements(&(*x.data)->type));
  accept(p, "signed");
}

static void parse_require(parser_t *p) {
  expect(p, "relation=");
  int64_t relation = parse_dim(p);
  expect(p, "sizes=");
  ged_attr_t sizes = parse_dims(p);
  bool valid = relation >= GED_EQUALS && relation <= GED_BROADCASTS_TO && sizes.count == 2;
  for (int i = 0; valid && i < 2; i++)
    valid = ged_dim_known(sizes.ints[i]) || ged_dim_valid(p->b.graph->dims, sizes.ints[i]);
  if (!valid || !ged_emit_require(&p->b, (ged_relation_t)relation, sizes.ints[0], sizes.ints[1]))
    expected(p, "a relation that two sizes may have, before this");
}

static ged_value_t *parse_results(parser_t *p, size_t count) {
  const char *name = parse_name(p);
  ged_opcode_t op = ged_op_find(name);
  if (op == GED_OP_GET_NEXT) return parse_get_next(p, count);
  if (op == GED_OP_CASE || op == GED_OP_WHILE) return parse_owner(p, op, count);
  if (ged_is_gear_op(op)) return parse_call(p, op, count);
  if (op == GED_OP_COUNT || ged_ops[op].result_count != (int)count) {
    ged_builder_accept(&p->b, ged_invalid("there is no op %s with %zu results", name, count));
    return NULL;
  }
  if (op == GED_OP_CONST) return parse_const(p);
  if (op != GED_OP_INPUT && op != GED_OP_WEIGHT && op != GED_OP_VARIABLE)
    return parse_call(p, op, count);
  ged_type_t type = parse_type(p);
  if (op == GED_OP_VARIABLE) return ged_emit_variable(&p->b, p->b.origin, &type);
  return (op == GED_OP_INPUT ? ged_emit_input : ged_emit_weight)(&p->b, p->b.origin, &type);
}

static void parse_definition(parser_t *p) {
  GED_VEC(const char *) names = {0};
  do {
    expect(p, "%");
    GED_PUSH(&p->scratch, &names, ged_intern(p->b.graph, parse_name(p)));
  } while (accept(p, ","));
  expect(p, "=");
  p->b.origin = names.data[0];
  ged_value_t *results = parse_results(p, names.size);
  for (size_t i = 0; results && i < names.size; i++) {
    results[i].name = names.data[i];
    ged_map_put(&p->values, &p->scratch, names.data[i], &results[i]);
  }
}

static void parse_line(parser_t *p) {
  if (accept(p, "\n")) return;
  const ged_node_t *before = p->b.block->last;
  p->marks = (marks_t){0};
  if (accept(p, "#")) {
    p->at += strcspn(p->at, "\n");
  } else if (accept(p, "Measure")) {
    parse_measure(p);
  } else if (accept(p, "Require")) {
    parse_require(p);
  } else if (accept(p, "Output")) {
    const char *name = parse_name(p);
    ged_values_t values = parse_edges(p);
    if (values.size == 1)
      ged_emit_output(&p->b, name, values.data[0]);
    else
      expected(p, "one value");
  } else if (accept(p, "Assign")) {
    ged_values_t values = parse_edges(p);
    if (values.size == 2)
      ged_emit_assign(&p->b, values.data[0], values.data[1]);
    else
      expected(p, "a variable and a value");
  } else {
    parse_definition(p);
  }
  parse_labels(p);
  apply_marks(p, before);
  if (!accept(p, "\n") && *p->at) expected(p, "the end of the line");
}

ged_status_t ged_graph_parse(ged_graph_t *graph, const char *text) {
  parser_t p = {.b = ged_builder(graph), .at = text, .sizes = &(sizes_t){.outer = NULL}};
  while (*p.at && !p.b.status) parse_line(&p);
  int line = 1;
  for (const char *at = text; at < p.at; at++) line += *at == '\n';
  ged_arena_clear(&p.scratch);
  return ged_status_wrap(ged_builder_finish(&p.b), "line %d", line);
}
