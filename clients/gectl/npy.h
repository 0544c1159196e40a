/* Reads and writes NumPy's .npy format, in which `gectl run` takes its inputs and gives its
 * outputs, so that numpy.save and numpy.load work on them. A file is a short text header, with
 * the element type and shape, followed by one array's elements. */
#pragma once
#include "core/ir/type.h"
#include "core/os/file.h"

/* Reads versions 1 to 3, in either byte order and in C or Fortran order. The elements that it gives
 * are row-major and little-endian, and lie in the file or in `arena`. */
GED_MUST_USE ged_status_t ged_npy_read(ged_file_t file, ged_arena_t *arena, ged_type_t *out_type,
                                       const void **out_data);

/* bfloat16, which NumPy lacks, is widened to float32. The caller checks the stream for errors. */
void ged_npy_write(FILE *out, const ged_type_t *type, const void *data);
