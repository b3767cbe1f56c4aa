/*
 * The options of a guest. Flags, a policy file and thimble_config_set() all add fields to one
 * frame, which the keeper reads into `struct settings`. Any thread.
 */
#pragma once

#include "host/common/public_error.h"
#include "protocol/wire.h"

#define SETTINGS_CPUS_MAX 32

/* How often an option may be repeated. The monitor's filter has room for the middle two. */
#define SETTINGS_DISKS_MAX     16
#define SETTINGS_FORWARDS_MAX  64
#define SETTINGS_RULES_MAX     64
#define SETTINGS_ADDRESSES_MAX 4
#define SETTINGS_PATTERNS_MAX  64
#define SETTINGS_ENV_MAX       10000
#define SETTINGS_ENV_FILES_MAX 64

/*
 * No option, so that only thimble-runtime can ask for it. The guest's share keeps owners, and its
 * tap is not filtered. The value is the cgroup.procs that the builder of a template joins, so that
 * the pod neither pays for it nor ends it.
 */
#define SETTINGS_POD_KEY "pod"

/* The values of a repeated option, in order. */
struct text_list {
    const char **items;
    size_t count;
};

/* What was not given is NULL, 0 or empty. The texts point into the frame. */
struct settings {
    const char *name, *rootfs, *from, *kernel, *cmdline, *init, *hostname;
    uint64_t cpus, memory_bytes, scratch_bytes, copy_limit_bytes;
    const char *cpu, *initrd, *cloud_init;
    const char *image, *pull;
    const char *workspace;
    struct text_list disks;
    struct text_list volumes, hide, protect;
    uint64_t timeout_ms, idle_sleep_ms;
    const char *net;
    struct text_list deny, secrets;
    struct text_list allow, addresses, gateways, dns, forwards;
    struct text_list published, labels, env_files;
    const char *trace;
    uint64_t trace_limit_bytes;
    struct text_list env;
    const char *workdir, *user;
    const char *events, *console, *cgroup, *jail;
    bool track_dirty_pages, cold;
    const char *pod; /* See SETTINGS_POD_KEY. */
};

/* Fails, with a near name if there is one, if there is no such option. */
const struct thimble_option *settings_find(const char *name, struct error *err);
bool settings_is_list(const struct thimble_option *option);
/* Whether what follows "=" in its values must not be shown. */
bool settings_is_private(const struct thimble_option *option);
/* Adds values that have been checked already. */
void settings_add_list(struct wire_buffer *buffer, const char *name, const struct text_list *list);
/* Whether it takes a text, as opposed to a quantity or a truth value. */
bool settings_is_text(const struct thimble_option *option);

/*
 * Checks a value and adds it to the frame being built. A relative path starts at `base`, or if that
 * is NULL at the working directory.
 */
int settings_add(struct wire_buffer *buffer, const struct thimble_option *option, const char *text,
                 const char *base, struct error *err);

/* Adds those of a parent's options that its fork inherits, but for any that is among `given`. */
void settings_inherit(struct wire_buffer *buffer, const struct frame *parent,
                      const struct frame *given);

/* Reads what settings_add() wrote, and checks that the options fit together. */
int settings_read(const struct frame *frame, struct settings *settings, struct error *err);
void settings_free(struct settings *settings);
