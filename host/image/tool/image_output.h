/* Writes thimble-image's results to stdout, in the form that the request asks for. */
#pragma once

#include "base/error.h"
#include "host/image/tool/image_request.h"

#include <jansson.h>

/* Takes over `fields`, which is NULL if memory ran out. */
int image_output_fields(const struct image_request *request, json_t *fields, struct error *err);

/* Sends the open image, for --send. */
int image_output_descriptor(int fd, const char *path, struct error *err);

int image_output_description(const struct image_request *request, int fd, const char *path,
                             struct error *err);
