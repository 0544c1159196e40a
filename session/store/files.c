#include "session/store/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/base/alloc.h"
#include "session/store/store.h"

enum { CHUNK_BYTES = 1 << 20 };
#define TEMPORARY_SUFFIX ".ged-tmp"

ged_status_t ged_from_memory(void *context, size_t offset, void *data, size_t size) {
  memcpy(data, (const char *)context + offset, size);
  return GED_OK;
}

ged_status_t ged_to_memory(void *context, size_t offset, void *data, size_t size) {
  memcpy((char *)context + offset, data, size);
  return GED_OK;
}

ged_status_t ged_disk_error(const char *action, const char *name) {
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
    return ged_error(GED_RESOURCE_EXHAUSTED, "the disk of state_dir is full: cannot %s %s: %s",
                     action, name, strerror(errno));
  bool lacks = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
  return ged_error(lacks ? GED_RESOURCE_EXHAUSTED : GED_INTERNAL, "cannot %s %s in state_dir: %s",
                   action, name, strerror(errno));
}

ged_status_t ged_directory_open(const ged_directory_t *parent, const char *name,
                                ged_directory_t *out) {
  if (mkdirat(parent->fd, name, 0700) && errno != EEXIST) return ged_disk_error("make", name);
  int fd = openat(parent->fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) return ged_disk_error("open", name);
  *out = (ged_directory_t){fd, name};
  return GED_OK;
}

void ged_directory_close(ged_directory_t *directory) {
  if (directory->name) close(directory->fd);
  *directory = (ged_directory_t){0};
}

ged_status_t ged_directory_sync(const ged_directory_t *directory) {
  return fsync(directory->fd) ? ged_disk_error("flush", directory->name) : GED_OK;
}

/* A digest with any suffix, or a temporary name. */
static int is_ours(const struct dirent *entry) {
  const char *name = entry->d_name;
  size_t digits = strspn(name, "0123456789abcdef");
  return digits == sizeof(ged_digest_hex_t) - 1 || strcmp(name + digits, TEMPORARY_SUFFIX) == 0;
}

ged_status_t ged_directory_each(const ged_directory_t *directory,
                                ged_status_t (*visit)(void *context, const char *name),
                                void *context) {
  struct dirent **entries;
  int count = scandirat(directory->fd, ".", &entries, is_ours, NULL);
  if (count < 0) return ged_disk_error("list", directory->name);
  ged_status_t status = GED_OK;
  for (int i = 0; i < count; i++) {
    if (!status) status = visit(context, entries[i]->d_name);
    free(entries[i]);
  }
  free(entries);
  return status;
}

int64_t ged_directory_size(const ged_directory_t *directory, const char *name) {
  struct stat file;
  return fstatat(directory->fd, name, &file, 0) ? -1 : file.st_size;
}

/* Moves bytes through a buffer, and hashes them on the way unless `out_digest` is NULL. */
static ged_status_t pump(size_t size, ged_transfer_fn *source, void *from, ged_transfer_fn *sink,
                         void *to, ged_digest_hex_t *out_digest) {
  EVP_MD_CTX *hash = ged_allocated(EVP_MD_CTX_new());
  void *buffer = ged_allocated(malloc(size < CHUNK_BYTES ? size + 1 : CHUNK_BYTES));
  ged_status_t status = EVP_DigestInit(hash, EVP_sha256())
                            ? GED_OK
                            : ged_error(GED_INTERNAL, "OpenSSL has no SHA-256");
  for (size_t offset = 0; offset < size && !status; offset += CHUNK_BYTES) {
    size_t count = size - offset < CHUNK_BYTES ? size - offset : CHUNK_BYTES;
    status = source(from, offset, buffer, count);
    if (!status && out_digest) EVP_DigestUpdate(hash, buffer, count);
    if (!status && sink) status = sink(to, offset, buffer, count);
  }
  if (!status && out_digest) {
    ged_digest_t digest;
    EVP_DigestFinal(hash, digest.bytes, NULL);
    *out_digest = ged_digest_hex(&digest);
  }
  free(buffer);
  EVP_MD_CTX_free(hash);
  return status;
}

