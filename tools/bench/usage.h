/* What a running monitor has cost, as the host's kernel tells it. NULL where it does not. */
#pragma once

#include "base/util.h"

#include <jansson.h>
#include <stdio.h>
#include <sys/types.h>

/* KVM's counts of exits and page faults, by its own names. They are in debugfs, for root. */
json_t *usage_exits(pid_t pid);

/* What those counts have grown by. */
json_t *usage_exits_since(pid_t pid, const json_t *before);

/* {"private_kib", "resident_kib"}: anonymous pages, and all pages, outside the guest's memory. */
json_t *usage_memory(pid_t pid, uint64_t guest_bytes);

/* The same from the text of /proc/PID/smaps. */
json_t *usage_memory_from(FILE *smaps, uint64_t guest_bytes);
