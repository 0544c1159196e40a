/* Matches nodes with operators and functions before any is lowered, so that one error can list all
 * that is not supported. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/import/onnx/body.h"

typedef struct {
  const char *what, *first_node;
  size_t count;
} missing_t;

typedef struct {
  ged_arena_t *arena;
  int64_t opset;
  ged_map_t functions, missing_by_name;
  GED_VEC(missing_t *) missing;
} resolver_t;

static const char *qualified(resolver_t *r, const char *domain, const char *name,
                             const char *overload) {
  bool standard = onnx_is_standard_domain(domain);
  return ged_arena_printf(r->arena, "%s%s%s%s%s", standard ? "" : domain, standard ? "" : ".", name,
                          *overload ? ":" : "", overload);
}

static void note_missing(resolver_t *r, const char *what, const Onnx__NodeProto *node) {
  missing_t *missing = ged_map_get(&r->missing_by_name, what);
  if (!missing) {
    missing = GED_NEW(r->arena, missing_t, 1);
    *missing = (missing_t){what, onnx_node_name(node, r->arena)};
    ged_map_put(&r->missing_by_name, r->arena, what, missing);
    GED_PUSH(r->arena, &r->missing, missing);
  }
  missing->count++;
}

static ged_status_t resolve_body(resolver_t *r, onnx_body_t *body, int depth);

static ged_status_t resolve_function(resolver_t *r, onnx_body_t *callee, int depth) {
  if (callee->state == ONNX_RESOLVED) return GED_OK;
  if (callee->state == ONNX_RESOLVING) return ged_invalid("the function calls itself");
  GED_TRY(onnx_link_function(callee->function, r->opset, r->arena, callee));
  return resolve_body(r, callee, depth);
}

static ged_status_t resolve_vertex(resolver_t *r, const onnx_body_t *body, onnx_vertex_t *vertex,
                                   int depth) {
  const Onnx__NodeProto *node = vertex->proto;
  for (size_t i = 0; vertex->subgraphs && i < node->n_attribute; i++)
    if (vertex->subgraphs[i]) GED_TRY(resolve_body(r, vertex->subgraphs[i], depth + 1));
  vertex->op = onnx_find_operator(node);
  if (!vertex->op) {
    const char *name = qualified(r, node->domain, node->op_type, node->overload);
    vertex->callee = ged_map_get(&r->functions, name);
    if (vertex->callee) return resolve_function(r, vertex->callee, depth + 1);
    note_missing(r, name, node);
  } else if (!onnx_is_standard_domain(node->domain)) {
    return GED_OK;
  } else if (body->opset == 0) {
    return ged_invalid("the model imports no opset of the standard domain: is the file truncated?");
  } else if (body->opset < vertex->op->since || body->opset > ONNX_NEWEST_OPSET) {
    note_missing(r,
                 ged_arena_printf(r->arena, "%s at opset %" PRId64 ", outside %d to %d",
                                  node->op_type, body->opset, vertex->op->since, ONNX_NEWEST_OPSET),
                 node);
  }
  return GED_OK;
}

static ged_status_t resolve_body(resolver_t *r, onnx_body_t *body, int depth) {
  GED_TRY(onnx_check_nesting(depth));
  body->state = ONNX_RESOLVING;
  for (size_t i = 0; i < body->order.size; i++) {
    onnx_vertex_t *vertex = body->order.data[i];
    GED_TRY(onnx_blame(resolve_vertex(r, body, vertex, depth), vertex->proto, r->arena));
  }
  body->state = ONNX_RESOLVED;
  return GED_OK;
}

static ged_status_t list_missing(const resolver_t *r) {
  char *text = NULL;
  size_t size;
  FILE *out = open_memstream(&text, &size);
  if (!out) return ged_error(GED_RESOURCE_EXHAUSTED, "out of memory");
  for (size_t i = 0; i < r->missing.size; i++) {
    const missing_t *missing = r->missing.data[i];
    fprintf(out, "%s%s (node \"%s\"", i ? "; " : "", missing->what, missing->first_node);
    if (missing->count > 1) fprintf(out, " and %zu more", missing->count - 1);
    fputc(')', out);
  }
  fclose(out);
  ged_status_t status = ged_error(GED_UNIMPLEMENTED, "unsupported operators: %s", text);
  free(text);
  return status;
}

ged_status_t onnx_resolve_operators(const Onnx__ModelProto *model, onnx_body_t *main,
                                    ged_arena_t *arena) {
  resolver_t r = {arena, main->opset};
  for (size_t i = 0; i < model->n_functions; i++) {
    const Onnx__FunctionProto *function = model->functions[i];
    const char *name = qualified(&r, function->domain, function->name, function->overload);
    if (ged_map_get(&r.functions, name))
      return ged_invalid("function \"%s\" is defined twice", name);
    for (size_t j = 0; j < function->n_node; j++) /* A call whose results are unused is dropped. */
      if (onnx_has_effect(function->node[j]))
        return ged_invalid("function \"%s\" holds an Assign or a GetNext, which only a graph may",
                           name);
    onnx_body_t *body = GED_NEW(arena, onnx_body_t, 1);
    body->function = function;
    ged_map_put(&r.functions, arena, name, body);
  }
  GED_TRY(resolve_body(&r, main, 0));
  return r.missing.size ? list_missing(&r) : GED_OK;
}
