/* What the machine allows this process. */
#pragma once
#include <sched.h>
#include <stdint.h>

/* A mask for 8,192 CPUs, the most that Linux takes. */
typedef cpu_set_t ged_affinity_t[8192 / CPU_SETSIZE];

/* The machine's memory in bytes, or the least limit among the process's cgroups if that is less. */
uint64_t ged_machine_memory(void);

/* The CPUs that the calling thread may run on, or the cgroups' quota if that is less. */
uint32_t ged_machine_cpus(void);

#define GED_OWN_PROCESS "/proc/self"

/* The least limits among a process's cgroups, of either version, and their visible ancestors.
 * `process` is its folder in /proc. Without a limit, the result is the largest of its type. A quota
 * is rounded up to whole CPUs, so that all of it can be used. */
uint64_t ged_cgroup_memory(const char *process);
uint32_t ged_cgroup_cpus(const char *process);
