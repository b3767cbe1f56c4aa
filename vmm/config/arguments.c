/* The command line. Each flag becomes a piece of JSON, and so passes the same checks. */
#include "vmm/config/flag.h"
#include "vmm/config/schema.h"

#include "base/io.h"
#include "base/sparse.h"
#include "base/units.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

/* Where Firecracker's clients look when they name no socket. */
#define FIRECRACKER_SOCKET "/run/firecracker.socket"

/* clang-format off */
static const struct flag disk_options[] = {
    {"ro", NULL, "read-only", "is_read_only", FLAG_TRUE},
    {"direct", NULL, "bypass the host's page cache", "direct", FLAG_TRUE},
    {"raw", NULL, "use it even if it looks like another format", "raw", FLAG_TRUE},
    {"serial", "TEXT", "the serial number that the guest reads", "serial", FLAG_TEXT},
    {"engine", "ENGINE", "auto, io_uring or sync", "io_engine", FLAG_TEXT},
    {"bandwidth", "SIZE", "at most this much a second", "rate_limiter.bandwidth", FLAG_BYTE_RATE},
    {"ops", "N", "at most N requests a second", "rate_limiter.ops", FLAG_RATE},
    {"id", "ID", "its name in the API and in metrics", "drive_id", FLAG_TEXT},
    {NULL},
};

static const struct flag net_options[] = {
    {"mac", "MAC", "the guest's address (default: a random one)", "guest_mac", FLAG_TEXT},
    {"filter", NULL, "let the guest send only what allow= names", "egress", FLAG_EMPTY},
    {"allow", "RULE", "CIDR[:PORTS] or public[:PORTS]; repeatable", "egress.allow", FLAG_ITEM},
    {"source", "ADDRESS", "the guest's own, which allow= needs; repeatable", "egress.sources", FLAG_ITEM},
    {"rx-bandwidth", "SIZE", "at most this much a second to the guest",
     "rx_rate_limiter.bandwidth", FLAG_BYTE_RATE},
    {"tx-bandwidth", "SIZE", "at most this much a second from the guest",
     "tx_rate_limiter.bandwidth", FLAG_BYTE_RATE},
    {"rx-ops", "N", "at most N frames a second to the guest", "rx_rate_limiter.ops", FLAG_RATE},
    {"tx-ops", "N", "at most N frames a second from the guest", "tx_rate_limiter.ops", FLAG_RATE},
    {"id", "ID", "its name in the API and in metrics", "iface_id", FLAG_TEXT},
    {NULL},
};

static const struct flag vsock_options[] = {
    {"cid", "N", "the guest's context ID (default: 3)", "guest_cid", FLAG_NUMBER},
    {NULL},
};
/* clang-format on */

static int read_section(struct config *config, const char *name, json_t *value, struct error *err)
{
    return field_read(fields_find(schema_sections, name), value, config, FIELDS_PATCH, err);
}

static void set_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, json_string_nocheck(text));
}

static int add_device(struct config *config, const char *section, json_t *device,
                      const char *id_key, const char *prefix, unsigned place, struct error *err)
{
    char id[CONFIG_ID_BYTES];

    snprintf(id, sizeof(id), "%s%u", prefix, place);
    if (!json_object_get(device, id_key))
        set_text(device, id_key, id);
    return read_section(config, section, json_pack("[o]", device), err);
}

static int handle_disk(struct config *config, const char *text, struct error *err)
{
    json_t *drive = json_object();
    const char *path = flag_peel(disk_options, text, true, drive, err);

    if (!path)
        return -1;
    set_text(drive, "path_on_host", path);
    return add_device(config, "drives", drive, "drive_id", CONFIG_DRIVE_ID_PREFIX,
                      config->drive_count, err);
}

static int handle_net(struct config *config, const char *text, struct error *err)
{
    static const struct flag backends[] = {
        {"tap", .key = "host_dev_name", FLAG_TEXT},
        {"fd", .key = "tap_fd", FLAG_NUMBER},
        {"passt", .key = "passt_socket", FLAG_TEXT},
        {NULL},
    };
    const struct flag *backend = flag_find(backends, text);
    const char *equals = strchr(text, '=');
    json_t *interface = json_object();

    if (strcmp(text, "none") == 0) {
        config->refuses_saved_interfaces = true;
        return 0;
    }
    if (!backend || !equals)
        return error_arguments(err, "must begin with tap=NAME, fd=N or passt=SOCKET");
    const char *name = flag_peel(net_options, equals + 1, true, interface, err);
    if (!name || flag_store(backend, name, interface, err) < 0)
        return -1;
    return add_device(config, "network-interfaces", interface, "iface_id",
                      CONFIG_INTERFACE_ID_PREFIX, config->interface_count, err);
}

