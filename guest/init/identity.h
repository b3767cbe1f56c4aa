/* What makes a guest differ from its clones: randomness, time, name and addresses. */
#pragma once

#include "protocol/wire.h"

/* Applies the keys of a REFRESH. */
int identity_refresh(const struct frame *request, struct error *err);

/* Makes the files of /etc that programs expect, where they are missing. */
void identity_complete_etc(void);
