/* The command line of a guest's monitor. */
#pragma once

#include "host/keeper/guest_plan.h"

/* What a monitor starts from. With no path and no template it boots. */
struct monitor_source {
    const char *restore; /* A snapshot's directory, or NULL. */
    int template_fd;     /* A template's directory, or -1. */
    int prefault_fd;     /* Or -1. */
    bool tracks_writes;  /* Even without --track-dirty-pages. */
    bool stays_paused;
    bool is_probe; /* It only shows that the state can be restored, and is no event. */
};

#define MONITOR_BOOTS ((struct monitor_source){NULL, -1, -1})

/* The files that a boot of this plan reads. */
struct boot_paths {
    char monitor[PATH_MAX], kernel[PATH_MAX], initrd[PATH_MAX];
};
int monitor_boot_paths(const struct guest_plan *plan, struct boot_paths *paths, struct error *err);

int monitor_arguments(const struct guest_plan *plan, struct monitor_source source,
                      struct arguments *arguments, struct error *err);
