#include "runtime/ascend/ops/binding.h"

#include <stdio.h>

/* A descriptor's data is aligned to this, and the rest of an address is its offset. */
enum { DATA_ALIGNMENT = 32 };

static size_t excess(const char *address) { return (uintptr_t)address % DATA_ALIGNMENT; }

/* A scalar is described as a vector of one, which every operator takes. */
static aclTensor *describe_tensor(const ged_cann_t *cann, const npu_argument_t *argument,
                                  npu_place_t place) {
  char *address = place.address;
  npu_view_t view = *argument->view;
  if (view.type.rank == 0) view = (npu_view_t){{view.type.dtype, 1, {1}}, {1}};
  int64_t offset = (int64_t)(excess(address) / ged_dtype_size(view.type.dtype));
  int64_t storage = offset + (int64_t)(place.room / ged_dtype_size(view.type.dtype));
  return cann->aclCreateTensor(
      view.type.dims, (uint64_t)view.type.rank, npu_dtype(view.type.dtype), view.strides, offset,
      argument->image ? ACL_FORMAT_NCHW : ACL_FORMAT_ND, &storage, 1, address - excess(address));
}

static ged_status_t describe(const ged_cann_t *cann, const npu_argument_t *argument,
                             npu_slot_t *slot) {
  npu_argument_t own = *argument;
  const char *creator = "aclCreateTensor";
  const aclTensor *orphan = NULL; /* A list that was made destroys its tensor. */
  if (own.view) {
    slot->descriptor = describe_tensor(cann, argument, slot->place);
    if (slot->descriptor && own.listed) {
      const aclTensor *tensor = slot->descriptor;
      creator = "aclCreateTensorList";
      slot->descriptor = cann->aclCreateTensorList(&tensor, 1);
      if (!slot->descriptor) orphan = tensor;
    }
  } else if (own.kind == NPU_SCALAR) {
    creator = "aclCreateScalar";
    slot->descriptor = own.is_real ? cann->aclCreateScalar(&own.real, ACL_DOUBLE)
                                   : cann->aclCreateScalar(&own.integer, ACL_INT64);
  } else if (own.kind == NPU_LIST) {
    creator = "aclCreateIntArray";
    slot->descriptor = cann->aclCreateIntArray(own.list, (uint64_t)own.integer);
  } else if (own.kind == NPU_MASK) {
    creator = "aclCreateBoolArray";
    bool mask[] = {own.integer & 1, own.integer & 2, own.integer & 4};
    slot->descriptor = cann->aclCreateBoolArray(mask, GED_COUNT(mask));
  } else {
    return GED_OK;
  }
  if (slot->descriptor) return GED_OK;
  const char *message = cann->aclGetRecentErrMsg();
  ged_status_t status =
      ged_error(GED_INTERNAL, "%s failed: %s", creator, message ? message : "no reason given");
  if (orphan) cann->aclDestroyTensor(orphan);
  return status;
}

void npu_unbind(npu_binding_t *binding) {
  const ged_cann_t *cann = binding->cann;
  if (binding->op_executor) cann->aclDestroyAclOpExecutor(binding->op_executor);
  for (size_t i = 0; i < binding->call->count; i++) {
    void *descriptor = binding->slots[i].descriptor;
    binding->slots[i] = (npu_slot_t){0};
    if (!descriptor) continue;
    switch (binding->call->arguments[i].kind) {
    case NPU_SCALAR: cann->aclDestroyScalar(descriptor); break;
    case NPU_LIST: cann->aclDestroyIntArray(descriptor); break;
    case NPU_MASK: cann->aclDestroyBoolArray(descriptor); break;
    default:
      if (binding->call->arguments[i].listed)
        cann->aclDestroyTensorList(descriptor);
      else
        cann->aclDestroyTensor(descriptor);
    }
  }
  *binding = (npu_binding_t){cann, binding->call, binding->slots};
}

