/* What the machine allows this process. Cgroups of both versions count, with their ancestors. */
#pragma once
#include <sched.h>
#include <stdint.h>

/* A mask for 8,192 CPUs, the most that Linux takes. */
typedef cpu_set_t ged_affinity_t[8192 / CPU_SETSIZE];

/* The machine's memory in bytes, or the least limit among the process's cgroups if that is less. */
uint64_t ged_machine_memory(void);

/* The least quota among the process's cgroups, or UINT32_MAX. It is rounded up to whole CPUs, so
 * that all of it can be used. */
uint32_t ged_machine_cpu_quota(void);

/* The CPUs that the calling thread may run on, or the quota if that is less. */
uint32_t ged_machine_cpus(void);
