/* Turns the host's OCI configuration into the one that crun applies in the guest. */
#pragma once

#include "host/runtime/grants.h"

/* The tmpfs that stands for the engine's /dev/shm. Its name is empty if there is none. */
struct shared_memory {
    char name[GRANT_NAME_BYTES], size_bytes[sizeof("18446744073709551615")];
};

/* Grants the container its root and its volumes too. `config` has passed oci_check(). */
json_t *oci_translate(const json_t *config, struct grants *grants, struct shared_memory *memory,
                      struct error *err);
json_t *oci_translate_process(const json_t *process);
json_t *oci_translate_resources(const json_t *resources);

/* oci_mounts.c */
json_t *oci_translate_mounts(const json_t *mounts, struct grants *grants,
                             struct shared_memory *memory, struct error *err);
