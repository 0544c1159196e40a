#include "core/os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/alloc.h"

ged_status_t ged_file_error(const char *path) {
  return ged_error(errno == ENOENT ? GED_NOT_FOUND : GED_FAILED_PRECONDITION, "%s: %s", path,
                   strerror(errno));
}

static ged_status_t map(int fd, const char *path, bool copies, ged_file_t *out) {
  struct stat file;
  if (fstat(fd, &file)) return ged_file_error(path);
  if (!S_ISREG(file.st_mode)) return ged_invalid("%s: not a regular file", path);
  size_t size = (size_t)file.st_size;
  void *data = !size    ? ""
               : copies ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0)
                        : mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (data == MAP_FAILED) return ged_file_error(path);
  *out = (ged_file_t){data, size};
  if (!copies || read(fd, data, size) == file.st_size) return GED_OK;
  ged_file_unmap(out);
  return ged_error(GED_FAILED_PRECONDITION, "%s: it could not be read whole", path);
}

static ged_status_t load(const char *path, bool copies, ged_file_t *out) {
  *out = (ged_file_t){0};
  int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return ged_file_error(path);
  ged_status_t status = map(fd, path, copies, out);
  close(fd);
  return status;
}

ged_status_t ged_file_map(const char *path, ged_file_t *out) { return load(path, false, out); }

ged_status_t ged_file_read(const char *path, ged_file_t *out) { return load(path, true, out); }

void ged_file_unmap(ged_file_t *file) {
  if (file->size) munmap((void *)file->data, file->size);
  *file = (ged_file_t){0};
}

ged_status_t ged_folder_make(const char *path) {
  char *prefix = ged_allocated(strdup(path));
  ged_status_t status = GED_OK;
  for (char *end = prefix; !status && *end;) {
    end = strchrnul(end + 1, '/');
    char separator = *end;
    *end = '\0';
    if (mkdir(prefix, 0777) && errno != EEXIST) status = ged_file_error(prefix);
    *end = separator;
  }
  free(prefix);
  struct stat folder;
  if (!status && (stat(path, &folder) || !S_ISDIR(folder.st_mode)))
    status = ged_invalid("\"%s\" is not a folder", path);
  return status;
}

ged_status_t ged_stream_close(FILE *stream, const char *path) {
  int failed = ferror(stream);
  return fclose(stream) || failed ? ged_file_error(path) : GED_OK;
}
