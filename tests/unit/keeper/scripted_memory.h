/*
 * The memory and the disk of scripted_monitor.c's guest. Each step of its work writes a page of one
 * and a block of the other, so the number of steps says what every byte must be.
 */
#pragma once

#include "base/util.h"

struct scripted_memory {
    uint8_t *bytes;
    uint64_t size_bytes;
    bool *used, *dirty; /* For each page. */
    int disk_fd;        /* Or -1. */
    uint64_t memory_steps, disk_steps;
    bool tracks, holds_disks;
    unsigned slow_percent;
};

void scripted_memory_open(struct scripted_memory *memory);
void scripted_memory_work(struct scripted_memory *memory, uint64_t steps);
/* Touches all of its upper half, which the work leaves alone. */
void scripted_memory_bloat(struct scripted_memory *memory);
bool scripted_memory_is_right(const struct scripted_memory *memory);

bool scripted_memory_save(const struct scripted_memory *memory, int fd);
void scripted_memory_load(struct scripted_memory *memory, int fd);

/* Serves the body of a PUT /memory, whose "path" is open as `fd`. Returns whether it could. */
bool scripted_memory_serve(struct scripted_memory *memory, const char *request, int fd);
