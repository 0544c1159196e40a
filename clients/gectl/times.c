#include "clients/gectl/times.h"

#include <string.h>
#include <sys/stat.h>

#include "clients/gectl/output.h"
#include "core/base/wire.h"

const char *ged_times_path(const char *plan_path, ged_arena_t *arena) {
  return ged_arena_printf(arena, "%s.times", plan_path);
}

void ged_times_save(const char *plan_path, const Ged__V1__BuildGraphResponse *build,
                    ged_arena_t *arena) {
  struct stat plan_file;
  if (build->n_passes == 0 || lstat(plan_path, &plan_file) || !S_ISREG(plan_file.st_mode)) return;
  Ged__V1__PlanSummary summary = GED__V1__PLAN_SUMMARY__INIT;
  summary.key = build->plan->key;
  Ged__V1__BuildGraphResponse times = *build;
  times.plan = &summary;
  uint8_t *bytes = ged_arena_alloc(arena, protobuf_c_message_get_packed_size(&times.base));
  ged_file_t content = {bytes, protobuf_c_message_pack(&times.base, bytes)};
  ged_status_free(ged_output_write(ged_times_path(plan_path, arena), content, arena));
}

const Ged__V1__BuildGraphResponse *ged_times_load(const char *plan_path, const ged_plan_t *plan,
                                                  ged_arena_t *arena) {
  ged_file_t file = {0};
  void *message = NULL;
  ged_status_t status = ged_file_map(ged_times_path(plan_path, arena), &file);
  if (!status)
    status = ged_wire_unpack(&ged__v1__build_graph_response__descriptor, file.data, file.size,
                             arena, &message);
  ged_file_unmap(&file);
  const Ged__V1__BuildGraphResponse *times = status ? NULL : message;
  ged_status_free(status);
  bool matches = times && times->plan && strcmp(times->plan->key, ged_plan_message(plan)->key) == 0;
  return matches ? times : NULL;
}
