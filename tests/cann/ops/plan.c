/* Phase 1: reads and checks an operator's arguments. */
#include <stdio.h>
#include <string.h>

#include "tests/cann/ops/executor.h"

typedef struct {
  executor_t *executor;
  int ints, integers, reals;
} reader_t;

static void note(executor_t *executor, uint64_t fact) {
  executor->fingerprint = cann_mix(executor->fingerprint ^ fact);
}

static int read_tensor(executor_t *executor, const void *handle, bool is_output) {
  call_t *call = &executor->call;
  if (!is_output) call->in = cann_grow(call->in, call->in_count, sizeof *call->in);
  view_t *view = is_output ? &call->out[call->out_count++] : &call->in[call->in_count++];
  *view = (view_t){0};
  if (!handle) return 0;
  GET(tensor_t, tensor, handle, TENSOR);
  cann_use(&executor->descriptors, &tensor->object);
  *view = tensor->view;
  note(executor, cann_elements(view));
  return 0;
}

/* The mask follows the outputs' order, and one that it leaves out is not touched. */
static void apply_mask(call_t *call, const int64_t *mask) {
  for (int i = 0; i < 3; i++)
    if (!mask[i]) call->out[i] = (view_t){0};
}

static int read_descriptor(reader_t *r, const argument_t *argument, const void *handle) {
  static const kind_t kinds[] = {
      [ROLE_LIST] = TENSOR_LIST, TENSOR_LIST, SCALAR, INT_ARRAY, BOOL_ARRAY, INT_ARRAY};
  call_t *call = &r->executor->call;
  GET(object_t, object, handle, kinds[argument->role]);
  cann_use(&r->executor->descriptors, object);
  if (object->kind == TENSOR_LIST) {
    const list_t *list = (list_t *)object;
    bool is_output = argument->role == ROLE_OUT_LIST;
    REQUIRE(!is_output || list->count == 1, RULE_OPERATOR, E_BAD_ARGUMENT,
            "the double gives lists of one tensor");
    for (size_t i = 0; i < list->count; i++)
      TRY(read_tensor(r->executor, list->tensors[i], is_output));
  } else if (object->kind == SCALAR) {
    call->scalars[call->scalar_count++] = ((scalar_t *)object)->value;
  } else if (object->kind == INT_ARRAY) {
    call->ints[r->ints++] = ((array_t *)object)->values;
  } else {
    const ints_t *mask = &((array_t *)object)->values;
    REQUIRE(mask->count == 3, RULE_OPERATOR, E_BAD_ARGUMENT, "a mask has three entries");
    for (int i = 0; i < 3; i++) call->n[r->integers++] = mask->at[i];
  }
  return 0;
}

static int number_of(const char *text) {
  static const char *const texts[TEXT_COUNT] = {"none", "tanh", "BNSD", "BSND", "BSH", "SBH"};
  int number = TEXT_COUNT - 1;
  while (number >= 0 && strcmp(text, texts[number]) != 0) number--;
  return number;
}

static int read_pointer(reader_t *r, const argument_t *argument) {
  const void *pointer = *(const void *const *)argument->value;
  if (!pointer && (argument->role == ROLE_MAYBE_INTS || argument->role == ROLE_ABSENT)) return 0;
  REQUIRE(argument->role != ROLE_ABSENT, RULE_OPERATOR, E_BAD_ARGUMENT, "the double takes no %s",
          argument->name);
  REQUIRE(pointer || argument->role == ROLE_MAYBE_IN || argument->role == ROLE_MAYBE_OUT,
          RULE_OPERATOR, E_NULL_ARGUMENT, "%s is NULL", argument->name);
  if (argument->role <= ROLE_MAYBE_OUT)
    return read_tensor(r->executor, pointer, argument->role >= ROLE_OUT);
  if (argument->role != ROLE_TEXT) return read_descriptor(r, argument, pointer);
  r->executor->call.n[r->integers++] = number_of(pointer);
  return 0;
}

static int read_arguments(executor_t *executor, const argument_t *arguments) {
  call_t *call = &executor->call;
  reader_t r = {executor};
  const int64_t *mask = NULL;
  for (const argument_t *a = arguments; a->role != ROLE_END; a++) {
    if (a->role == ROLE_MASK) mask = &call->n[r.integers];
    switch (a->role) {
    case ROLE_CUBE: call->cube = *(const uint8_t *)a->value; break;
    case ROLE_FLAG: call->n[r.integers++] = *(const bool *)a->value; break;
    case ROLE_INT: call->n[r.integers++] = *(const int *)a->value; break;
    case ROLE_INT64:
    case ROLE_UINT64: call->n[r.integers++] = *(const int64_t *)a->value; break;
    case ROLE_REAL: call->reals[r.reals++] = *(const double *)a->value; break;
    default: TRY(read_pointer(&r, a));
    }
  }
  if (mask) apply_mask(call, mask);
  return 0;
}

static void print_views(FILE *out, const view_t *views, int count) {
  for (const view_t *view = views; view < views + count; view++) {
    if (!view->handle) continue;
    fprintf(out, " t%d/f%d[", view->type, view->format);
    for (int i = 0; i < view->rank; i++) fprintf(out, i ? ",%ld" : "%ld", (long)view->dims[i]);
    fputc(']', out);
  }
}

static int check(const executor_t *executor) {
  const call_t *call = &executor->call;
  const char *complaint = call->cube > 3 ? "cube is 0 to 3" : executor->family->check(call);
  if (!complaint) return cann_check_aliases(call);
  char tensors[256] = {0};
  FILE *out = fmemopen(tensors, sizeof tensors - 1, "w");
  print_views(out, call->in, call->in_count);
  fputs(" ->", out);
  print_views(out, call->out, call->out_count);
  fclose(out);
  return cann_break(RULE_OPERATOR, E_BAD_ARGUMENT, "%s:%s", complaint, tensors);
}

int cann_plan(const char *name, opcode_t op, const family_t *family, const argument_t *arguments,
              uint64_t *size, void **out) {
  ENTER_OR(name, NEEDS_CONTEXT, refusal);
  if (!getenv("ASCEND_OPP_PATH")) return cann_fail(E_NO_OPP_PATH, "ASCEND_OPP_PATH is not set");
  REQUIRE(size && out, RULE_OPERATOR, E_NULL_ARGUMENT, "a result's address is NULL");
  executor_t *executor = cann_create(EXECUTOR, sizeof *executor);
  executor->call.op = op;
  executor->family = family;
  executor->thread = pthread_self();
  executor->deterministic =
      cann.settings.release >= 9 ? cann.deterministic : cann_context()->deterministic;
  note(executor, cann_mix(cann.settings.seed) + op);
  note(executor, executor->deterministic);
  int error = read_arguments(executor, arguments);
  if (!error) error = check(executor);
  if (error) {
    cann_executor_destroy(executor);
    return error;
  }
  /* The same arguments give the same size, as they do on a device. */
  *size = executor->workspace = 1 + executor->fingerprint % (64U << executor->fingerprint % 11);
  *out = executor->object.handle;
  return 0;
}

void cann_executor_destroy(executor_t *executor) {
  cann_drop_uses(&executor->descriptors);
  free(executor->call.in);
  cann_destroy(&executor->object);
}
