/*
 * Runs one device's records through the device code, on this thread. The device finds in its
 * guest's memory, and hears from its host, only what the trace says. Devices share nothing else, so
 * each can be played by itself.
 */
#pragma once

#include "tools/trace/replay/reader.h"

#define PLAY_FAULTS_MAX 32

enum play_outcome {
    PLAY_SAME,
    PLAY_DIVERGED,
    PLAY_IMPOSSIBLE, /* No run could have left such a trace. */
    PLAY_FAILED,     /* This host lacks something. */
};

struct play {
    enum play_outcome outcome;
    uint64_t counts[RECORD_TYPES]; /* Of the records that were played. */
    struct play_fault {
        const char *reason;
        uint64_t first_index, count;
    } faults[PLAY_FAULTS_MAX];
    unsigned fault_count;

    /* Unless the outcome is the same: the record at which it ended. */
    struct trace_cursor last;
    /* What the device did in its place, if it diverged: RECORD_END if it did nothing. */
    struct record instead;
    struct error error; /* With the last two outcomes. */
};

void play_device(struct play *play, const struct trace *trace, int device);
void play_free(struct play *play);