static int handle_vsock(struct config *config, const char *text, struct error *err)
{
    json_t *vsock = json_object();
    const char *path = flag_peel(vsock_options, text, false, vsock, err);

    if (!path)
        return -1;
    set_text(vsock, "uds_path", path);
    return read_section(config, "vsock", vsock, err);
}

static int handle_console(struct config *config, const char *text, struct error *err)
{
    json_t *console = json_object();
    size_t length = strcspn(text, "=");

    json_object_set_new(console, "backend", json_stringn_nocheck(text, length));
    if (text[length])
        set_text(console, "path", text + length + 1);
    return read_section(config, "console", console, err);
}

static int handle_restore(struct config *config, const char *text, struct error *err)
{
    json_t *restore = json_pack("{sbsb}", "resume_vm", true, "clock_realtime", true);

    set_text(restore, "snapshot_dir", text);
    return read_section(config, "restore", restore, err);
}

/* The guest's time since its boot must not count the template's age. */
static int handle_template(struct config *config, const char *text, struct error *err)
{
    int result = handle_restore(config, text, err);

    config->restore.clock_realtime = false;
    config->restore.is_template = true;
    return result;
}

static int handle_load(struct config *config, const char *text, struct error *err)
{
    int result = handle_restore(config, text, err);

    config->restore.resume = false;
    return result;
}

static int handle_owner_fd(struct config *config, const char *text, struct error *err)
{
    uint64_t fd;

    if (parse_number(text, 0, INT_MAX, &fd, err) < 0)
        return -1;
    if (fcntl((int)fd, F_GETFD) < 0)
        return error_arguments(err, "that descriptor is not open; pass it without close-on-exec");
    config->owner_fd = (int)fd;
    return 0;
}

static int read_config_file(struct config *config, const char *path, struct error *err)
{
    ARENA_SCOPE;
    const size_t size = ARENA_TEXT_BYTES_MAX + 1; /* One more, to tell a file that is too large. */
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    char *text = fd < 0 ? NULL : sparse_alloc(size);
    ssize_t length = text ? read_full(fd, text, size) : -1;
    int result = length < 0 ? error_config(err, "cannot read it: %m; name a JSON file")
                            : schema_read_text(config, text, (size_t)length, err);

    if (text)
        munmap(text, size);
    if (result == 0)
        return 0;
    err->kind = ERROR_CONFIG;
    return error_prefix(err, "configuration file %s", path);
}

