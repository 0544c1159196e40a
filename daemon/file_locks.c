#include "daemon/file_locks.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/file.h"

struct ged_lock {
  const char *path;
  int fd;
  const char *socket; /* The one that it guards, or NULL. */
};

static ged_status_t lock(ged_file_locks_t *file_locks, const char *path) {
  for (;;) {
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0) return ged_file_error(path);
    struct stat file;
    if (flock(fd, LOCK_EX | LOCK_NB) || fstat(fd, &file)) {
      ged_status_t status = errno == EWOULDBLOCK
                                ? ged_error(GED_ALREADY_EXISTS, "it is in use by a running daemon")
                                : ged_file_error(path);
      close(fd);
      return status;
    }
    if (file.st_nlink) {
      GED_PUSH(&file_locks->arena, &file_locks->locks, (struct ged_lock){path, fd});
      return GED_OK;
    }
    close(fd); /* Its last owner removed it between our opening and our locking. */
  }
}

ged_status_t ged_lock_folder(ged_file_locks_t *file_locks, const char *path) {
  GED_TRY(ged_folder_make(path));
  return lock(file_locks, ged_arena_printf(&file_locks->arena, "%s/ged.lock", path));
}

ged_status_t ged_lock_socket(ged_file_locks_t *file_locks, const struct sockaddr_un *address) {
  GED_TRY(ged_folder_make(dirname(ged_arena_strdup(&file_locks->arena, address->sun_path))));
  GED_TRY(lock(file_locks, ged_arena_printf(&file_locks->arena, "%s.lock", address->sun_path)));
  if (ged_socket_is_live(address))
    return ged_error(GED_ALREADY_EXISTS, "it is in use by another program");
  struct stat file;
  if (!lstat(address->sun_path, &file)) {
    if (!S_ISSOCK(file.st_mode))
      return ged_error(GED_ALREADY_EXISTS, "it is a file, and no socket");
    if (unlink(address->sun_path)) return ged_file_error(address->sun_path);
  }
  file_locks->locks.data[file_locks->locks.size - 1].socket =
      ged_arena_strdup(&file_locks->arena, address->sun_path);
  return GED_OK;
}

void ged_file_locks_release(ged_file_locks_t *file_locks) {
  for (size_t i = 0; i < file_locks->locks.size; i++) {
    if (file_locks->locks.data[i].socket) unlink(file_locks->locks.data[i].socket);
    unlink(file_locks->locks.data[i].path);
    close(file_locks->locks.data[i].fd);
  }
  ged_arena_clear(&file_locks->arena);
  *file_locks = (ged_file_locks_t){0};
}
