/*
 * Workloads for a device's real thread under its real filter, with the tests' driver as the guest,
 * and the same workloads without a device. Each runs once in a process, in its working directory.
 */
#pragma once

#include "tests/unit/devices/driver.h"
#include "vmm/vmm_jail.h"

#include <err.h>

/* Attaches what a constructor returned, gives it a jailed thread, and sets up its queues. */
void native_start(struct virtio_device *device, enum jail_role role, const struct error *err);

/* Starts the clock, and returns when the workload is to stop. */
uint64_t native_begin(void);
/* Whether that time has come. It looks at the clock only once in a while. */
bool native_is_over(void);

/* Each returns the requests, frames or bytes that it has moved since native_begin(). */
uint64_t disk_cached(void);
uint64_t disk_direct(void);
uint64_t vsock_from_guest(void);
uint64_t vsock_to_guest(void);
uint64_t unix_stream(void);
uint64_t net_frames(void);
uint64_t net_segments(void);
uint64_t tap_frames(void);
uint64_t tap_segments(void);