typedef struct {
  int fd;
  const char *folder, *name;
} open_file_t;

static _Atomic uint64_t written_bytes;

uint64_t ged_store_written_bytes(void) { return written_bytes; }

/* The disk starts on each chunk at once, which leaves little for the flush to wait for. */
static ged_status_t write_chunk(void *context, size_t offset, void *data, size_t size) {
  const open_file_t *file = context;
  for (size_t done = 0; done < size;) {
    ssize_t count = write(file->fd, (char *)data + done, size - done);
    if (count < 0 && errno != EINTR) return ged_disk_error("write to", file->folder);
    if (count > 0) done += (size_t)count;
  }
  written_bytes += size;
  sync_file_range(file->fd, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
  return GED_OK;
}

/* A file that cannot fit must not fill the disk, even for a moment, and so fail other requests. */
static ged_status_t check_room(const ged_directory_t *directory, size_t size) {
  struct statvfs disk;
  if (fstatvfs(directory->fd, &disk) || !disk.f_blocks) return GED_OK;
  uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize;
  if (size <= room) return GED_OK;
  return ged_error(GED_RESOURCE_EXHAUSTED,
                   "the disk of state_dir is full: %zu bytes are needed, and %" PRIu64 " are free",
                   size, room);
}

ged_status_t ged_directory_write(const ged_directory_t *directory, size_t size,
                                 ged_transfer_fn *source, void *context,
                                 ged_digest_hex_t *out_digest, ged_temporary_t *out) {
  static atomic_ulong written;
  GED_TRY(check_room(directory, size));
  snprintf(out->name, sizeof out->name, "%lu" TEMPORARY_SUFFIX, atomic_fetch_add(&written, 1));
  out->size = size;
  out->fd = openat(directory->fd, out->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (out->fd < 0) return ged_disk_error("write to", directory->name);
  ged_status_t status = pump(size, source, context, write_chunk,
                             &(open_file_t){out->fd, directory->name}, out_digest);
  if (status) ged_directory_discard(directory, out);
  return status;
}

ged_status_t ged_directory_flush(const ged_directory_t *directory, const ged_temporary_t *file) {
  return fsync(file->fd) ? ged_disk_error("write to", directory->name) : GED_OK;
}

ged_status_t ged_directory_publish(const ged_directory_t *directory, ged_temporary_t *file,
                                   const char *name) {
  if (renameat(directory->fd, file->name, directory->fd, name))
    return ged_disk_error("write to", directory->name);
  *file->name = '\0';
  return GED_OK;
}

void ged_directory_discard(const ged_directory_t *directory, ged_temporary_t *file) {
  close(file->fd);
  if (*file->name) unlinkat(directory->fd, file->name, 0);
}

static ged_status_t lost(const open_file_t *file, const char *reason) {
  return ged_error(GED_DATA_LOSS, "its stored file %s/%s is damaged: %s", file->folder, file->name,
                   reason);
}

static ged_status_t read_chunk(void *context, size_t offset, void *data, size_t size) {
  const open_file_t *file = context;
  for (size_t done = 0; done < size;) {
    ssize_t count = pread(file->fd, (char *)data + done, size - done, (off_t)(offset + done));
    if (count == 0) return lost(file, "it is truncated");
    if (count < 0 && errno != EINTR) return lost(file, strerror(errno));
    if (count > 0) done += (size_t)count;
  }
  return GED_OK;
}

ged_status_t ged_directory_read(const ged_directory_t *directory, const char *name, size_t size,
                                ged_transfer_fn *sink, void *context,
                                ged_digest_hex_t *out_digest) {
  open_file_t file = {openat(directory->fd, name, O_RDONLY | O_CLOEXEC), directory->name, name};
  if (file.fd < 0)
    return errno == ENOENT ? lost(&file, "it is missing") : ged_disk_error("read", directory->name);
  ged_status_t status = lseek(file.fd, 0, SEEK_END) == (off_t)size
                            ? pump(size, read_chunk, &file, sink, context, out_digest)
                            : lost(&file, "its size has changed");
  close(file.fd);
  return status;
}
