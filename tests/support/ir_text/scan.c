#include "tests/support/ir_text/scan.h"

#include <ctype.h>
#include <stdlib.h>

#include "core/base/wire.h"

enum { MAX_DEPTH = 100 };

void ged_scan_fail(ged_parser_t *p, const char *what) {
  int length = (int)strcspn(p->at, "\n");
  ged_builder_accept(&p->b, ged_invalid("expected %s at \"%.*s\"", what, length, p->at));
}

bool ged_scan_accept(ged_parser_t *p, const char *token) {
  p->at += strspn(p->at, " \t\r");
  if (p->b.status || strncmp(p->at, token, strlen(token)) != 0) return false;
  p->at += strlen(token);
  return true;
}

void ged_scan_expect(ged_parser_t *p, const char *token) {
  if (!ged_scan_accept(p, token)) ged_scan_fail(p, token);
}

/* Without quotes, it is made of letters, digits and `plain`. */
static const char *parse_word(ged_parser_t *p, const char *plain) {
  bool quoted = ged_scan_accept(p, "\"");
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
  if (!ged_is_text(name, (size_t)(to - name))) ged_scan_fail(p, "a name in UTF-8");
  p->at += length;
  if (quoted) ged_scan_expect(p, "\"");
  if (!quoted && length == 0) ged_scan_fail(p, "a name");
  return name;
}

const char *ged_scan_name(ged_parser_t *p) { return parse_word(p, "_./"); }

bool ged_scan_descend(ged_parser_t *p) {
  if (++p->depth > MAX_DEPTH) ged_scan_fail(p, "less nesting");
  return !p->b.status;
}

static void name_size(ged_parser_t *p, const char *name, ged_dim_t dim) {
  ged_map_put(&p->sizes->by_name, &p->scratch, name, ged_arena_copy(&p->scratch, &dim, sizeof dim));
}

static ged_dim_t size_named(ged_parser_t *p, const char *name, bool may_be_new) {
  for (const ged_size_names_t *sizes = p->sizes; sizes; sizes = sizes->outer) {
    const ged_dim_t *dim = ged_map_get(&sizes->by_name, name);
    if (!dim) continue;
    if (p->in_fed_type && *dim != ged_dim_symbol(p->b.graph->dims, name))
      ged_builder_accept(&p->b, ged_invalid("what is fed cannot have the computed size %s", name));
    return *dim;
  }
  if (!may_be_new) {
    ged_builder_accept(&p->b, ged_invalid("the size %s is not defined", name));
    return 0;
  }
  ged_dim_table_t *table = p->b.graph->dims;
  ged_dim_t dim = p->sizes->outer ? ged_dim_fresh(table, name, 0) : ged_dim_symbol(table, name);
  name_size(p, name, dim);
  return dim;
}

static ged_dim_t broadcast(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  return ged_dim_intern(table, GED_DIM_BROADCAST, a, b);
}

/* What follows the parenthesis of `head`, which is empty for a sign. */
static ged_dim_t parse_expression(ged_parser_t *p, const char *head) {
  static const struct {
    const char *head, *sign;
    ged_dim_t (*make)(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b);
  } forms[] = {{"", "+", ged_dim_add},       {"", "-", ged_dim_sub},    {"", "*", ged_dim_mul},
               {"", "/", ged_dim_div},       {"min", ",", ged_dim_min}, {"max", ",", ged_dim_max},
               {"broadcast", ",", broadcast}};
  ged_dim_table_t *table = p->b.graph->dims;
  ged_dim_t left = ged_scan_descend(p) ? ged_scan_dim(p) : 0;
  for (size_t i = 0; i < GED_COUNT(forms); i++) {
    if (strcmp(head, forms[i].head) != 0 || !ged_scan_accept(p, forms[i].sign)) continue;
    ged_dim_t right = ged_scan_dim(p);
    ged_scan_expect(p, ")");
    p->depth--;
    if (!ged_dim_valid(table, left) && !ged_dim_known(left)) break;
    if (!ged_dim_valid(table, right) && !ged_dim_known(right)) break;
    return forms[i].make(table, left, right);
  }
  ged_scan_fail(p, "an expression of sizes");
  return 0;
}

bool ged_scan_at_word(ged_parser_t *p) {
  return ged_scan_accept(p, "") && (isalpha((unsigned char)*p->at) || *p->at == '"');
}

static int64_t scan_dim(ged_parser_t *p, bool may_be_new) {
  if (ged_scan_accept(p, "(")) return parse_expression(p, "");
  if (ged_scan_at_word(p)) {
    const char *name = parse_word(p, "_.");
    return ged_scan_accept(p, "(") ? parse_expression(p, name) : size_named(p, name, may_be_new);
  }
  char *end;
  int64_t value = strtoll(p->at, &end, 10);
  if (end == p->at) ged_scan_fail(p, "an integer");
  p->at = end;
  return value;
}

int64_t ged_scan_dim(ged_parser_t *p) { return scan_dim(p, false); }

double ged_scan_real(ged_parser_t *p) {
  char *end;
  double value = strtod(p->at, &end);
  if (end == p->at) ged_scan_fail(p, "a number");
  p->at = end;
  return value;
}

static ged_attr_t scan_dims(ged_parser_t *p, bool may_be_new) {
  GED_VEC(int64_t) dims = {0};
  ged_scan_expect(p, "[");
  while (!p->b.status && !ged_scan_accept(p, "]")) {
    if (dims.size) ged_scan_expect(p, ",");
    GED_PUSH(&p->scratch, &dims, scan_dim(p, may_be_new));
  }
  return GED_INTS(dims.data, dims.size);
}

ged_attr_t ged_scan_dims(ged_parser_t *p) { return scan_dims(p, false); }

ged_type_t ged_scan_type(ged_parser_t *p) {
  const char *name = ged_scan_name(p);
  ged_type_t type = {.dtype = GED_DTYPE_END};
  for (ged_dtype_t dtype = 0; dtype < GED_DTYPE_END; dtype++)
    if (ged_dtype_valid(dtype) && strcmp(ged_dtype_name(dtype), name) == 0) type.dtype = dtype;
  p->in_fed_type = !p->sizes->outer;
  ged_attr_t dims = scan_dims(p, true);
  p->in_fed_type = false;
  bool valid = type.dtype != GED_DTYPE_END && dims.count <= GED_MAX_RANK;
  for (; valid && type.rank < dims.count; type.rank++) {
    type.dims[type.rank] = dims.ints[type.rank];
    valid = ged_dim_valid(p->b.graph->dims, dims.ints[type.rank]);
  }
  if (!valid) ged_scan_fail(p, "a type before this");
  return valid ? type : (ged_type_t){.dtype = GED_F32};
}

void ged_scan_new_sizes(ged_parser_t *p, const ged_dim_t *dims, int64_t count) {
  ged_scan_expect(p, "[");
  for (int64_t i = 0; i < count && !p->b.status; i++) {
    if (i) ged_scan_expect(p, ",");
    const char *start = p->at, *name = ged_scan_at_word(p) ? parse_word(p, "_.") : NULL;
    if (name && !ged_scan_accept(p, "(")) {
      name_size(p, name, dims[i]);
      continue;
    }
    p->at = start;
    if (ged_scan_dim(p) != dims[i]) ged_scan_fail(p, "another extent before this");
  }
  ged_scan_expect(p, "]");
}
