/*
 * One nameless file that holds the content of an archive's members, back to back, until the
 * layers are merged; and a way to read any content, from there or from a directory's file.
 */
#pragma once

#include "host/image/tool/folder.h"
#include "host/image/tool/progress.h"
#include "host/image/tool/rootfs.h"

#define SPOOL_MAX_BYTES   (256 * GIB)
#define SPOOL_CHUNK_BYTES (64 * KIB)

struct spool {
    int fd;
    uint64_t size_bytes;
    struct progress *progress; /* Every read counts towards it. */
    struct folder *folder;     /* Where content with a path is. */
};

/* Makes room, which reads as zeros. */
int spool_reserve(struct spool *spool, uint64_t size_bytes, struct content *content,
                  struct error *err);
int spool_write(struct spool *spool, const struct content *content, uint64_t offset,
                const void *bytes, size_t length, struct error *err);

struct reader {
    const struct spool *spool;
    struct content left;
    int fd;            /* -1 for the spool. */
    size_t held_bytes; /* What the next read gives again. */
    char chunk[SPOOL_CHUNK_BYTES];
};

int reader_open(struct reader *reader, const struct spool *spool, const struct content *content,
                struct error *err);
/* Reads a copy of `fd`, which may be a pipe, to its end. */
int reader_open_stream(struct reader *reader, const struct spool *spool, int fd, struct error *err);
/* As reader_next(), which will then give the same again. */
ssize_t reader_peek(struct reader *reader, struct error *err);
/* Returns how many bytes are in `chunk`, and 0 at the end. */
ssize_t reader_next(struct reader *reader, struct error *err);
void reader_close(struct reader *reader);

#define AUTO_READER __attribute__((cleanup(reader_close)))
