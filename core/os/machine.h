/* How much memory and how many CPUs this process may use, from which ged takes its default
 * memory budget and number of threads.
 *
 * In a container or a systemd unit that is less than the machine has, and using more would get
 * the process killed or throttled. So the limits of its cgroups count too, in version 1 or 2, as
 * do those of the cgroups above them. */
#pragma once
#include <sched.h>
#include <stdint.h>

/* A mask for 8,192 CPUs, the most that Linux takes. */
typedef cpu_set_t ged_affinity_t[8192 / CPU_SETSIZE];

/* The machine's memory in bytes, or the least limit among the process's cgroups if that is less. */
uint64_t ged_machine_memory(void);

/* The least CPU quota among the process's cgroups, or UINT32_MAX. It is rounded up to whole CPUs,
 * so that all of it can be used. */
uint32_t ged_machine_cpu_quota(void);

/* The CPUs that the calling thread may run on, or the quota if that is less. */
uint32_t ged_machine_cpus(void);
