/* What thimble-image's command line asks for. host/image/image.h says what each part means. */
#pragma once

#include "host/image/tool/progress.h"

struct image_request {
    char **operands;
    bool wants_path;
    bool wants_descriptor;
    bool wants_text;
    bool is_thimble;
    bool is_strict;
    bool is_temporary;
    bool has_owner;
    const char *tag;
    const char *stdin_name;
    uint64_t age_ms;
    struct progress progress;
};
