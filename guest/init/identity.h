/* What makes a guest differ from its clones: randomness, time, name and addresses. */
#pragma once

#include "protocol/wire.h"

/* Call it once, when there is a /dev. */
int identity_prepare(struct error *err);

/* Together these apply the keys of a REFRESH. The first, for entropy and time, needs no root. */
int identity_renew(const struct frame *request, struct error *err);
int identity_name(const struct frame *request, struct error *err);

/* Makes the files of /etc that programs expect, where they are missing. */
void identity_complete_etc(void);
