/*
 * Where an arriving guest's disks go. --workspace and each --disk name a file for one; the others
 * lie in the guest's directory. No file that exists is ever written to.
 */
#pragma once

#include "host/migrate/arrival.h"

/* For a job: notes in INCOMING_DIRECTORY which of the read-only disks this host has already. */
int arrival_find_images(const struct offer *offer, const struct settings *settings,
                        struct error *err);

/* Adds the disks to the plan and to the intake. */
int arrival_add_disks(struct arrival *arrival, struct wire_buffer *warnings, struct error *err);
int arrival_check_room(const struct arrival *arrival, struct error *err);
/* All of them get their names, or none. */
int arrival_name_files(struct arrival *arrival, struct error *err);
