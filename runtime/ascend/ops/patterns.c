#include "runtime/ascend/ops/patterns.h"

#include "core/ir/kernel_values.h"

enum { NO_VALUE = -1, NAMES = 128 };

static const ged_type_t *type_of(const npu_mapper_t *m, uint32_t value) {
  return npu_value_type(m->kernel, value);
}

/* The operation that gives a value, if it is that op and has not been mapped. */
static const ged_operation_t *pending(const npu_mapper_t *m, uint32_t value, ged_opcode_t op) {
  const ged_operation_t *operation = m->values[value] ? NULL : npu_producer(m->kernel, value);
  return operation && operation->op == op ? operation : NULL;
}

/* A product of two matrices plus anything, as Addmm. */
static npu_value_t add_to_product(npu_mapper_t *m, const ged_operation_t *sum, size_t side) {
  const ged_operation_t *product = pending(m, sum->inputs[side], GED_OP_MATMUL);
  if (!product || product->type.rank != 2 || ged_count_readers(m->kernel, sum->inputs[side]) != 1 ||
      ged_type_elements(type_of(m, *product->inputs)) == 0)
    return NULL;
  npu_value_t term = npu_value_of(m, sum->inputs[1 - side]), y = npu_new(m->script, sum->type);
  m->script->op = GED_OP_MATMUL;
  NPU_CALL(m->script, Addmm, IN(term), IN(npu_value_of(m, product->inputs[0])),
           IN(npu_value_of(m, product->inputs[1])), WHOLE_SCALAR(1), WHOLE_SCALAR(1), OUT(y),
           EXACT_CUBE);
  return y;
}

/* aclnn's Add and Mul have kernels for an f32 and a 16-bit float, so that needs no cast. */
static npu_value_t mix_types(npu_mapper_t *m, const ged_operation_t *operation, size_t side) {
  const ged_operation_t *cast = pending(m, operation->inputs[side], GED_OP_CAST);
  if (!cast || operation->type.dtype != GED_F32 || operation->inputs[0] == operation->inputs[1])
    return NULL;
  ged_dtype_t narrow = type_of(m, *cast->inputs)->dtype;
  if (narrow != GED_F16 && narrow != GED_BF16) return NULL;
  npu_value_t wide = npu_value_of(m, operation->inputs[1 - side]);
  npu_value_t other = npu_value_of(m, *cast->inputs);
  m->script->op = operation->op;
  return npu_apply(m->script, operation->op, wide, other);
}

bool npu_map_pattern(npu_mapper_t *m, uint32_t value) {
  const ged_operation_t *operation = npu_producer(m->kernel, value);
  if (operation->op != GED_OP_ADD && operation->op != GED_OP_MUL) return false;
  for (size_t side = 0; side < 2 && !m->values[value]; side++) {
    if (operation->op == GED_OP_ADD) m->values[value] = add_to_product(m, operation, side);
    if (!m->values[value]) m->values[value] = mix_types(m, operation, side);
  }
  return m->values[value];
}

/* Matches a value against a formula in prefix notation, in which # is the square root and a letter
 * names a value. Gives the rest of the text, or NULL. */
static const char *match(const npu_mapper_t *m, uint32_t value, const char *formula,
                         int64_t *named) {
  static const ged_opcode_t ops[NAMES] = {['+'] = GED_OP_ADD,
                                          ['-'] = GED_OP_SUB,
                                          ['*'] = GED_OP_MUL,
                                          ['/'] = GED_OP_DIV,
                                          ['#'] = GED_OP_SQRT};
  size_t symbol = (size_t)*formula++;
  if (!ops[symbol]) {
    if (named[symbol] == NO_VALUE) named[symbol] = value;
    return named[symbol] == value ? formula : NULL;
  }
  const ged_operation_t *operation = pending(m, value, ops[symbol]);
  for (size_t i = 0; operation && formula && i < operation->input_count; i++)
    formula = match(m, operation->inputs[i], formula, named);
  return operation ? formula : NULL;
}

/* Whether a value is the new weight in the formula of core/target/ascend_forms.c. M and V are the
 * new moments, and r, d, a, b and e the rate, the decay, the two betas and epsilon. */
static bool is_update(const npu_mapper_t *m, uint32_t value, int64_t *named) {
  for (size_t i = 0; i < NAMES; i++) named[i] = NO_VALUE;
  bool matches = type_of(m, value)->dtype == GED_F32 && match(m, value, "-p*+/M+#Ve*pdr", named) &&
                 match(m, (uint32_t)named['M'], "+g*-mga", named) &&
                 match(m, (uint32_t)named['V'], "+*gg*-v*ggb", named);
  for (const char *name = "pgmv"; matches && *name; name++)
    matches = ged_same_shape(type_of(m, (uint32_t)named[(size_t)*name]), type_of(m, value));
  for (const char *name = "rdabe"; matches && *name; name++)
    matches = ged_type_elements(type_of(m, (uint32_t)named[(size_t)*name])) == 1;
  return matches;
}

/* A value in a temporary that nothing else reads. A copy is skipped at launch where the plan
 * updates in place. */
static npu_value_t writable(npu_mapper_t *m, uint32_t value) {
  const ged_operation_t *cast = pending(m, value, GED_OP_CAST);
  bool widens = cast && type_of(m, *cast->inputs)->dtype != GED_F32;
  npu_value_t source = npu_value_of(m, widens ? *cast->inputs : value);
  m->script->op = GED_OP_ADAM;
  return widens ? npu_cast(m->script, source, GED_F32) : npu_duplicate(m->script, source);
}

/* ApplyAdamW works in place. Powers of 0 turn off its own correction of the bias. */
void npu_map_update(npu_mapper_t *m) {
  npu_script_t *s = m->script;
  for (size_t i = 0; i < m->kernel->operation_count; i++) {
    uint32_t weight = (uint32_t)(m->kernel->input_count + i);
    int64_t named[NAMES];
    if (!pending(m, weight, GED_OP_SUB) || !is_update(m, weight, named)) continue;
    npu_value_t of[NAMES], zero = npu_constant(s, GED_F32, 0);
    for (const char *name = "grdabe"; *name; name++)
      of[(size_t)*name] = npu_value_of(m, (uint32_t)named[(size_t)*name]);
    for (const char *name = "pmv"; *name; name++)
      of[(size_t)*name] = writable(m, (uint32_t)named[(size_t)*name]);
    NPU_CALL(s, ApplyAdamW, OUT(of['p']), OUT(of['m']), OUT(of['v']), IN(zero), IN(zero),
             IN(of['r']), IN(of['d']), IN(of['a']), IN(of['b']), IN(of['e']), IN(of['g']), IN(NULL),
             NUMBER(false), NUMBER(false));
    m->values[weight] = of['p'];
    m->values[named['M']] = of['m'];
    m->values[named['V']] = of['v'];
  }
}