/* clang-format off */
/* One with no help is Firecracker's, and is there for its clients. */
static const struct flag flags[] = {
    {"kernel", "FILE", "a vmlinux, bzImage or arm64 Image (default: Thimble's own)",
     "boot-source.kernel_image_path", FLAG_TEXT},
    {"initrd", "FILE", "an initial RAM disk", "boot-source.initrd_path", FLAG_TEXT},
    {"cmdline", "TEXT", "the kernel's arguments", "boot-source.boot_args", FLAG_TEXT},
    {"tables", "KIND", "describe the machine by dt or acpi (default: auto)", "boot-source.tables",
     FLAG_TEXT},
    {"early-console", NULL, "show what a kernel prints before its console works",
     "boot-source.early_console", FLAG_TRUE},
    {"restore", "DIR", "resume the snapshot in DIR instead of booting", .handle = handle_restore},
    {"template", "DIR", "the same, but its clock has stood still and disks may differ in size",
     .handle = handle_template},
    {"load", "DIR", "as --restore, but stay paused until the API resumes it", .handle = handle_load},
    {"prefault", "FILE", "in a restore, first copy the pages that FILE lists",
     "monitor.prefault_path", FLAG_TEXT},

    {"cpus", "N", "1 to 32 vCPUs (default: 1)", "machine-config.vcpu_count", FLAG_NUMBER},
    {"cpu", "LEVEL", "the CPU's features: host (default), x86-64-v2 or x86-64-v3",
     "machine-config.cpu_template", FLAG_TEXT},
    {"memory", "SIZE", "the guest's memory (default: 128M)", "machine-config.mem_size_bytes",
     FLAG_SIZE},
    {"hugepages", NULL, "use the host's reserved 2 MiB pages", .effect = FLAG_HUGE_PAGES},
    {"track-dirty-pages", NULL, "make diff snapshots possible", "machine-config.track_dirty_pages",
     FLAG_TRUE},

    {"disk", "FILE", "add a raw image or a block device", .options = disk_options, handle_disk},
    {"net", "BACKEND", "add a link: tap=NAME, fd=N or passt=SOCKET", .options = net_options,
     handle_net},
    {"vsock", "SOCKET", "add a vsock device behind this Unix socket", .options = vsock_options,
     handle_vsock},
    {"console", "WHERE", "stdio (default), off, file=FILE or socket=SOCKET",
     .handle = handle_console},

    {"config-file", "FILE", "read JSON first; flags add to it and override it",
     .effect = FLAG_CONFIG_FILE},
    {"api-sock", "SOCKET", "serve the control API", "monitor.api_socket", FLAG_TEXT},
    {"no-api", NULL, "serve no API, whatever else says so", .effect = FLAG_NO_API},
    {"timeout", "TIME", "stop the guest after this long", "monitor.timeout_ms", FLAG_TIME},
    {"owner-fd", "N", "stop the guest when this descriptor reaches its end",
     .handle = handle_owner_fd},

    {"jail", "MODE", "auto (default), or strict to insist on every layer", "jail.mode", FLAG_TEXT},
    {"allow-dir", "DIR", "where API paths may lie after the start; repeatable", "jail.allow_dirs",
     FLAG_ITEM},
    {"uid", "N", "run as this user", "jail.uid", FLAG_NUMBER},
    {"gid", "N", "run as this group", "jail.gid", FLAG_NUMBER},
    {"netns", "PATH", "open taps in this network namespace", "jail.netns", FLAG_TEXT},
    {"cgroup", "DIR", "join this cgroup (v2)", "jail.cgroup", FLAG_TEXT},

    {"id", "ID", "the guest's name in events and in the API", "monitor.id", FLAG_TEXT},
    {"events", "FILE", "append events as JSON lines", "monitor.events_path", FLAG_TEXT},
    {"annotation", "JSON", "an object to record in the start event", "monitor.annotation",
     FLAG_JSON},
    {"metrics-path", "FILE", "append metrics as JSON lines", "metrics.metrics_path", FLAG_TEXT},
    {"log-path", "FILE", "append the log here instead of stderr", "logger.log_path", FLAG_TEXT},
    {"level", "LEVEL", "log at off, error, warning, info or debug", "logger.level", FLAG_TEXT},
    {"show-level", NULL, "name the level on every log line", "logger.show_level", FLAG_TRUE},
    {"version", NULL, "print the version", .effect = FLAG_VERSION},
    {"help", NULL, "print this", .effect = FLAG_HELP},

    {"show-log-origin", NULL, NULL, "logger.show_log_origin", FLAG_TRUE},
    {"module", "NAME", NULL, "logger.module", FLAG_TEXT},
    {"metadata", "FILE", NULL, "mmds-config", FLAG_TEXT},
    {"start-time-us", "N", NULL, "monitor.start_time_us", FLAG_NUMBER},
    {"start-time-cpu-us", "N", NULL, "monitor.start_time_cpu_us", FLAG_NUMBER},
    {"parent-cpu-time-us", "N", NULL, "monitor.parent_cpu_time_us", FLAG_NUMBER},
    {"no-seccomp", .effect = FLAG_NO_SECCOMP},
    {"seccomp-filter", "FILE", .refusal = "Thimble's filters are built in; leave it out"},
    {"enable-pci", .refusal = "Thimble's devices are on virtio-mmio only; leave it out"},
    {"boot-timer", .refusal = "Thimble has no boot timer device; --events has the boot's phases"},
    {"http-api-max-payload-size", "N", .refusal = "the limit is fixed; leave it out"},
    {"mmds-size-limit", "N", .refusal = "Thimble has no MMDS; leave it out"},
    {NULL},
};
/* clang-format on */

