/* Prints a graph in the form that text.h describes. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/ir/text/text.h"

typedef struct {
  FILE *out;
  const ged_graph_t *graph;
  bool detailed;
  ged_arena_t *scratch;
  const char **labels; /* By value id. */
  ged_map_t taken;
  ged_map_t *symbols; /* Each entry that has been printed to its label, and each label to itself. */
  uint32_t numbered;
} printer_t;

static void print_quoted(FILE *out, const char *text) {
  fputc('"', out);
  for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
    if (*at < ' ' || *at == 0x7f || *at == '"' || *at == '\\')
      fprintf(out, "\\%02x", *at);
    else
      fputc(*at, out);
  }
  fputc('"', out);
}

/* It is quoted unless it is made of letters, digits and `plain`. */
static void print_label(FILE *out, const char *label, const char *plain) {
  const char *at = label;
  while (*at && (isalnum((unsigned char)*at) || strchr(plain, *at))) at++;
  if (*at)
    print_quoted(out, label);
  else
    fputs(label, out);
}

static void print_value(printer_t *p, const ged_value_t *value) {
  fputc('%', p->out);
  print_label(p->out, p->labels[value->id], "_./");
}

/* Symbols may share a name, and then all but the first get a number. */
static void print_symbol(void *printer, const ged_dim_entry_t *symbol) {
  printer_t *p = printer;
  const char *label = ged_map_find(p->symbols, &symbol, sizeof symbol);
  if (!label) {
    label = symbol->name;
    while (!isalpha((unsigned char)*label) || ged_map_get(p->symbols, label))
      label =
          ged_arena_printf(p->scratch, "%s_%zu", isalpha((unsigned char)*label) ? label : "size",
                           p->symbols->size / 2);
    ged_map_put(p->symbols, p->scratch, label, p);
    const void *key = ged_arena_copy(p->scratch, &symbol, sizeof symbol);
    *ged_map_slot(p->symbols, p->scratch, key, sizeof symbol) = (void *)label;
  }
  print_label(p->out, label, "_.");
}

static void print_dim(printer_t *p, ged_dim_t dim) {
  if (ged_dim_entry(p->graph->dims, dim))
    ged_dim_print_named(p->out, p->graph->dims, dim, &(ged_dim_namer_t){print_symbol, p});
  else
    fprintf(p->out, "%" PRId64, dim);
}

/* A value goes by its user's name if no other does, and else by a number. */
static void define(printer_t *p, const ged_value_t *value) {
  const char *label = value->name;
  while (!label || !*label || ged_map_get(&p->taken, label))
    label = ged_arena_printf(p->scratch, "%u", p->numbered++);
  ged_map_put(&p->taken, p->scratch, label, p);
  p->labels[value->id] = label;
  print_value(p, value);
}

static void print_dims(printer_t *p, const int64_t *dims, int count) {
  fputc('[', p->out);
  for (int i = 0; i < count; i++) {
    if (i) fputc(',', p->out);
    print_dim(p, dims[i]);
  }
  fputc(']', p->out);
}

static void print_type(printer_t *p, const ged_type_t *type) {
  fprintf(p->out, " %s", ged_dtype_name(type->dtype));
  print_dims(p, type->dims, type->rank);
}

static void print_elements(printer_t *p, const ged_value_t *value) {
  enum { SHOWN = 16 };
  ged_dtype_t dtype = value->type.dtype;
  int64_t count = ged_type_elements(&value->type), shown = p->detailed ? SHOWN : count;
  fputs(" [", p->out);
  for (int64_t i = 0; i < count && i < shown; i++) {
    if (i) fputc(',', p->out);
    if (ged_dtype_in(dtype, GED_FLOATS))
      fprintf(p->out, "%.*g", dtype == GED_F64 ? 17 : 9, ged_get_real(dtype, value->data, i));
    else
      fprintf(p->out, "%" PRId64, ged_get_int(dtype, value->data, i));
  }
  fputs(count > shown ? ",...]" : "]", p->out);
}

static void print_attrs(printer_t *p, const ged_node_t *node) {
  for (int i = 0; i < ged_written_attr_count(node->op, node->attrs); i++) {
    const ged_attr_t *attr = &node->attrs[i];
    fprintf(p->out, " %s=", ged_ops[node->op].attrs[i].name);
    switch (ged_ops[node->op].attrs[i].kind) {
    case GED_ATTR_INT: print_dim(p, attr->ints[0]); break;
    case GED_ATTR_GROUP:
    case GED_ATTR_INTS: print_dims(p, attr->ints, attr->count); break;
    case GED_ATTR_REAL: fprintf(p->out, "%.17g", attr->real); break;
    }
  }
}

