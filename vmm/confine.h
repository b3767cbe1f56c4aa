/* Puts the monitor's process in its jail, as the configuration asks. Control thread only. */
#pragma once

#include "jail/jail.h"
#include "vmm/config/config.h"

/* Joins the cgroup and the network namespace. First of all, so that they hold for all the rest. */
int confine_join(const struct jail_config *config, struct error *err);

/* Lists the directories of the sockets and the allowed ones. Free the view even if it fails. */
int confine_plan_view(struct view *view, const struct config *config, struct error *err);

/*
 * Closes inherited descriptors and enters every layer that the host has but seccomp, which each
 * thread adds. There is no way back, even if it fails.
 */
int confine_process(struct jail_outcome *jail, const struct config *config, struct error *err);

/* Warns of each layer that the host lacks, once it is known that the guest will start. */
void confine_warn(const struct jail_outcome *jail);

/* Once inside: fails unless the API may use `path`, which need not exist. */
int confine_check_path(const struct jail_outcome *jail, const struct jail_config *config,
                       const char *path, struct error *err);
