#include "clients/gectl/private_daemon.h"

#include <errno.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/os/file.h"

enum { EXIT_POLL_MS = 20, MAX_TMPDIR_BYTES = 80 };

static ged_status_t find_program(ged_arena_t *arena, char **out) {
  char self[PATH_MAX];
  if (!realpath("/proc/self/exe", self)) return ged_file_error("/proc/self/exe");
  *out = ged_arena_printf(arena, "%s/ged", dirname(self));
  return access(*out, X_OK) ? ged_file_error(*out) : GED_OK;
}

static ged_status_t make_folder(ged_private_daemon_t *daemon, ged_arena_t *arena) {
  const char *parent = getenv("TMPDIR");
  /* A socket's path is short. */
  if (!parent || parent[0] != '/' || strlen(parent) > MAX_TMPDIR_BYTES) parent = "/tmp";
  char *folder = ged_arena_printf(arena, "%s/gectl-XXXXXX", parent);
  if (!mkdtemp(folder)) return ged_file_error(parent);
  daemon->folder = folder;
  daemon->address = ged_arena_printf(arena, "unix://%s/ged.sock", folder);
  return GED_OK;
}

/* In the child. It leaves the terminal's process group, so that Ctrl-C reaches only gectl. */
static _Noreturn void become_daemon(pid_t parent, char *const *command, const char *notify) {
  if (!prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent && setsid() >= 0 &&
      !setenv("NOTIFY_SOCKET", notify, true))
    execv(command[0], command);
  perror(command[0]);
  _exit(EXIT_FAILURE);
}

/* It says that it is ready as it would to systemd. */
static ged_status_t await_ready(ged_private_daemon_t *daemon, int notify) {
  while (poll(&(struct pollfd){notify, POLLIN}, 1, EXIT_POLL_MS) <= 0) {
    if (waitpid(daemon->pid, NULL, WNOHANG) == 0) continue;
    daemon->pid = 0;
    return ged_error(GED_UNAVAILABLE, "it ended at once");
  }
  return GED_OK;
}

static ged_status_t spawn(ged_private_daemon_t *daemon, char *const *command, int notify) {
  struct sockaddr_un address = {AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s/notify", daemon->folder);
  if (bind(notify, (struct sockaddr *)&address, sizeof address))
    return ged_file_error(address.sun_path);
  pid_t parent = getpid(), child = fork();
  if (child < 0) return ged_error(GED_RESOURCE_EXHAUSTED, "fork: %s", strerror(errno));
  if (child == 0) become_daemon(parent, command, address.sun_path);
  daemon->pid = child;
  return await_ready(daemon, notify);
}

ged_status_t ged_private_daemon_start(ged_private_daemon_t *daemon, ged_invocation_t *invocation) {
  ged_arena_t *arena = &invocation->arena;
  char *program = NULL;
  GED_TRY(find_program(arena, &program));
  GED_TRY(make_folder(daemon, arena));
  char *command[] = {
      program,
      "--quiet",
      ged_arena_printf(arena, "--listen=%s", daemon->address),
      ged_arena_printf(arena, "--threads=%u", invocation->threads),
      ged_arena_printf(arena, "--backend=%s", invocation->backend ? invocation->backend : "host"),
      invocation->device_ids ? ged_arena_printf(arena, "--device-ids=%s", invocation->device_ids)
                             : NULL,
      NULL};
  int notify = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (notify < 0) return ged_error(GED_RESOURCE_EXHAUSTED, "socket: %s", strerror(errno));
  ged_status_t status = spawn(daemon, command, notify);
  close(notify);
  return status;
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place) {
  (void)file, (void)kind, (void)place;
  return remove(path);
}

void ged_private_daemon_hide(ged_private_daemon_t *daemon) {
  if (daemon->folder) nftw(daemon->folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
  daemon->folder = NULL;
}

/* It holds nothing that is worth draining. */
void ged_private_daemon_stop(ged_private_daemon_t *daemon) {
  if (daemon->pid) {
    kill(daemon->pid, SIGKILL);
    waitpid(daemon->pid, NULL, 0);
  }
  daemon->pid = 0;
  ged_private_daemon_hide(daemon);
}
