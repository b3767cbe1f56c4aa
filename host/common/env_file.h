/*
 * --env-file: a variable on each line, as Docker reads it. Where Docker and the readers of .env
 * files would give different values, the line is refused; only plain quotes are removed. Any part
 * of a line may be a secret, so no message quotes one. Any thread.
 */
#pragma once

#include "protocol/wire.h"

#define ENV_FILE_MAX_BYTES MIB
/* The key of a file's variables. They are kept apart from "env", which overrides them. */
#define ENV_FILE_KEY "file_env"

/* Adds each NAME=VALUE to the frame being built, or on failure none. */
int env_file_read(const char *path, struct wire_buffer *buffer, struct error *err);
