#include "daemon/claim.h"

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

static ged_status_t lock(ged_claims_t *claims, const char *path) {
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
      GED_PUSH(&claims->arena, &claims->locks, (struct ged_lock){path, fd});
      return GED_OK;
    }
    close(fd); /* Its last owner removed it between our opening and our locking. */
  }
}

ged_status_t ged_claim_folder(ged_claims_t *claims, const char *path) {
  GED_TRY(ged_folder_make(path));
  return lock(claims, ged_arena_printf(&claims->arena, "%s/ged.lock", path));
}

ged_status_t ged_claim_socket(ged_claims_t *claims, const struct sockaddr_un *address) {
  GED_TRY(ged_folder_make(dirname(ged_arena_strdup(&claims->arena, address->sun_path))));
  GED_TRY(lock(claims, ged_arena_printf(&claims->arena, "%s.lock", address->sun_path)));
  if (ged_socket_is_live(address))
    return ged_error(GED_ALREADY_EXISTS, "it is in use by another program");
  struct stat file;
  if (!lstat(address->sun_path, &file)) {
    if (!S_ISSOCK(file.st_mode))
      return ged_error(GED_ALREADY_EXISTS, "it is a file, and no socket");
    if (unlink(address->sun_path)) return ged_file_error(address->sun_path);
  }
  claims->locks.data[claims->locks.size - 1].socket =
      ged_arena_strdup(&claims->arena, address->sun_path);
  return GED_OK;
}

void ged_claims_release(ged_claims_t *claims) {
  for (size_t i = 0; i < claims->locks.size; i++) {
    if (claims->locks.data[i].socket) unlink(claims->locks.data[i].socket);
    unlink(claims->locks.data[i].path);
    close(claims->locks.data[i].fd);
  }
  ged_arena_clear(&claims->arena);
  *claims = (ged_claims_t){0};
}