/* Takes one flag and its argument from argv[*next] on. */
static const struct flag *take_flag(char **argv, int *next, const char **text, struct error *err)
{
    const char *word = argv[(*next)++];
    const char *name = strcmp(word, "-h") == 0 ? "help" : word + strspn(word, "-");
    const struct flag *flag = word[0] == '-' ? flag_find(flags, name) : NULL;
    const char *equals = strchr(name, '=');

    if (word[0] != '-')
        error_arguments(err, "\"%.80s\" follows no flag; see --help", word);
    else if (!flag && !flag_nearest(flags, name))
        error_arguments(err, "unknown flag %.80s; --help lists them all", word);
    else if (!flag)
        error_arguments(err, "unknown flag %.80s; the nearest is --%s, and --help lists them all",
                        word, flag_nearest(flags, name));
    else if (!flag->argument && equals)
        error_arguments(err, "--%s takes no value", flag->name);
    else if (flag->argument && !equals && !argv[*next])
        error_arguments(err, "write --%s %s", flag->name, flag->argument);
    else {
        *text = equals ? equals + 1 : flag->argument ? argv[(*next)++] : "";
        return flag;
    }
    return NULL;
}

static int apply_key(struct config *config, const struct flag *flag, const char *text,
                     struct error *err)
{
    json_t *sections = json_object();

    if (flag_store(flag, text, sections, err) < 0)
        return -1;
    void *only = json_object_iter(sections);
    return read_section(config, json_object_iter_key(only), json_object_iter_value(only), err);
}

static int apply_flag(struct config *config, const struct flag *flag, const char *text,
                      struct error *err)
{
    ARENA_SCOPE;
    int result = flag->refusal  ? error_arguments(err, "%s", flag->refusal)
                 : flag->handle ? flag->handle(config, text, err)
                 : flag->key    ? apply_key(config, flag, text, err)
                                : 0;

    if (result == 0)
        return 0;
    err->kind = ERROR_ARGUMENTS;
    return error_prefix(err, "--%s%s%.200s", flag->name, *text ? " " : "", text);
}

static void print_help(void)
{
    puts("Usage: thimble-vmm [FLAG]...\n\n"
         "Runs one Linux guest under KVM. With --api-sock and no --kernel, --restore or\n"
         "--config-file, it waits for the API to configure and start it.\n\nFlags:");
    flags_print(flags);
    puts(
        "\nA SIZE takes K, M or G, and is MiB without. A TIME takes ms, s, m or h, and is seconds\n"
        "without. If a path ends in what looks like an option, put a comma after it.");
}

/* Some clients read the second word as Firecracker's version. */
static void print_version(bool as_firecracker)
{
    if (as_firecracker)
        puts("Firecracker v" FIRECRACKER_API_VERSION " API of thimble-vmm " THIMBLE_VERSION);
    else
        puts("thimble-vmm " THIMBLE_VERSION);
}

int config_from_arguments(struct config *config, int argc, char **argv, struct error *err)
{
    bool as_firecracker = argc > 0 && strstr(basename(argv[0]), "firecracker");
    const char *effects[FLAG_EFFECTS] = {NULL}; /* The argument of each flag that has one. */
    const struct flag *flag;
    const char *text;

    for (int next = 1; next < argc;) {
        if (!(flag = take_flag(argv, &next, &text, err)))
            return -1;
        effects[flag->effect] = text;
    }
    if (effects[FLAG_HELP] || effects[FLAG_VERSION]) {
        effects[FLAG_HELP] ? print_help() : print_version(as_firecracker);
        return 1;
    }

    config_init(config);
    config->as_firecracker = as_firecracker;
    if (as_firecracker)
        config->api_socket = FIRECRACKER_SOCKET;
    if (effects[FLAG_CONFIG_FILE] && read_config_file(config, effects[FLAG_CONFIG_FILE], err) < 0)
        return -1;
    for (int next = 1; next < argc;) {
        if (!(flag = take_flag(argv, &next, &text, err)) || apply_flag(config, flag, text, err) < 0)
            return -1;
    }

    if (effects[FLAG_NO_SECCOMP])
        log_warning("--no-seccomp: Thimble keeps its filters");
    if (effects[FLAG_NO_API])
        config->api_socket = NULL;
    config->huge_pages |= effects[FLAG_HUGE_PAGES] != NULL;
    config->start_now = !config->api_socket || effects[FLAG_CONFIG_FILE] ||
                        config->kernel_path[0] || config->restore.state_path[0];
    return 0;
}
