/* aclnn's descriptors, and the two phases that all operators share. */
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

typedef struct {
  object_t object;
  call_t call;
  const family_t *family;
  uses_t descriptors;
  uint64_t fingerprint, workspace;
  pthread_t thread;
  bool repeatable, deterministic;
} executor_t;

typedef struct {
  enum {
    ROLE_END,
    ROLE_IN,
    ROLE_MAYBE_IN,
    ROLE_OUT,
    ROLE_MAYBE_OUT,
    ROLE_LIST,
    ROLE_SCALAR,
    ROLE_INTS,
    ROLE_MASK,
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

/* These two take the lock. */
int cann_plan(const char *name, opcode_t op, const family_t *family, const argument_t *arguments,
              uint64_t *size, void **out);
int cann_launch(const char *name, opcode_t op, void *workspace, uint64_t size, void *handle,
                void *on);

void cann_executor_destroy(executor_t *executor);

/* Refuses an output that shares bytes with another tensor. Unplaced tensors pass. */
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
