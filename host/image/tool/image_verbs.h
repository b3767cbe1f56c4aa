/* The subcommands of thimble-image. */
#pragma once

#include "base/error.h"
#include "host/image/tool/image_request.h"

struct image_verb {
    const char *name;
    int operand_count;
    int (*run)(struct image_request *request, struct error *err);
    bool takes_more;
};

/* NULL if none has that name and takes that many operands. */
const struct image_verb *image_verb_find(const char *name, int operand_count);
