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

#include <sys/types.h>

#define CONFIG_VCPUS_MAX      32
#define CONFIG_DRIVES_MAX     24
#define CONFIG_NETS_MAX       8
#define CONFIG_DEVICES_MAX    (CONFIG_DRIVES_MAX + CONFIG_NETS_MAX + 2)
#define CONFIG_ALLOW_DIRS_MAX 16
#define CONFIG_ID_BYTES       65
#define CONFIG_TAP_NAME_BYTES 16
#define CONFIG_CMDLINE_BYTES  4096

#define CONFIG_ANNOTATION_BYTES (32 * KIB)
#define CONFIG_PROPERTIES_BYTES KIB
#define CONFIG_KEPT_TEXT_BYTES  (32 * KIB)

/* A device from a flag with no id= is called by one of these and its place, from 0. */
#define CONFIG_DRIVE_ID_PREFIX     "disk"
#define CONFIG_INTERFACE_ID_PREFIX "net"

#define CONFIG_DEFAULT_CID 3

/* The version of Firecracker's API that the monitor speaks. */
#define FIRECRACKER_API_VERSION "1.16.0"

enum config_tables {
    CONFIG_TABLES_AUTO,
    CONFIG_TABLES_DT,
    CONFIG_TABLES_ACPI
};

/* The guest's CPU features. Those from C3 on are Firecracker's static templates. */
enum config_cpu {
    CONFIG_CPU_HOST,
    CONFIG_CPU_V2,
    CONFIG_CPU_V3,
    CONFIG_CPU_C3,
    CONFIG_CPU_T2,
    CONFIG_CPU_T2S,
    CONFIG_CPU_T2CL,
    CONFIG_CPU_T2A,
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

/* Another tap for the saved interface of this id, which keeps its MAC, filter and limits. */
struct tap_override {
    char id[CONFIG_ID_BYTES];
    char name[CONFIG_TAP_NAME_BYTES];
};

/* Where a guest is restored from; state_path is empty for a boot. */
struct restore_config {
    char state_path[PATH_MAX], memory_path[PATH_MAX];
    bool has_handler; /* memory_path is the socket of a process that serves page faults. */
    bool resume;
    bool clock_realtime; /* Advance the guest's clock by the time since the snapshot. */
    bool is_template;    /* Its disks were placeholders, which the guest has not read. */
    struct tap_override taps[CONFIG_NETS_MAX];
    unsigned tap_count;
    bool loaded; /* config_load_machine() has been through. */
};

struct logger_config {
    bool has_level;
    enum log_level level;
    bool show_level, show_origin;
    char path[PATH_MAX]; /* Empty for stderr. */
};

struct metrics_config {
    bool emit_id;
    char properties[CONFIG_PROPERTIES_BYTES]; /* A JSON object for each line, or empty. */
    char path[PATH_MAX];
};

/* What Firecracker's jailer says of its own start, for the start event. */
struct jailer_times {
    uint64_t start_us, start_cpu_us, parent_cpu_us;
};

struct config {
    char id[CONFIG_ID_BYTES];
    /* The program has Firecracker's name, and follows it where the two would differ. */
    bool as_firecracker;
    char kernel_path[PATH_MAX], initrd_path[PATH_MAX]; /* Empty if not given. */
    char cmdline[CONFIG_CMDLINE_BYTES];
    enum config_tables tables;
    bool early_console;

    unsigned vcpu_count;
    enum config_cpu cpu;
    bool smt;
    uint64_t memory_bytes; /* A whole number of host pages, or of 2 MiB with huge_pages. */
    bool huge_pages;
    bool track_dirty_pages;
    bool has_vcpu_count, has_memory_bytes; /* They were given, so a snapshot must agree. */

    struct drive_config drives[CONFIG_DRIVES_MAX]; /* In the guest's order. */
    unsigned drive_count;
    struct interface_config interfaces[CONFIG_NETS_MAX];
    unsigned interface_count;
    bool refuses_saved_interfaces; /* A snapshot must not get to pick a link. */
    bool has_vsock;
    char vsock_id[CONFIG_ID_BYTES];
    struct vsock_config vsock; /* A CID of 0 is left open until config_finish(). */
    struct console_config console;

    struct restore_config restore;
    struct jail_config jail;
    uint64_t timeout_ms; /* 0 for none. */
    int owner_fd;        /* The guest is stopped when this reaches its end; -1 for none. */
    const char *api_socket, *events_path, *prefault_path;
    bool start_now; /* False if the API is to say when. */

    struct jailer_times jailer;
    struct logger_config logger;
    struct metrics_config metrics;
    char annotation[CONFIG_ANNOTATION_BYTES]; /* A JSON object for the start event, or empty. */

    size_t kept_bytes;
    char kept_text[CONFIG_KEPT_TEXT_BYTES]; /* What the pointers above point to. */
};

/* Sets the defaults in a zeroed configuration. */
void config_init(struct config *config);

/* For undoing a change: copy away, then back. Pages that are zero in both stay untouched. */
void config_copy(struct config *to, const struct config *from);

const char *config_cpu_name(enum config_cpu cpu);

/* The index of the drive or interface with this id, or -1. */
int config_find_drive(const struct config *config, const char *id);
int config_find_interface(const struct config *config, const char *id);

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
