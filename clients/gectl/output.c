#include "clients/gectl/output.h"

#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/clock.h"

enum { MAX_LINKS = 40 }; /* As in Linux. */

const char *ged_output_target(const char *path, ged_arena_t *arena) {
  for (int links = 0; links < MAX_LINKS; links++) {
    char link[PATH_MAX] = "";
    if (readlink(path, link, sizeof link - 1) < 0) break;
    path = *link == '/'
               ? ged_arena_strdup(arena, link)
               : ged_arena_printf(arena, "%s/%s", dirname(ged_arena_strdup(arena, path)), link);
  }
  return path;
}

ged_status_t ged_output_open(const char *path, ged_arena_t *arena, ged_output_t *out) {
  signal(SIGXFSZ, SIG_IGN); /* So that a limit on file sizes is an error like a full disk. */
  struct stat old;
  *out = (ged_output_t){.path = path, .target = ged_output_target(path, arena)};
  out->replaces = stat(path, &old) == 0;
  /* A file without links has no name to replace: /dev/fd/N may lead to one. */
  if (out->replaces && (!S_ISREG(old.st_mode) || !old.st_nlink)) {
    out->stream = fopen(path, "we");
    return out->stream ? GED_OK : ged_file_error(path);
  }
  if (out->replaces && access(path, W_OK)) return ged_file_error(path);
  out->temporary =
      ged_arena_printf(arena, "%s/.gectl-%d-%lld", dirname(ged_arena_strdup(arena, out->target)),
                       getpid(), (long long)ged_now_ns());
  out->stream = fopen(out->temporary, "wxe");
  if (!out->stream) return ged_file_error(path);
  if (out->replaces) fchmod(fileno(out->stream), old.st_mode & ACCESSPERMS);
  return GED_OK;
}

ged_status_t ged_output_commit(ged_output_t *output) {
  FILE *stream = output->stream;
  if (!stream) return GED_OK;
  bool must_flush = output->temporary && output->replaces; /* Or a power cut might lose both. */
  if (must_flush && (fflush(stream) || fsync(fileno(stream)))) {
    ged_status_t status = ged_file_error(output->path);
    ged_output_discard(output);
    return status;
  }
  output->stream = NULL;
  ged_status_t status = ged_stream_close(stream, output->path);
  if (!output->temporary) return status;
  if (!status && rename(output->temporary, output->target)) status = ged_file_error(output->path);
  if (status) unlink(output->temporary);
  return status;
}

void ged_output_discard(ged_output_t *output) {
  if (!output->stream) return;
  fclose(output->stream);
  output->stream = NULL;
  if (output->temporary) unlink(output->temporary);
}

ged_status_t ged_output_write(const char *path, ged_file_t content, ged_arena_t *arena) {
  ged_output_t output;
  GED_TRY(ged_output_open(path, arena, &output));
  fwrite(content.data, 1, content.size, output.stream);
  return ged_output_commit(&output);
}
