/* Requests to the monitor's control API. Its answers are hostile. */
#pragma once

#include "client/keeper/keeper.h"

int api_set_paused(struct keeper *keeper, bool paused, struct error *err);

/* Has the paused guest saved. Returns a descriptor of the directory that holds the files. */
int api_create_snapshot(struct keeper *keeper, bool diff, struct error *err);
/* Removes what is left of that directory. */
void api_discard_snapshot(struct keeper *keeper);