static void print_details(printer_t *p, const ged_node_t *node) {
  fputs(" :", p->out);
  for (uint32_t i = 0; i < node->output_count; i++) {
    const ged_value_t *value = &node->outputs[i];
    print_type(p, &value->type);
    if (!value->place || ged_is_row_major(p->graph->dims, &value->type, &value->place->layout))
      continue;
    fputs(" strides", p->out);
    print_dims(p, value->place->layout.strides, value->type.rank);
  }
  fputs(node->at_load ? " at load from" : " from", p->out);
  for (const ged_origin_t *origin = &node->origin; origin; origin = origin->next) {
    fputc(' ', p->out);
    print_quoted(p->out, origin->name);
  }
}

static void print_result_types(printer_t *p, const ged_node_t *node) {
  for (uint32_t i = 0; i < node->output_count; i++) print_type(p, &node->outputs[i].type);
}

/* Whether its only attribute is an index, which follows from the order. */
static bool is_numbered(ged_opcode_t op) {
  return op == GED_OP_INPUT || op == GED_OP_WEIGHT || op == GED_OP_OUTPUT || op == GED_OP_COUNTER;
}

static void print_node(printer_t *p, const ged_node_t *node) {
  for (uint32_t i = 0; i < node->output_count; i++) {
    define(p, &node->outputs[i]);
    fputs(i + 1 < node->output_count ? ", " : " = ", p->out);
  }
  fputs(ged_ops[node->op].name, p->out);
  if ((node->op == GED_OP_OUTPUT && node->block == &p->graph->root) ||
      node->op == GED_OP_GET_NEXT) {
    fputc(' ', p->out);
    print_quoted(p->out, node->origin.name);
  }
  for (uint32_t i = 0; i < node->input_count + node->control_count; i++) {
    fputs(i < node->input_count ? " " : " after ", p->out);
    print_value(p, ged_input(node, i));
  }
  bool boundary = ged_op_is(node->op, GED_BOUNDARY);
  if (boundary && !node->subgraphs) print_result_types(p, node);
  if (node->op == GED_OP_CONST) print_elements(p, node->outputs);
  if (!is_numbered(node->op)) print_attrs(p, node);
  if (node->op == GED_OP_MEASURE && ged_dim_least(p->graph->dims, node->attrs[0].ints[0]) < 0)
    fputs(" signed", p->out);
  if (node->branch) fprintf(p->out, " branch=%d", node->branch);
  if (node->stream_label) {
    fputs(" label=", p->out);
    print_quoted(p->out, node->stream_label);
  }
  if (node->recomputed && node->op != GED_OP_CONST) fputs(" recomputed", p->out);
  if (node->batch_label) fprintf(p->out, " batch=%d", node->batch_label - 1);
  if (!boundary && p->detailed) print_details(p, node);
}

static void print_graph(const printer_t *outer, const ged_graph_t *graph, int indent);

static void print_block(printer_t *p, const ged_block_t *block, int indent) {
  GED_EACH_NODE (block, node) {
    fprintf(p->out, "%*s", indent, "");
    print_node(p, node);
    if (node->body) {
      fputs(" {\n", p->out);
      print_block(p, node->body, indent + 2);
      fprintf(p->out, "%*s}", indent, "");
    }
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++) {
      fputs(" {\n", p->out);
      print_graph(p, node->subgraphs[i], indent + 2);
      fprintf(p->out, "%*s}", indent, "");
    }
    if (node->subgraphs) print_result_types(p, node);
    fputc('\n', p->out);
  }
}

static void print_graph(const printer_t *outer, const ged_graph_t *graph, int indent) {
  printer_t p = {outer->out, graph, outer->detailed, outer->scratch, .symbols = outer->symbols};
  p.labels = GED_NEW(p.scratch, const char *, graph->value_ids);
  print_block(&p, &graph->root, indent);
}

char *ged_graph_text(const ged_graph_t *graph, ged_text_style_t style) {
  char *text = NULL;
  size_t size;
  ged_arena_t scratch = {0};
  printer_t p = {open_memstream(&text, &size), graph, style == GED_TEXT_DETAILED, &scratch,
                 .symbols = &(ged_map_t){0}};
  if (!p.out) return NULL;
  print_graph(&p, graph, 0);
  ged_arena_clear(&scratch);
  fclose(p.out);
  return text;
}
