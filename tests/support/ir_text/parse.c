#include "tests/support/ir_text/parse.h"
#include "core/ir/gears.h"
#include "core/ir/sizes.h"
#include "core/ir/subgraph.h"
#include "tests/support/ir_text/scan.h"

static ged_type_t parse_known_type(ged_parser_t *p) {
  ged_type_t type = ged_scan_type(p);
  if (!ged_type_known(&type)) ged_scan_fail(p, "a known shape before this");
  return type;
}

static ged_value_t *parse_const(ged_parser_t *p) {
  ged_type_t type = parse_known_type(p);
  void *data;
  ged_value_t *value = ged_emit_blank(&p->b, &type, &data);
  ged_scan_expect(p, "[");
  for (int64_t i = 0; !p->b.status && i < ged_type_elements(&type); i++) {
    if (i) ged_scan_expect(p, ",");
    if (ged_dtype_in(type.dtype, GED_FLOATS))
      ged_set_real(type.dtype, data, i, ged_scan_real(p));
    else
      ged_set_int(type.dtype, data, i, ged_scan_dim(p));
  }
  ged_scan_expect(p, "]");
  return value;
}

static ged_values_t parse_values(ged_parser_t *p, const char *prefix) {
  ged_values_t values = {0};
  while (ged_scan_accept(p, prefix)) {
    const char *name = ged_scan_name(p);
    ged_value_t *value = ged_map_get(&p->values, name);
    if (!value) ged_builder_accept(&p->b, ged_invalid("%%%s is not defined", name));
    GED_PUSH(&p->scratch, &values, value);
  }
  return values;
}

/* A node's inputs. Its control edges wait in the parser until it has been made. */
static ged_values_t parse_edges(ged_parser_t *p) {
  ged_values_t inputs = parse_values(p, "%");
  p->annotations.controls = parse_values(p, "after %");
  return inputs;
}

static void parse_labels(ged_parser_t *p) {
  if (ged_scan_accept(p, "label="))
    p->annotations.stream_label = ged_intern(p->b.graph, ged_scan_name(p));
  p->annotations.recomputed = ged_scan_accept(p, "recomputed");
  if (!ged_scan_accept(p, "batch=")) return;
  int64_t gear = ged_scan_dim(p);
  if (gear < 0 || gear >= GED_MAX_GEARS) ged_scan_fail(p, "a gear's number before this");
  p->annotations.batch_label = (uint8_t)(gear + 1);
}

/* Of the nodes after `before`, the last is the line's own, and the others are its requirements. */
static void apply_annotations(ged_parser_t *p, const ged_node_t *before) {
  ged_node_t *last = p->b.block->last;
  if (p->b.status || last == before) return;
  for (size_t i = 0; i < p->annotations.controls.size; i++)
    ged_node_add_control(p->b.graph, last, p->annotations.controls.data[i]);
  last->recomputed = p->annotations.recomputed;
  last->stream_label = p->annotations.stream_label;
  for (ged_node_t *node = last; node != before; node = node->previous)
    node->batch_label = p->annotations.batch_label;
}

static const ged_attr_t *parse_attrs(ged_parser_t *p, ged_opcode_t op) {
  ged_attr_t *attrs = GED_NEW(&p->scratch, ged_attr_t, ged_op_attr_count(op));
  int64_t *ints = GED_NEW(&p->scratch, int64_t, ged_op_attr_count(op));
  for (int i = 0; i < ged_op_attr_count(op); i++) {
    if (ged_ops[op].attrs[i].kind != GED_ATTR_GROUP)
      ged_scan_expect(p, ged_ops[op].attrs[i].name);
    else if (!ged_scan_accept(p, ged_ops[op].attrs[i].name))
      break;
    ged_scan_expect(p, "=");
    switch (ged_ops[op].attrs[i].kind) {
    case GED_ATTR_INT: ints[i] = ged_scan_dim(p), attrs[i] = GED_INTS(&ints[i], 1); break;
    case GED_ATTR_GROUP:
    case GED_ATTR_INTS: attrs[i] = ged_scan_dims(p); break;
    case GED_ATTR_REAL: attrs[i].real = ged_scan_real(p); break;
    }
  }
  return attrs;
}

static const ged_type_t *parse_types(ged_parser_t *p, size_t count) {
  ged_type_t *types = GED_NEW(&p->scratch, ged_type_t, count);
  for (size_t i = 0; i < count; i++) types[i] = ged_scan_type(p);
  return types;
}