/* CANN does not say how it numbers the tensors of an operator that works in place, whose first is
 * its output, or those that follow one which is left out. Those in lists take other calls. */
static bool has_plain_numbering(const npu_call_t *call) {
  for (const npu_argument_t *it = call->arguments; it < call->arguments + call->count; it++)
    if (it->kind == NPU_MASK || it->listed || (it->kind == NPU_INPUT && !it->view)) return false;
  return call->arguments->kind == NPU_INPUT;
}

/* Offsets and storage are fixed in phase 1. */
static bool can_move(const npu_binding_t *binding, const npu_place_t *places) {
  bool movable = binding->repeatable && has_plain_numbering(binding->call);
  for (size_t i = 0; i < binding->call->count; i++) {
    npu_place_t from = binding->slots[i].place, to = places[i];
    if (to.room != from.room || excess(to.address) != excess(from.address) ||
        (to.address != from.address && !movable))
      return false;
  }
  return true;
}

/* With plain numbering, tensors that are left out come last, so they shift no index. */
static ged_status_t move(npu_binding_t *binding, const npu_place_t *places) {
  size_t inputs = 0, outputs = 0;
  for (size_t i = 0; i < binding->call->count; i++) {
    if (!binding->call->arguments[i].view) continue;
    bool is_input = binding->call->arguments[i].kind == NPU_INPUT;
    size_t index = is_input ? inputs++ : outputs++;
    npu_slot_t *slot = &binding->slots[i];
    if (slot->place.address == places[i].address) continue;
    slot->place = places[i];
    char *data = places[i].address - excess(places[i].address);
    GED_TRY(is_input ? GED_CANN(binding->cann, aclSetInputTensorAddr, binding->op_executor, index,
                                slot->descriptor, data)
                     : GED_CANN(binding->cann, aclSetOutputTensorAddr, binding->op_executor, index,
                                slot->descriptor, data));
  }
  return GED_OK;
}

static ged_status_t plan(npu_binding_t *binding) {
  int code = npu_plan(binding);
  if (!code) return GED_OK;
  binding->op_executor = NULL;
  char name[64];
  snprintf(name, sizeof name, "%sGetWorkspaceSize", ged_aclnn_names[binding->call->operator_id]);
  return ged_cann_status(binding->cann, name, code);
}

/* The library may refuse to repeat an aclOpExecutor. Its message is then of no later failure. */
static ged_status_t bind_anew(npu_binding_t *binding, const npu_place_t *places) {
  npu_unbind(binding);
  for (size_t i = 0; i < binding->call->count; i++) {
    binding->slots[i].place = places[i];
    GED_TRY(describe(binding->cann, &binding->call->arguments[i], &binding->slots[i]));
  }
  binding->described = true;
  GED_TRY(plan(binding));
  binding->repeatable = binding->cann->aclSetAclOpExecutorRepeatable(binding->op_executor) == 0;
  if (!binding->repeatable) binding->cann->aclGetRecentErrMsg();
  return GED_OK;
}

ged_status_t npu_bind(npu_binding_t *binding, const npu_place_t *places) {
  ged_status_t status = !binding->described || !can_move(binding, places)
                            ? bind_anew(binding, places)
                        : binding->op_executor ? move(binding, places)
                                               : plan(binding);
  if (status) npu_unbind(binding);
  return status;
}

/* A launch frees an aclOpExecutor that is not repeatable, even if it fails. */
ged_status_t npu_launch(npu_binding_t *binding, void *workspace, aclrtStream stream) {
  ged_aclnn_t id = binding->call->operator_id;
  uint64_t bytes = binding->workspace_bytes;
  int code = binding->cann->operators[id].launch(workspace, bytes, binding->op_executor, stream);
  if (!binding->repeatable) binding->op_executor = NULL;
  return ged_cann_status(binding->cann, ged_aclnn_names[id], code);
}
