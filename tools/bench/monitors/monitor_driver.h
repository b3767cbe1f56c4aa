/* How to run each monitor at its best. Any thread. */
#pragma once

#include "tools/bench/launch.h"

struct monitor_driver {
    const char *name, *title;
    const char *const *programs;  /* What to look for in PATH. Ends with NULL. */
    const struct tuning *tunings; /* NULL if there is no choice. */

    /* Adds the arguments to the launch's command, and makes the files that they name. */
    int (*prepare)(struct launch *launch, struct error *err);
    /* Writes LAUNCH_STATE and LAUNCH_MEMORY. */
    int (*save)(struct launch *launch, struct error *err);
    /* Has a started monitor load them, without waiting for that. NULL if arguments do it. */
    int (*load)(struct launch *launch, struct error *err);
};

extern const struct monitor_driver thimble_driver, firecracker_driver, jailer_driver, qemu_driver;

/* Firecracker's prepare(), for a process that finds these files by these paths. "" is no initrd. */
int firecracker_prepare(struct launch *launch, const char *kernel, const char *initrd,
                        struct error *err);
int firecracker_load(struct launch *launch, struct error *err);

/* Sets `jailed_path`: to the plan's Firecracker if it has a path, or else to one beside the jailer.
 */
int jailer_find_firecracker(const struct plan *plan, struct bench_monitor *jailer,
                            struct error *err);

/*
 * A peer's kernel arguments: those that its machine needs, and then all that Thimble's guest had
 * but for those that Thimble's machine needs. So whatever speeds up one boot speeds up all.
 */
void peer_cmdline(const struct launch *launch, const char *own, char cmdline[CMDLINE_BYTES]);