static ged_value_t *parse_call(ged_parser_t *p, ged_opcode_t op, size_t count) {
  ged_values_t inputs = parse_edges(p);
  if (!ged_is_gear_op(op)) return ged_emit(&p->b, op, inputs.data, inputs.size, parse_attrs(p, op));
  const ged_type_t *types = parse_types(p, count);
  return ged_emit_gear_op(&p->b, op, inputs.data, inputs.size, types, count, parse_attrs(p, op));
}

static ged_value_t *parse_get_next(ged_parser_t *p, size_t count) {
  const char *queue = ged_scan_name(p);
  return ged_emit_get_next(&p->b, queue, parse_types(p, count), count);
}

static void parse_line(ged_parser_t *p);

/* After its opening brace. */
static ged_graph_t *parse_subgraph(ged_parser_t *p) {
  ged_parser_t outer = *p;
  ged_size_names_t sizes = {.outer = p->sizes};
  ged_graph_t *graph = ged_subgraph_create(p->b.graph);
  p->b = ged_builder(graph);
  p->values = (ged_map_t){0};
  p->sizes = &sizes;
  ged_scan_descend(p);
  while (!p->b.status && !ged_scan_accept(p, "}")) parse_line(p);
  ged_builder_accept(&outer.b, p->b.status);
  outer.at = p->at;
  outer.scratch = p->scratch;
  outer.weights = p->weights;
  *p = outer;
  return graph;
}

static ged_value_t *parse_owner(ged_parser_t *p, ged_opcode_t op, size_t count) {
  ged_values_t inputs = parse_edges(p);
  if (op == GED_OP_WHILE) ged_scan_expect(p, "carried=");
  size_t carried = op == GED_OP_WHILE ? (size_t)ged_scan_dim(p) : 0;
  parse_labels(p);
  GED_VEC(ged_graph_t *) graphs = {0};
  while (ged_scan_accept(p, "{")) {
    ged_graph_t *graph = parse_subgraph(p);
    GED_PUSH(&p->scratch, &graphs, graph);
  }
  if (!inputs.size || !graphs.size || (op == GED_OP_WHILE && graphs.size > 1))
    ged_scan_fail(p, "inputs and subgraphs");
  if (p->b.status) return NULL;
  ged_value_t **x = inputs.data;
  ged_node_t *node =
      op == GED_OP_WHILE
          ? ged_emit_while(&p->b, *x, x + 1, inputs.size - 1, carried, *graphs.data)
          : ged_emit_case(&p->b, *x, x + 1, inputs.size - 1, graphs.data, graphs.size);
  if (node && node->output_count != count)
    ged_builder_accept(&p->b, ged_invalid("it has %u results", node->output_count));
  for (size_t i = 0; i < count && ged_scan_at_word(p); i++) {
    ged_scan_expect(p, ged_dtype_name(node->outputs[i].type.dtype));
    ged_scan_new_sizes(p, node->outputs[i].type.dims, node->outputs[i].type.rank);
  }
  return p->b.status ? NULL : node->outputs;
}

static void parse_measure(ged_parser_t *p) {
  ged_values_t x = parse_edges(p);
  if (x.size != 1) ged_scan_fail(p, "one value");
  ged_scan_expect(p, "symbols=");
  if (p->b.status) return;
  const char *end = p->at + strcspn(p->at, "\n"), *word = "] signed";
  bool is_signed = memmem(p->at, (size_t)(end - p->at), word, strlen(word));
  const ged_dim_t *dims = ged_emit_measure(&p->b, *x.data, is_signed ? -GED_DIM_LIMIT : 0);
  if (dims) ged_scan_new_sizes(p, dims, ged_type_elements(&(*x.data)->type));
  ged_scan_accept(p, "signed");
}

static void parse_require(ged_parser_t *p) {
  ged_scan_expect(p, "relation=");
  int64_t relation = ged_scan_dim(p);
  ged_scan_expect(p, "sizes=");
  ged_attr_t sizes = ged_scan_dims(p);
  bool valid = relation >= GED_EQUALS && relation <= GED_BROADCASTS_TO && sizes.count == 2;
  for (int i = 0; valid && i < 2; i++)
    valid = ged_dim_known(sizes.ints[i]) || ged_dim_valid(p->b.graph->dims, sizes.ints[i]);
  if (!valid || !ged_emit_require(&p->b, (ged_relation_t)relation, sizes.ints[0], sizes.ints[1]))
    ged_scan_fail(p, "a relation that two sizes may have, before this");
}

