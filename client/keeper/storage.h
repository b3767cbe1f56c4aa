/* Finds or makes what a guest boots from, with thimble-image where that takes work. */
#pragma once

#include "client/keeper/keeper.h"

/* Fills keeper->disks, and adds the image's settings to the CONTROL_DEFAULTS being built. */
int storage_prepare(struct keeper *keeper, struct wire_buffer *defaults, struct error *err);
