/* Names for the numbers in a report. They select nothing: a number with no name is shown as it is.
 */
#pragma once

#include <jansson.h>

enum name_group {
    NAME_FEATURE,
    NAME_QUEUE,
    NAME_REQUEST,
    NAME_RING_OPERATION,
    NAME_RING_REGISTER,
    NAME_RING_FLAG,
    NAME_LIMIT,
};

/* `device_id` is virtio's, or 0. */
json_t *name_of(enum name_group group, unsigned device_id, unsigned number);

/* A string of any bytes. */
json_t *text_of(const char *text);