static ged_value_t *parse_weight(ged_parser_t *p) {
  ged_type_t type = parse_known_type(p);
  const ged_value_t *earlier = ged_map_get(&p->weights, p->b.origin);
  if (earlier && !ged_same_type(&earlier->type, &type))
    ged_builder_accept(&p->b, ged_invalid("weight \"%s\" is both %s and %s", p->b.origin,
                                          GED_TYPE_TEXT(&earlier->type), GED_TYPE_TEXT(&type)));
  ged_value_t *weight = ged_emit_weight(&p->b, p->b.origin, &type);
  ged_map_put(&p->weights, &p->scratch, p->b.origin, weight);
  return weight;
}

static ged_value_t *parse_results(ged_parser_t *p, size_t count) {
  const char *name = ged_scan_name(p);
  ged_opcode_t op = ged_op_find(name);
  if (op == GED_OP_GET_NEXT) return parse_get_next(p, count);
  if (op == GED_OP_CASE || op == GED_OP_WHILE) return parse_owner(p, op, count);
  if (ged_is_gear_op(op)) return parse_call(p, op, count);
  if (op == GED_OP_COUNT || op == GED_OP_TRANSFER || ged_ops[op].result_count != (int)count) {
    ged_builder_accept(&p->b, ged_invalid("there is no op %s with %zu results", name, count));
    return NULL;
  }
  if (op == GED_OP_CONST) return parse_const(p);
  if (op == GED_OP_WEIGHT) return parse_weight(p);
  if (op != GED_OP_INPUT && op != GED_OP_VARIABLE) return parse_call(p, op, count);
  ged_type_t type = op == GED_OP_INPUT ? ged_scan_type(p) : parse_known_type(p);
  return (op == GED_OP_INPUT ? ged_emit_input : ged_emit_variable)(&p->b, p->b.origin, &type);
}

static void parse_definition(ged_parser_t *p) {
  GED_VEC(const char *) names = {0};
  do {
    ged_scan_expect(p, "%");
    GED_PUSH(&p->scratch, &names, ged_intern(p->b.graph, ged_scan_name(p)));
  } while (ged_scan_accept(p, ","));
  ged_scan_expect(p, "=");
  p->b.origin = names.data[0];
  ged_value_t *results = parse_results(p, names.size);
  for (size_t i = 0; results && i < names.size; i++) {
    results[i].name = names.data[i];
    ged_map_put(&p->values, &p->scratch, names.data[i], &results[i]);
  }
}

static void parse_line(ged_parser_t *p) {
  if (ged_scan_accept(p, "\n")) return;
  const ged_node_t *before = p->b.block->last;
  p->annotations = (ged_annotations_t){0};
  if (ged_scan_accept(p, "#")) {
    p->at += strcspn(p->at, "\n");
  } else if (ged_scan_accept(p, "Measure")) {
    parse_measure(p);
  } else if (ged_scan_accept(p, "Require")) {
    parse_require(p);
  } else if (ged_scan_accept(p, "Output")) {
    const char *name = ged_scan_name(p);
    ged_values_t values = parse_edges(p);
    if (values.size == 1)
      ged_emit_output(&p->b, name, values.data[0]);
    else
      ged_scan_fail(p, "one value");
  } else if (ged_scan_accept(p, "Assign")) {
    ged_values_t values = parse_edges(p);
    if (values.size == 2)
      ged_emit_assign(&p->b, values.data[0], values.data[1]);
    else
      ged_scan_fail(p, "a variable and a value");
  } else {
    parse_definition(p);
  }
  parse_labels(p);
  apply_annotations(p, before);
  if (!ged_scan_accept(p, "\n") && *p->at) ged_scan_fail(p, "the end of the line");
}

ged_status_t ged_graph_parse(ged_graph_t *graph, const char *text) {
  ged_parser_t p = {
      .b = ged_builder(graph), .at = text, .sizes = &(ged_size_names_t){.outer = NULL}};
  while (*p.at && !p.b.status) parse_line(&p);
  int line = 1;
  for (const char *at = text; at < p.at; at++) line += *at == '\n';
  ged_arena_clear(&p.scratch);
  return ged_status_wrap(ged_builder_finish(&p.b), "line %d", line);
}
