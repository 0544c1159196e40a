/* Checks a plan's declarations: its inputs, outputs, weights, variables, queues and gears. */
#include <stdlib.h>

#include "core/plan/tensor_info.h"
#include "core/target/options.h"
#include "core/verify/verifier.h"

static ged_status_t check_ports(Ged__V1__TensorInfo *const *ports, size_t count, bool may_be_open) {
  ged_type_t type;
  for (size_t i = 0; i < count; i++) {
    const Ged__V1__TensorInfo *port = ports[i];
    ged_status_t status = may_be_open ? ged_tensor_info_read(port, &type)
                                      : ged_type_make(port->dtype, port->dims, port->n_dims, &type);
    GED_TRY(ged_status_wrap(status, "tensor \"%s\"", port->name));
  }
  return GED_OK;
}

static ged_status_t check_new_name(ged_verifier_t *v, ged_map_t *names, const char *name) {
  if (ged_map_get(names, name)) return ged_invalid("\"%s\" is listed twice", name);
  ged_map_put(names, &v->scratch, name, names);
  return GED_OK;
}

static ged_status_t check_state(ged_verifier_t *v) {
  ged_map_t variables = {0}, queues = {0};
  for (size_t i = 0; i < v->plan->n_variables; i++) {
    Ged__V1__TensorInfo *info = v->plan->variables[i]->info;
    if (!info) return ged_invalid("variable %zu has no type", i);
    GED_TRY(check_new_name(v, &variables, info->name));
    GED_TRY(check_ports(&info, 1, false));
  }
  for (size_t i = 0; i < v->plan->n_queues; i++)
    GED_TRY(check_new_name(v, &queues, v->plan->queues[i]->name));
  return check_ports(v->feeds.data, v->feeds.size, true);
}

void ged_list_feeds(ged_verifier_t *v) {
  for (size_t i = 0; i < v->plan->n_queues; i++)
    for (size_t j = 0; j < v->plan->queues[i]->n_tensors; j++)
      GED_PUSH(&v->scratch, &v->feeds, v->plan->queues[i]->tensors[j]);
}

const Ged__V1__TensorInfo *ged_declared(const ged_verifier_t *v, Ged__V1__Space space,
                                        uint32_t index) {
  const Ged__V1__Plan *plan = v->plan;
  switch (space) {
  case GED__V1__SPACE__SPACE_INPUT:
    return index < plan->n_inputs ? (v->gear ? v->gear->inputs : plan->inputs)[index] : NULL;
  case GED__V1__SPACE__SPACE_QUEUE:
    if (index >= v->feeds.size) return NULL;
    return v->gear ? v->gear->inputs[plan->n_inputs + index] : v->feeds.data[index];
  case GED__V1__SPACE__SPACE_OUTPUT:
    return index < plan->n_outputs ? (v->gear ? v->gear->outputs : plan->outputs)[index] : NULL;
  case GED__V1__SPACE__SPACE_SLOT: return index < plan->n_slots ? plan->slots[index] : NULL;
  default: return NULL;
  }
}

static ged_status_t check_narrower(Ged__V1__TensorInfo *const *own,
                                   Ged__V1__TensorInfo *const *ports, size_t count) {
  for (size_t i = 0; i < count; i++) {
    ged_type_t type = ged_tensor_info_type(own[i]);
    GED_TRY(ged_status_wrap(ged_tensor_info_accept(ports[i], &type), "\"%s\"", ports[i]->name));
  }
  return GED_OK;
}

static bool same_shapes(const Ged__V1__Gear *a, const Ged__V1__Gear *b) {
  for (size_t i = 0; i < a->n_inputs; i++) {
    ged_type_t x = ged_tensor_info_type(a->inputs[i]), y = ged_tensor_info_type(b->inputs[i]);
    if (!ged_same_shape(&x, &y)) return false;
  }
  return true;
}

static ged_status_t check_gear(const ged_verifier_t *v, size_t number) {
  const Ged__V1__Plan *plan = v->plan;
  const Ged__V1__Gear *gear = plan->gears[number];
  if (gear->n_inputs != plan->n_inputs + v->feeds.size || gear->n_outputs != plan->n_outputs ||
      gear->n_values != plan->gears[0]->n_values)
    return ged_invalid("it has too few or too many inputs, outputs or values");
  GED_TRY(check_ports(gear->inputs, gear->n_inputs, false));
  GED_TRY(check_ports(gear->outputs, gear->n_outputs, true));
  GED_TRY(check_narrower(gear->inputs, plan->inputs, plan->n_inputs));
  if (v->feeds.size)
    GED_TRY(check_narrower(gear->inputs + plan->n_inputs, v->feeds.data, v->feeds.size));
  GED_TRY(check_narrower(gear->outputs, plan->outputs, plan->n_outputs));
  for (size_t other = 0; other < number; other++)
    if (same_shapes(gear, plan->gears[other]))
      return ged_invalid("it has the shapes of gear %zu", other);
  return GED_OK;
}

ged_status_t ged_verify_interface(ged_verifier_t *v) {
  const Ged__V1__Plan *plan = v->plan;
  GED_TRY(check_ports(plan->inputs, plan->n_inputs, true));
  GED_TRY(check_ports(plan->outputs, plan->n_outputs, true));
  GED_TRY(check_ports(plan->slots, plan->n_slots, true));
  GED_TRY(check_ports(plan->weights, plan->n_weights, false));
  GED_TRY(check_state(v));
  if (plan->n_gears > GED_MAX_GEARS) return ged_invalid("it has more than %d gears", GED_MAX_GEARS);
  for (size_t i = 0; i < plan->n_gears; i++)
    GED_TRY(ged_status_wrap(check_gear(v, i), "gear %zu", i));
  return GED_OK;
}

ged_status_t ged_verify_label(ged_verifier_t *v) {
  static const char prefix[] = "Batch_";
  const char *label = v->program->batch_label;
  v->gear = NULL;
  if (v->plan->n_gears == 0 || v->number == 0 || v->loading)
    return *label ? ged_invalid("it cannot belong to a gear") : GED_OK;
  char *end = NULL;
  size_t gear = strncmp(label, prefix, strlen(prefix)) == 0
                    ? strtoul(label + strlen(prefix), &end, 10)
                    : SIZE_MAX;
  if (gear >= v->plan->n_gears || *end) return ged_invalid("\"%s\" is no gear's label", label);
  v->gear = v->plan->gears[gear];
  return GED_OK;
}
