/* Reads a bundle's config.json, and refuses by name what a guest cannot honour. */
#pragma once

#include "host/common/public_error.h"

#include <jansson.h>

/* Reads a JSON object; "-" is stdin. A number from 2^63 on comes back as its 64 bits, negative. */
json_t *oci_read(const char *path, struct error *err);

/* What lies at a path such as "linux.resources.memory", or NULL. */
json_t *oci_at(const json_t *json, const char *path);
const char *oci_text(const json_t *json, const char *path);
json_int_t oci_number(const json_t *json, const char *path);
bool oci_text_is(const json_t *json, const char *path, const char *text);
/* Whether an array has that string. */
bool oci_lists(const json_t *array, const char *text);

/* The entry of "linux.namespaces" with that type, or NULL. */
json_t *oci_namespace(const json_t *config, const char *type);
/* Whether it is a pod's first container, to which the engine gives no limits of its own. */
bool oci_is_sandbox(const json_t *config);

/* The path of the guest's device with these numbers, if it does what the host's does; or NULL. */
const char *oci_guest_device(json_int_t major, json_int_t minor);

int oci_check(const json_t *config, struct error *err);
int oci_check_process(const json_t *process, struct error *err);
int oci_check_resources(const json_t *resources, struct error *err);
