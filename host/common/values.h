/* The syntax of the options' values. Any thread. */
#pragma once

#include "host/common/own_paths.h"

#include <netinet/in.h>
#include <sys/socket.h>

#define GUEST_NAME_MAX_BYTES 63
/* Of a path, of the kernel's arguments, and of any other text but the next two. */
#define VALUE_MAX_BYTES (PATH_MAX - 1)
#define RULE_MAX_BYTES  100
/* Of NAME=VALUE. Linux starts no program with a longer one. */
#define VARIABLE_MAX_BYTES (128 * KIB - 1)

/* A value on its way into a configuration. */
struct value {
    const char *text; /* A check may point this at `storage`, to give the form that is kept. */
    const char *base; /* Where a relative path starts; NULL for the working directory. */
    char storage[2 * PATH_MAX];
};

int check_guest_name(const char *name, struct error *err);

int value_any_text(struct value *value, struct error *err);
int value_name(struct value *value, struct error *err);
int value_path(struct value *value, struct error *err);
int value_guest_path(struct value *value, struct error *err);
int value_not_empty(struct value *value, struct error *err);
int value_disk(struct value *value, struct error *err);
int value_net(struct value *value, struct error *err);
int value_address(struct value *value, struct error *err);
int value_address_with_prefix(struct value *value, struct error *err);
int value_forward(struct value *value, struct error *err);
int value_cpu(struct value *value, struct error *err);
int value_jail(struct value *value, struct error *err);
/* NAME=VALUE. A bare NAME takes this process's value. */
int value_variable(struct value *value, struct error *err);

int parse_switch(const char *text, bool *on, struct error *err);
/* parse_time(), but more than nothing. */
int parse_duration(const char *text, uint64_t *time_ms, struct error *err);

/* FILE[,ro][,direct][,raw] */
struct disk_spec {
    char path[PATH_MAX];
    bool read_only, direct, raw;
};
int parse_disk(const char *text, struct disk_spec *disk, struct error *err);

/* guest:PLACE=host:PLACE or host:PLACE=guest:PLACE; the first listens. */
struct forward_spec {
    bool guest_listens;
    uint16_t guest_port; /* 0 if it is a path. */
    char guest_path[sizeof(struct sockaddr_storage)];
    char host_text[PATH_MAX];
    union {
        struct sockaddr any; /* Of family AF_UNIX if `host_text` is a path. */
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } host;
};
int parse_forward(const char *text, struct forward_spec *forward, struct error *err);
/* Sets `host` to `port` of the address that `length` bytes spell: IPv4, [IPv6] or localhost. */
int parse_host_address(const char *text, size_t length, uint16_t port, struct forward_spec *forward,
                       struct error *err);

/* What follows `prefix` in `text`, or NULL if it does not start so. */
const char *skip_prefix(const char *text, const char *prefix);
/* The length of the byte order mark that a text in UTF-8 starts with, or 0. */
size_t byte_order_mark_bytes(const char *text);
