/* base/error.h with the library's further codes, and text that is safe to show. Any thread. */
#pragma once

#include "base/error.h"
#include "host/include/thimble.h"

/* A public code travels in `kind`, above the kinds that base knows. */
#define ERROR_CODE_BASE 16

#define error_coded(err, code, ...)                                                                \
    (error_set(err, (enum error_kind)(ERROR_CODE_BASE + (code)), __VA_ARGS__), error_failed())
#define error_busy(err, ...)  error_coded(err, THIMBLE_ERROR_BUSY, __VA_ARGS__)
#define error_guest(err, ...) error_coded(err, THIMBLE_ERROR_GUEST, __VA_ARGS__)

static inline int error_memory(struct error *err)
{
    return error_host(err, "out of memory");
}

/* For a message from code that knows no public codes. Returns -1. */
static inline int error_blame_guest(struct error *err)
{
    err->kind = (enum error_kind)(ERROR_CODE_BASE + THIMBLE_ERROR_GUEST);
    return -1;
}

enum thimble_error_code error_code(const struct error *err);

/* Hands `err` to the library's caller, whose `error` may be NULL. Returns -1. */
int error_export(const struct error *err, struct thimble_error *error);

/*
 * Copies `length` bytes, or as many as fit, as one line of valid UTF-8. Line breaks and tabs become
 * spaces; other control characters and broken sequences become '?'.
 */
void text_sanitize(char *line, size_t size, const char *text, size_t length);

/* Whether all of it is UTF-8. Of the control characters, only ASCII's may be in it. */
bool text_is_utf8(const char *text);
