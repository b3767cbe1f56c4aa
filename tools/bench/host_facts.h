/* What a result records of the host and its files. */
#pragma once

#include "host/cli/host_file.h"
#include "host/image/tool/digest.h"

#include <jansson.h>

/* The result's "host". */
json_t *host_describe(void);

/* The kind of file system that holds `path`, such as "tmpfs", or "other". */
const char *host_file_system(const char *path);

int host_hash_file(const char *path, char sha256[DIGEST_HEX_BYTES], struct error *err);

/* The first word of `PROGRAM --version` that is a version number, or "". */
int host_program_version(const char *program, char *version, size_t size, struct error *err);
