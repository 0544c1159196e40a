#include "core/os/machine.h"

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

/* A file's word of that index, from 0. NO_LIMIT if it is absent, "max" or -1. */
static uint64_t read_number(const char *folder, const char *name, int index) {
  char path[3 * PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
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

/* Whether a list with commas has that item. */
static bool lists(const char *list, const char *item) {
  for (const char *end; true; list = end + 1) {
    end = strchrnul(list, ',');
    if ((size_t)(end - list) == strlen(item) && strncmp(list, item, strlen(item)) == 0) return true;
    if (!*end) return false;
  }
}

/* The least limit from `group` up to the cgroup that is mounted at `mount`. In a container that is
 * the container's own, and the path may still begin with those above it, which cannot be seen. */
static uint64_t limit_under(const char *mount, const char *group, limit_fn *read_limit,
                            bool unified) {
  char folder[2 * PATH_MAX];
  for (;; group = strchrnul(group + 1, '/')) {
    snprintf(folder, sizeof folder, "%s%s", mount, group);
    if (!*group || access(folder, F_OK) == 0) break;
  }
  uint64_t limit = NO_LIMIT;
  char *below = folder + strlen(mount);
  for (char *end = strchr(below, '\0'); end; end = strrchr(below, '/')) {
    *end = '\0';
    limit = least(limit, read_limit(folder, unified));
  }
  return limit;
}

static uint64_t cgroup_limit(const char *controller, limit_fn *read_limit) {
  FILE *groups = fopen("/proc/self/cgroup", "re");
  if (!groups) return NO_LIMIT;
  uint64_t limit = NO_LIMIT;
  for (char line[PATH_MAX], mount[32]; fgets(line, sizeof line, groups);) {
    char *rest = line;
    strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
    if (!group || (*controllers && !lists(controllers, controller))) continue;
    bool unified = !*controllers;
    snprintf(mount, sizeof mount, "/sys/fs/cgroup/%s", unified ? "." : controller);
    limit = least(limit, limit_under(mount, group, read_limit, unified));
  }
  fclose(groups);
  return limit;
}

uint32_t ged_machine_cpu_quota(void) {
  return (uint32_t)least(cgroup_limit("cpu", cpu_limit), UINT32_MAX);
}

uint64_t ged_machine_memory(void) {
  uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
  return least(bytes, cgroup_limit("memory", memory_limit));
}

uint32_t ged_machine_cpus(void) {
  ged_affinity_t affinity = {0};
  sched_getaffinity(0, sizeof affinity, affinity);
  int cpus = CPU_COUNT_S(sizeof affinity, affinity);
  return (uint32_t)least(cpus ? (uint64_t)cpus : 1, ged_machine_cpu_quota());
}
