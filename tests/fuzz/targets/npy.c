/* A .npy file. What is read must be written and read back the same. */
#include "clients/gectl/npy.h"

#include <stdlib.h>

#include "tests/fuzz/fuzz.h"

ged_status_t fuzz_target(fuzz_input_t *input) {
  ged_type_t type, again;
  const void *data, *read_back;
  GED_TRY(ged_npy_read((ged_file_t){input->data, input->size}, &input->arena, &type, &data));
  char *file;
  size_t size;
  FILE *out = open_memstream(&file, &size);
  ged_npy_write(out, &type, data);
  fclose(out);
  if (!fuzz_accepted(
          ged_npy_read((ged_file_t){(uint8_t *)file, size}, &input->arena, &again, &read_back)) ||
      !ged_same_type(&type, &again) || memcmp(data, read_back, (size_t)ged_type_bytes(&type)) != 0)
    fuzz_finding("%s is not read back as it was written", GED_TYPE_TEXT(&type));
  free(file);
  return GED_OK;
}
