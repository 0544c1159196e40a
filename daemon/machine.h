/* What the machine allows this process. */
#pragma once
#include <stdint.h>

/* The machine's memory in bytes, or the least limit among the process's cgroups if that is less. */
uint64_t ged_machine_memory(void);
