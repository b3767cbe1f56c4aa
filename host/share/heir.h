/*
 * Passes a share's nodes and handles on to the helper of a fork, whose guest holds their numbers.
 * The file is for that moment only, and is no stored format. Its reader trusts nothing in it: each
 * node is a name, to be looked up under the fork's own rules.
 */
#pragma once

#include "host/share/served.h"

int heir_save(const struct served *share, int fd);

/* Takes what it can, if the file is about the same folder. The rest will be ESTALE. */
void heir_revive(struct served *share, int fd);
