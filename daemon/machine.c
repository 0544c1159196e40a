#include "daemon/machine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

/* A limit of 0 is none. */
static uint64_t within(uint64_t bytes, uint64_t limit) {
  return limit && limit < bytes ? limit : bytes;
}

/* 0 where the file is absent, or says "max". */
static uint64_t limit_of(const char *group) {
  char path[2 * PATH_MAX], text[32];
  snprintf(path, sizeof path, "/sys/fs/cgroup%s/memory.max", group);
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  uint64_t limit = fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;
  fclose(file);
  return limit;
}

/* Cuts `group` down to the root. */
static uint64_t within_ancestry(uint64_t bytes, char *group) {
  for (char *end = strchrnul(group, '\n'); end; end = strrchr(group, '/')) {
    *end = '\0';
    bytes = within(bytes, limit_of(group));
  }
  return bytes;
}

/* libuv 1.44 knows only the first version of cgroups, and Debian 12 boots with the second. */
uint64_t ged_machine_memory(void) {
  uint64_t bytes = within(uv_get_total_memory(), uv_get_constrained_memory());
  FILE *groups = fopen("/proc/self/cgroup", "re");
  if (!groups) return bytes;
  for (char line[PATH_MAX]; fgets(line, sizeof line, groups);)
    if (strncmp(line, "0::", strlen("0::")) == 0)
      bytes = within_ancestry(bytes, line + strlen("0::"));
  fclose(groups);
  return bytes;
}
