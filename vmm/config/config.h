/*
 * The one configuration that flags, a configuration file and the API all fill. Control thread only.
 * It is large and mostly untouched: allocate it zeroed, and never copy it whole.
 */
#pragma once

#include "base/log.h"
#include "devices/block.h"
#include "devices/console.h"
#include "devices/net.h"
#include "devices/vsock.h"

#define CONFIG_VCPUS_MAX      32
#define CONFIG_DRIVES_MAX     24
#define CONFIG_NETS_MAX       8
#define CONFIG_DEVICES_MAX    (CONFIG_DRIVES_MAX + CONFIG_NETS_MAX + 2)
#define CONFIG_ALLOW_DIRS_MAX 16
#define CONFIG_ID_BYTES       65
#define CONFIG_CMDLINE_BYTES  4096

enum config_tables {
    CONFIG_TABLES_AUTO,
    CONFIG_TABLES_DT,
    CONFIG_TABLES_ACPI
};

struct drive_config {
    char id[CONFIG_ID_BYTES];
    bool is_root; /* It becomes the first disk, and gives root= unless the command line has one. */
    char partuuid[CONFIG_ID_BYTES];
    struct block_config block;
};

struct interface_config {
    char id[CONFIG_ID_BYTES];
    struct net_config net; /* config_finish() draws a MAC where none was given. */
};

struct jail_config {
    bool strict;
    bool has_uid, has_gid;
    uint32_t uid, gid;
    const char *netns, *cgroup; /* Paths, or NULL. */
    const char *allow_dirs[CONFIG_ALLOW_DIRS_MAX];
    unsigned allow_dir_count;
};

/* Where a guest is restored from; state_path is empty for a boot. */
struct restore_config {
    char state_path[PATH_MAX], memory_path[PATH_MAX];
    bool resume;
    bool clock_realtime; /* Advance the guest's clock by the time since the snapshot. */
};

struct config {
    char id[CONFIG_ID_BYTES];
    char kernel_path[PATH_MAX], initrd_path[PATH_MAX]; /* Empty if not given. */
    char cmdline[CONFIG_CMDLINE_BYTES];
    enum config_tables tables;
    bool early_console;

    unsigned vcpu_count;
    bool smt;
    uint64_t memory_bytes; /* A whole number of host pages, or of 2 MiB with huge_pages. */
    bool huge_pages;
    bool track_dirty_pages;

    struct drive_config drives[CONFIG_DRIVES_MAX]; /* In the guest's order. */
    unsigned drive_count;
    struct interface_config interfaces[CONFIG_NETS_MAX];
    unsigned interface_count;
    bool has_vsock;
    struct vsock_config vsock;
    struct console_config console;

    struct restore_config restore;
    struct jail_config jail;
    uint64_t timeout_ms; /* 0 for none. */
    int owner_fd;        /* The guest is stopped when this reaches its end; -1 for none. */
    const char *api_socket, *events_path;
    bool start_now; /* False if the API is to say when. */
};

/*
 * Sets the defaults, then reads the flags and the file that they name. Returns 1 if it answered
 * --help or --version, so that nothing is left to do.
 */
int config_from_arguments(struct config *config, int argc, char **argv, struct error *err);

/* The checks on the whole, just before a start; fills in what was left open. May be repeated. */
int config_finish(struct config *config, struct error *err);

/* Writes the machine and its drives, interfaces and vsock for a snapshot. Returns the length. */
ssize_t config_save_machine(const struct config *config, char *json, size_t size,
                            struct error *err);

/*
 * Takes the machine from config_save_machine()'s untrusted text. Drives, interfaces and a vsock
 * that `config` already holds replace the saved back ends; the console's back end is never saved.
 */
int config_load_machine(struct config *config, const char *json, size_t length, struct error *err);
