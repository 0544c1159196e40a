#include "clients/gectl/inputs.h"

ged_status_t ged_inputs_map(ged_inputs_t *inputs, const char *path, ged_arena_t *arena,
                            ged_file_t *out) {
  ged_input_file_t input = {path};
  if (stat(path, &input.status)) return ged_file_error(path);
  GED_TRY(ged_file_map(path, &input.file));
  GED_PUSH(arena, inputs, input);
  *out = input.file;
  return GED_OK;
}

/* Every write moves the time of a file's last change, which no program can set back. */
static bool was_written(const ged_input_file_t *input) {
  const struct stat *then = &input->status;
  struct stat now;
  if (stat(input->path, &now) || now.st_dev != then->st_dev || now.st_ino != then->st_ino)
    return false;
  return now.st_size != then->st_size || now.st_ctim.tv_sec != then->st_ctim.tv_sec ||
         now.st_ctim.tv_nsec != then->st_ctim.tv_nsec;
}

ged_status_t ged_inputs_check_unchanged(const ged_inputs_t *inputs) {
  for (size_t i = 0; i < inputs->size; i++)
    if (was_written(&inputs->data[i]))
      return ged_error(GED_FAILED_PRECONDITION, "%s has changed since the command began",
                       inputs->data[i].path);
  return GED_OK;
}

void ged_inputs_unmap(ged_inputs_t *inputs) {
  for (size_t i = 0; i < inputs->size; i++) ged_file_unmap(&inputs->data[i].file);
}
