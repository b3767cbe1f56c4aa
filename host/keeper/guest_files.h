/*
 * The keeper works in the guest's directory. Beside what host/common/registry.h names, it holds:
 *
 *     control    the socket of host/common/keeper_protocol.h
 *     monitor/   all that the monitor can reach; what is found there is hostile
 *     initrd     with --initrd: that file, and Thimble's own after it
 *     asleep/    state and memory while the guest sleeps, and host/common/sleeper_files.h
 *     incoming/  state and memory while it is being received
 *     *.img      a detached guest's own disks
 *     fork-N/    a snapshot, while forks are being started from it
 */
#pragma once

#include "host/common/sleeper_files.h"

#define MONITOR_DIRECTORY  "monitor"
#define ASLEEP_DIRECTORY   SLEEPER_DIRECTORY
#define INCOMING_DIRECTORY "incoming"
#define JOINED_INITRD      "initrd"

/* In the monitor's directory. */
#define MONITOR_VSOCK_SOCKET "vsock"
#define MONITOR_API_SOCKET   "api"
#define MONITOR_PASST_SOCKET "passt"
#define MONITOR_SNAPSHOT     "snapshot"
/* The last, as the keeper reaches it. */
#define SAVED_DIRECTORY MONITOR_DIRECTORY "/" MONITOR_SNAPSHOT

/* The monitor's descriptors. A template and a prefault list follow the last disk. */
#define MONITOR_FD_EVENTS 3
#define MONITOR_FD_OWNER  4
#define MONITOR_FD_DISKS  5
