#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/text.h"

typedef struct {
  FILE *out;
  const ged_graph_t *graph;
  bool detailed;
  ged_arena_t scratch;
  const char **labels; /* By value id. */
  ged_map_t taken;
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

static void print_value(printer_t *p, const ged_value_t *value) {
  const char *label = p->labels[value->id], *at = label;
  while (isalnum((unsigned char)*at) || *at == '_' || *at == '.' || *at == '/') at++;
  fputc('%', p->out);
  if (*at)
    print_quoted(p->out, label);
  else
    fputs(label, p->out);
}

/* A value goes by its user's name if no other does, and else by a number. */
static void define(printer_t *p, const ged_value_t *value) {
  const char *label = value->name;
  while (!label || !*label || ged_map_get(&p->taken, label))
    label = ged_arena_printf(&p->scratch, "%u", p->numbered++);
  ged_map_put(&p->taken, &p->scratch, label, p);
  p->labels[value->id] = label;
  print_value(p, value);
}

static void print_dims(printer_t *p, const int64_t *dims, int count) {
  fputc('[', p->out);
  for (int i = 0; i < count; i++) {
    if (i) fputc(',', p->out);
    bool symbolic = ged_dim_valid(p->graph->dims, dims[i]);
    ged_dim_print(p->out, symbolic ? p->graph->dims : NULL, dims[i]);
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
  for (int i = 0; i < ged_op_attr_count(node->op); i++) {
    const ged_attr_t *attr = &node->attrs[i];
    fprintf(p->out, " %s=", ged_ops[node->op].attrs[i].name);
    switch (ged_ops[node->op].attrs[i].kind) {
    case GED_ATTR_INT: fprintf(p->out, "%" PRId64, attr->ints[0]); break;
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
  for (uint32_t i = 0; boundary && i < node->output_count; i++)
    print_type(p, &node->outputs[i].type);
  if (node->op == GED_OP_CONST) print_elements(p, node->outputs);
  if (!boundary || ged_op_is(node->op, GED_CONTROL)) print_attrs(p, node);
  if (node->branch) fprintf(p->out, " branch=%d", node->branch);
  if (node->stream_label) {
    fputs(" label=", p->out);
    print_quoted(p->out, node->stream_label);
  }
  if (!boundary && p->detailed) print_details(p, node);
}

static void print_block(printer_t *p, const ged_block_t *block, int indent) {
  GED_EACH_NODE (block, node) {
    fprintf(p->out, "%*s", indent, "");
    print_node(p, node);
    if (node->body) {
      fputs(" {\n", p->out);
      print_block(p, node->body, indent + 2);
      fprintf(p->out, "%*s}", indent, "");
    }
    fputc('\n', p->out);
  }
}

char *ged_graph_text(const ged_graph_t *graph, ged_text_style_t style) {
  char *text = NULL;
  size_t size;
  printer_t p = {open_memstream(&text, &size), graph, style == GED_TEXT_DETAILED};
  if (!p.out) return NULL;
  p.labels = GED_NEW(&p.scratch, const char *, graph->value_ids);
  print_block(&p, &graph->root, 0);
  ged_arena_clear(&p.scratch);
  fclose(p.out);
  return text;
}
