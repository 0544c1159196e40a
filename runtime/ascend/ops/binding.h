/* Binds one call of aclnn, Ascend's operator library, to device addresses, and launches it. The
 * call comes from a *script*, the list of calls that compute one kernel (script.h).
 *
 * aclnn takes descriptors of its tensors, and its phase 1 turns those into an aclOpExecutor, which
 * phase 2 queues on a stream. Phase 1 is slow, so a binding keeps both from one launch to the next
 * where the library allows, and only changes their addresses. A binding belongs to the thread that
 * made it, since one thread must run both phases. */
#pragma once
#include "runtime/ascend/cann.h"
#include "runtime/ascend/ops/script.h"

/* Where a tensor's first element is, and how many bytes from there on are its storage. */
typedef struct {
  char *address;
  size_t room;
} npu_place_t;

typedef struct {
  void *descriptor; /* Of a tensor, a scalar, a list or a mask. */
  npu_place_t place;
} npu_slot_t;

/* A binding. Set the first three members, and zero the rest. */
typedef struct {
  const ged_cann_t *cann;
  const npu_call_t *call;
  npu_slot_t *slots;          /* One for each argument. */
  aclOpExecutor *op_executor; /* From phase 1 to the launch, and beyond if it is repeatable. */
  uint64_t workspace_bytes;
  bool described, repeatable; /* The descriptors exist; op_executor can be launched again. */
} npu_binding_t;

/* Makes the call ready to launch on tensors in those places, one for each argument. It keeps
 * what it can of the last launch, and otherwise runs phase 1. */
GED_MUST_USE ged_status_t npu_bind(npu_binding_t *binding, const npu_place_t *places);

/* Runs phase 2, which queues the bound call on a stream. */
GED_MUST_USE ged_status_t npu_launch(npu_binding_t *binding, void *workspace, aclrtStream stream);

/* Frees the aclOpExecutor and the descriptors. The call may then be bound again. */
void npu_unbind(npu_binding_t *binding);

/* Runs phase 1 of a call whose descriptors have been made. Returns the library's error code. In
 * forms.c. */
int npu_plan(npu_binding_t *binding);
