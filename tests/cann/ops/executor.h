/* The calling convention that all aclnn operators share, in the test double of CANN
 * (tests/cann/README.md).
 *
 * A caller describes its tensors, scalars and arrays by descriptor objects, and then makes two
 * calls. Phase 1, aclnnXxxGetWorkspaceSize, checks the arguments and gives an executor and the size
 * of the workspace. Phase 2, aclnnXxx, queues that executor's work on a stream. DEFINE_OPERATOR
 * generates both functions from a row of operators.h, so only an operator's own checks and
 * arithmetic (family.h) are written by hand. */
#pragma once
#include "tests/cann/ops/family.h"

typedef struct {
  object_t object;
  view_t view;
} tensor_t;

typedef struct {
  object_t object;
  number_t value;
} scalar_t;

/* Of integers or of bools. */
typedef struct {
  object_t object;
  ints_t values;
} array_t;

typedef struct {
  object_t object;
  size_t count;
  const void *tensors[];
} list_t;

/* What phase 1 keeps for phase 2. */
typedef struct {
  object_t object;
  call_t call;
  const family_t *family;
  uses_t descriptors;
  uint64_t fingerprint; /* A hash of the call, which seeds the double's arbitrary choices. */
  uint64_t workspace;   /* In bytes. */
  pthread_t thread;
  bool repeatable, deterministic;
} executor_t;

/* One parameter of phase 1, with its role from operators.h. */
typedef struct {
  enum {
    ROLE_END,
    ROLE_IN,
    ROLE_MAYBE_IN,
    ROLE_OUT,
    ROLE_MAYBE_OUT,
    ROLE_LIST,
    ROLE_OUT_LIST,
    ROLE_SCALAR,
    ROLE_INTS,
    ROLE_MASK,
    ROLE_MAYBE_INTS,
    ROLE_ABSENT, /* An optional argument that the double lacks. */
    ROLE_TEXT,
    ROLE_CUBE,
    ROLE_FLAG,
    ROLE_INT,
    ROLE_INT64,
    ROLE_UINT64,
    ROLE_REAL
  } role;
  const char *name;
  const void *value; /* Points at the parameter. */
} argument_t;

/* Phase 1 and phase 2. Unlike the double's other internal functions, they take its lock. */
int cann_plan(const char *name, opcode_t op, const family_t *family, const argument_t *arguments,
              uint64_t *size, void **out);
int cann_launch(const char *name, opcode_t op, void *workspace, uint64_t size, void *handle,
                void *on);

void cann_executor_destroy(executor_t *executor);

/* Refuses an output that shares bytes with another tensor. Tensors with no address yet pass. */
int cann_check_aliases(const call_t *call);

#define AS_ARGUMENT(role, name) {ROLE_##role, #name, &(name)},
#define DEFINE_OPERATOR(name, family, signature)                                                   \
  int aclnn##name##GetWorkspaceSize(signature(AS_PARAMETER) uint64_t *size, void **executor) {     \
    const argument_t arguments[] = {signature(AS_ARGUMENT){ROLE_END}};                             \
    return cann_plan(__func__, OP_##name, &cann_##family, arguments, size, executor);              \
  }                                                                                                \
  int aclnn##name(void *workspace, uint64_t size, void *executor, void *stream) {                  \
    return cann_launch(__func__, OP_##name, workspace, size, executor, stream);                    \
  }
