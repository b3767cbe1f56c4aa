/* Answers GET_ROOT. It blocks, and changes the working directory: call it in a worker. */
#pragma once

#include "protocol/wire.h"

int root_tar_send(struct wire_link *link, struct error *err);
