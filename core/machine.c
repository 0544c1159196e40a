#include "core/machine.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NO_LIMIT UINT64_MAX

/* Reads one limit of the cgroup in `folder`. `unified` is for the second version of cgroups. */
typedef uint64_t limit_fn(const char *folder, bool unified);

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

static FILE *open_in(const char *folder, const char *name) {
  char path[PATH_MAX];
  return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

/* A file's word of that index, from 0. NO_LIMIT if it is absent, "max" or -1. */
static uint64_t read_number(const char *folder, const char *name, int index) {
  FILE *file = open_in(folder, name);
  if (!file) return NO_LIMIT;
  char word[32] = "";
  while (index >= 0 && fscanf(file, "%31s", word) == 1) index--;
  fclose(file);
  long long number = index < 0 ? strtoll(word, NULL, 10) : 0;
  return number > 0 ? (uint64_t)number : NO_LIMIT;
}

static uint64_t memory_limit(const char *folder, bool unified) {
  return read_number(folder, unified ? "memory.max" : "memory.limit_in_bytes", 0);
}

static uint64_t cpu_limit(const char *folder, bool unified) {
  uint64_t quota = read_number(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
  uint64_t period = read_number(folder, unified ? "cpu.max" : "cpu.cfs_period_us", unified);
  return quota == NO_LIMIT || period == NO_LIMIT ? NO_LIMIT : (quota + period - 1) / period;
}

/* Whether a list with commas has that item. The empty list has the empty item. */
static bool lists(const char *list, const char *item) {
  for (const char *end; true; list = end + 1) {
    end = strchrnul(list, ',');
    if ((size_t)(end - list) == strlen(item) && strncmp(list, item, strlen(item)) == 0) return true;
    if (!*end) return false;
  }
}

/* The path of the process's cgroup for a controller, which is "" for the second version. The caller
 * frees it. NULL if there is none. */
static char *find_group(const char *process, const char *controller) {
  FILE *file = open_in(process, "cgroup");
  if (!file) return NULL;
  char *line = NULL, *group = NULL;
  for (size_t capacity = 0; !group && getline(&line, &capacity, file) > 0;) {
    char *rest = line;
    strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":");
    if (rest && lists(controllers, controller)) group = strndup(rest, strcspn(rest, "\n"));
  }
  free(line);
  fclose(file);
  return group;
}

/* mountinfo writes a space, a backslash and the like as a backslash and three octal digits. */
static char *unescape(char *text) {
  char *to = text;
  for (const char *from = text; *from; to++) {
    bool escaped = *from == '\\' && strspn(from + 1, "01234567") >= 3;
    *to = (char)(escaped ? strtol((char[]){from[1], from[2], from[3], 0}, NULL, 8) : *from);
    from += escaped ? 4 : 1;
  }
  *to = '\0';
  return text;
}

/* The least limit from `group` up to `root`, the cgroup that is mounted at `mount_point`. In a
 * container that is the container's own. */
static uint64_t limit_under(const char *mount_point, const char *root, const char *group,
                            limit_fn *read_limit, bool unified) {
  size_t shared = strcmp(root, "/") == 0 ? 0 : strlen(root);
  char folder[PATH_MAX];
  if (strncmp(group, root, shared) != 0 || (group[shared] && group[shared] != '/') ||
      snprintf(folder, sizeof folder, "%s%s", mount_point, group + shared) >= PATH_MAX)
    return NO_LIMIT;
  uint64_t limit = NO_LIMIT;
  char *below = folder + strlen(mount_point);
  for (char *end = strchr(below, '\0'); end; end = strrchr(below, '/')) {
    *end = '\0';
    limit = least(limit, read_limit(folder, unified));
  }
  return limit;
}

/* The limit that one line of mountinfo leads to. */
static uint64_t limit_of_mount(const char *process, char *line, const char *controller,
                               limit_fn *read_limit) {
  enum { ROOT = 3, MOUNT_POINT, FIELDS };
  char *fields[FIELDS], *rest = strstr(line, " - ");
  if (!rest) return NO_LIMIT;
  rest += strlen(" - ");
  const char *type = strsep(&rest, " ");
  strsep(&rest, " ");
  const char *options = strsep(&rest, "\n");
  bool unified = strcmp(type, "cgroup2") == 0;
  if (!unified && !(strcmp(type, "cgroup") == 0 && options && lists(options, controller)))
    return NO_LIMIT;
  for (int i = 0; i < FIELDS; i++) fields[i] = strsep(&line, " ");
  char *group = fields[MOUNT_POINT] ? find_group(process, unified ? "" : controller) : NULL;
  if (!group) return NO_LIMIT;
  uint64_t limit = limit_under(unescape(fields[MOUNT_POINT]), unescape(fields[ROOT]), group,
                               read_limit, unified);
  free(group);
  return limit;
}

static uint64_t cgroup_limit(const char *process, const char *controller, limit_fn *read_limit) {
  FILE *mounts = open_in(process, "mountinfo");
  if (!mounts) return NO_LIMIT;
  uint64_t limit = NO_LIMIT;
  char *line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, mounts) > 0;)
    limit = least(limit, limit_of_mount(process, line, controller, read_limit));
  free(line);
  fclose(mounts);
  return limit;
}

uint64_t ged_cgroup_memory(const char *process) {
  return cgroup_limit(process, "memory", memory_limit);
}

uint32_t ged_cgroup_cpus(const char *process) {
  return (uint32_t)least(cgroup_limit(process, "cpu", cpu_limit), UINT32_MAX);
}

uint64_t ged_machine_memory(void) {
  uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
  return least(bytes, ged_cgroup_memory(GED_OWN_PROCESS));
}

uint32_t ged_machine_cpus(void) {
  ged_affinity_t affinity = {0};
  sched_getaffinity(0, sizeof affinity, affinity);
  int cpus = CPU_COUNT_S(sizeof affinity, affinity);
  return (uint32_t)least(cpus ? (uint64_t)cpus : 1, ged_cgroup_cpus(GED_OWN_PROCESS));
}
