/*
 * The error that set-up code returns: one message that names the thing, the cause and the cure.
 * Any thread; nothing here allocates. Every function returns -1, so that a caller can write
 * `return error_set(err, ...)`.
 */
#pragma once

#include "base/util.h"

#define ERROR_MESSAGE_BYTES 1024

enum error_kind {
    ERROR_HOST,      /* The host failed or lacks something. */
    ERROR_CONFIG,    /* What was asked for cannot work. */
    ERROR_ARGUMENTS, /* The command line cannot be understood. */
};

struct error {
    enum error_kind kind;
    char message[ERROR_MESSAGE_BYTES];
};

/* All formats take %m for the text of errno, and errno is kept. */
int error_set(struct error *err, enum error_kind kind, const char *format, ...) PRINTF_LIKE(3);

/* Puts "CONTEXT: " before the message. */
int error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* Spelled out so that static analysis sees the -1 too. */
#define error_host(err, ...)      (error_set(err, ERROR_HOST, __VA_ARGS__), error_failed())
#define error_config(err, ...)    (error_set(err, ERROR_CONFIG, __VA_ARGS__), error_failed())
#define error_arguments(err, ...) (error_set(err, ERROR_ARGUMENTS, __VA_ARGS__), error_failed())

static inline int error_failed(void)
{
    return -1;
}
