/* Bytes that a non-blocking descriptor has not yet taken. The writer bounds how many. */
#pragma once

#include "base/util.h"

struct send_queue {
    char *data;
    size_t start;
    size_t length;
    size_t capacity;
};

/* Writes what `fd` takes now and keeps the rest. These two fail only if it will take no more. */
int backlog_write(struct send_queue *backlog, int fd, const void *bytes, size_t length);
int backlog_flush(struct send_queue *backlog, int fd);

void backlog_free(struct send_queue *backlog);
