/*
 * The unpacker's own side. On its channel, a sequenced-packet socket, it reports its survey of the
 * source. If it is then sent a temporary file and an empty image, it fills them and reports again.
 */
#pragma once

#include "host/image/tool/source.h"

enum unpack_report_kind {
    UNPACK_WARNING, /* A layer of the jail is missing, as `err` says. */
    UNPACK_PROGRESS,
    UNPACK_DONE,
    UNPACK_FAILED,
};

/* Whoever takes over the unpacker chooses every byte of this. */
struct unpack_report {
    uint32_t kind;
    struct error err;
    struct progress_position position;
    struct source_survey survey;
};

/* Enters the jail, and only then reads `source`. In a process that has just been forked. */
_Noreturn void unpack_child_run(struct source *source, int channel_fd, bool is_strict);
