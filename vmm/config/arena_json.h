/*
 * Jansson in a fixed arena, so that JSON needs no system call. Control thread only.
 *
 * A function that makes values opens with ARENA_SCOPE. All of them end with that scope, so nobody
 * counts references.
 */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <sys/types.h>

/* What is parsed stays within these, and so within the arena and the stack. */
#define ARENA_TEXT_BYTES_MAX (128 * KIB)
#define ARENA_VALUES_MAX     2048
#define ARENA_DEPTH_MAX      16

size_t arena_enter(void);
void arena_leave(const size_t *mark);

#define ARENA_SCOPE size_t arena_mark __attribute__((cleanup(arena_leave), unused)) = arena_enter()

/* Parses one JSON object, which may follow a byte order mark. */
json_t *arena_parse(const char *text, size_t length, struct error *err);

/* Writes one line of ASCII, with no newline and no NUL. Returns -1 if it does not fit. */
ssize_t arena_format(const json_t *value, char *buffer, size_t size);

/* A string from any bytes: those that are not UTF-8 become question marks. */
json_t *arena_text(const char *text);
