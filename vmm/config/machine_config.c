/* The machine as a snapshot holds it, and how it meets what the user gives for a restore. */
#include "vmm/config/schema.h"

#include "base/sparse.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

ssize_t config_save_machine(const struct config *config, char *json, size_t size, struct error *err)
{
    ARENA_SCOPE;
    size_t most = min_u64(size, ARENA_TEXT_BYTES_MAX);
    ssize_t length = arena_format(fields_write(schema_saved, config), json, most);

    if (length < 0)
        return error_config(err,
                            "the machine's description is over the limit of %zu bytes; "
                            "use shorter paths",
                            most);
    return length;
}

static bool lies_beneath(const char *path, const char *directory)
{
    char real[PATH_MAX];

    if (!realpath(directory, real))
        return false;
    size_t length = strcmp(real, "/") == 0 ? 0 : strlen(real);
    return strncmp(path, real, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

/* The jail is not up yet, and whoever wrote the snapshot must not get to pick any file. */
static int check_saved_path(const struct jail_config *jail, const char *path, struct error *err)
{
    char copy[PATH_MAX], real[PATH_MAX];

    if (jail->allow_dir_count == 0)
        return 0;
    snprintf(copy, sizeof(copy), "%s", path);
    if (realpath(path, real) || realpath(dirname(copy), real)) {
        for (unsigned i = 0; i < jail->allow_dir_count; i++) {
            if (lies_beneath(real, jail->allow_dirs[i]))
                return 0;
        }
    }
    return error_config(err,
                        "the snapshot names %.500s, which is beneath no --allow-dir; "
                        "allow its directory, or give the device anew",
                        path);
}

static int check_count(unsigned given, unsigned saved, const char *kind, struct error *err)
{
    if (given != 0 && given != saved)
        return error_config(err,
                            "the number of %s is %u in the snapshot, and %u given; "
                            "give all of them anew, in order, or none",
                            kind, saved, given);
    return 0;
}

/* A flag with no id= numbers its device, which should not cost the device its saved name. */
static void choose_id(char *saved, const char *given, const char *prefix, unsigned index)
{
    char numbered[CONFIG_ID_BYTES];

    snprintf(numbered, sizeof(numbered), "%s%u", prefix, index);
    if (strcmp(given, numbered) != 0)
        memcpy(saved, given, CONFIG_ID_BYTES);
}

static int replace_drive(struct drive_config *saved, const struct drive_config *given,
                         struct error *err)
{
    struct block_config block = given->block;

    if (block.read_only != saved->block.read_only)
        return error_config(err, "disk \"%s\" is %s in the snapshot; give %.500s the same way",
                            saved->id, block.read_only ? "writable" : "read-only", block.path);
    block.ignore_flush = saved->block.ignore_flush; /* The guest has negotiated it. */
    if (!block.serial[0])
        memcpy(block.serial, saved->block.serial, sizeof(block.serial));
    saved->block = block;
    return 0;
}

static int merge_drives(struct config *saved, const struct config *given, struct error *err)
{
    if (check_count(given->drive_count, saved->drive_count, "disks", err) < 0)
        return -1;
    for (unsigned i = 0; i < saved->drive_count; i++) {
        struct drive_config *drive = &saved->drives[i];

        if (given->drive_count == 0) {
            if (check_saved_path(&given->jail, drive->block.path, err) < 0)
                return -1;
            continue;
        }
        if (replace_drive(drive, &given->drives[i], err) < 0)
            return -1;
        drive->block.replaces_placeholder = given->restore.is_template;
        choose_id(drive->id, given->drives[i].id, CONFIG_DRIVE_ID_PREFIX, i);
    }
    return 0;
}

/* The guest has negotiated offloads, which a tap has and passt has not. */
static int check_same_kind(const struct interface_config *saved, enum net_backend given,
                           struct error *err)
{
    bool was_passt = saved->net.backend == NET_PASST;

    if (was_passt != (given == NET_PASST))
        return error_config(err,
                            "interface \"%s\" is on %s in the snapshot; give it the same kind "
                            "of back end",
                            saved->id, was_passt ? "passt" : "a tap");
    return 0;
}

static int replace_interface(struct interface_config *saved, const struct net_config *given,
                             struct error *err)
{
    static const uint8_t no_mac[NET_MAC_BYTES];
    uint8_t mac[NET_MAC_BYTES];

    if (check_same_kind(saved, given->backend, err) < 0)
        return -1;
    memcpy(mac, memcmp(given->mac, no_mac, sizeof(mac)) ? given->mac : saved->net.mac, sizeof(mac));
    saved->net = *given;
    memcpy(saved->net.mac, mac, sizeof(mac));
    return 0;
}

static int override_tap(struct config *saved, const struct tap_override *tap, struct error *err)
{
    int index = config_find_interface(saved, tap->id);

    if (index < 0)
        return error_config(err, "the snapshot has no interface \"%s\" to override", tap->id);
    struct interface_config *interface = &saved->interfaces[index];
    if (check_same_kind(interface, NET_TAP_NAME, err) < 0)
        return -1;
    interface->net.backend = NET_TAP_NAME;
    interface->net.fd = -1;
    memcpy(interface->net.name, tap->name, sizeof(tap->name));
    return 0;
}

static int merge_interfaces(struct config *saved, const struct config *given, struct error *err)
{
    if (given->refuses_saved_interfaces && saved->interface_count > given->interface_count)
        return error_config(err, "the snapshot has a network interface, and was to have none");
    if (check_count(given->interface_count, saved->interface_count, "network interfaces", err) < 0)
        return -1;
    for (unsigned i = 0; i < given->interface_count; i++) {
        if (replace_interface(&saved->interfaces[i], &given->interfaces[i].net, err) < 0)
            return -1;
        choose_id(saved->interfaces[i].id, given->interfaces[i].id, CONFIG_INTERFACE_ID_PREFIX, i);
    }
    for (unsigned i = 0; i < given->restore.tap_count; i++) {
        if (override_tap(saved, &given->restore.taps[i], err) < 0)
            return -1;
    }
    for (unsigned i = given->interface_count; i < saved->interface_count; i++) {
        const struct net_config *net = &saved->interfaces[i].net;

        if (net->backend == NET_TAP_FD)
            return error_config(err,
                                "interface \"%s\" was on a descriptor, which no snapshot "
                                "holds; give it anew",
                                saved->interfaces[i].id);
        if (net->backend == NET_PASST && check_saved_path(&given->jail, net->name, err) < 0)
            return -1;
    }
    return 0;
}

static int merge_vsock(struct config *saved, const struct config *given, struct error *err)
{
    if (!given->has_vsock)
        return saved->has_vsock ? check_saved_path(&given->jail, saved->vsock.path, err) : 0;
    if (!saved->has_vsock)
        return error_config(err, "the snapshot has no vsock device; leave it out");
    snprintf(saved->vsock.path, sizeof(saved->vsock.path), "%s", given->vsock.path);
    if (given->vsock.cid != 0)
        saved->vsock.cid = given->vsock.cid;
    return 0;
}

static int check_machine(const struct config *saved, const struct config *given, struct error *err)
{
    if (given->has_vcpu_count && given->vcpu_count != saved->vcpu_count)
        return error_config(err, "--cpus (vcpu_count) is %u and the snapshot has %u; leave it out",
                            given->vcpu_count, saved->vcpu_count);
    if (given->has_memory_bytes && given->memory_bytes != saved->memory_bytes)
        return error_config(err,
                            "--memory (mem_size_mib) is %" PRIu64 "K and the snapshot has %" PRIu64
                            "K; leave it out",
                            given->memory_bytes / KIB, saved->memory_bytes / KIB);
    if (given->cpu != CONFIG_CPU_HOST && given->cpu != saved->cpu)
        return error_config(err, "--cpu (cpu_template) is %s and the snapshot has %s; leave it out",
                            config_cpu_name(given->cpu), config_cpu_name(saved->cpu));
    if (given->tables != CONFIG_TABLES_AUTO && given->tables != saved->tables)
        return error_config(err, "--tables disagrees with the snapshot; leave it out");

    bool had_console = saved->console.backend != CONSOLE_OFF;
    if (had_console && given->console.backend == CONSOLE_OFF)
        return error_config(err, "the snapshot has a console, which cannot be off; to discard its "
                                 "output, give --console file=/dev/null");
    if (!had_console && given->console.path[0])
        return error_config(err, "the snapshot has no console; leave out --console");
    return 0;
}

static void adopt(struct config *config, const struct config *saved)
{
    config->vcpu_count = saved->vcpu_count;
    config->cpu = saved->cpu;
    config->smt = saved->smt;
    config->memory_bytes = saved->memory_bytes;
    config->tables = saved->tables;
    config->early_console |= saved->early_console;
    if (saved->console.backend == CONSOLE_OFF)
        config->console.backend = CONSOLE_OFF;

    config->drive_count = saved->drive_count;
    memcpy(config->drives, saved->drives, saved->drive_count * sizeof(*saved->drives));
    config->interface_count = saved->interface_count;
    memcpy(config->interfaces, saved->interfaces,
           saved->interface_count * sizeof(*saved->interfaces));
    config->has_vsock = saved->has_vsock;
    memcpy(config->vsock_id, saved->vsock_id, sizeof(config->vsock_id));
    config->vsock = saved->vsock;
    config->restore.loaded = true;
}

static int load(struct config *config, struct config *saved, const char *json, size_t length,
                struct error *err)
{
    ARENA_SCOPE;
    json_t *sections = arena_parse(json, length, err);

    if (!sections || fields_read(schema_saved, sections, saved, FIELDS_PUT, err) < 0)
        return error_prefix(err, "the snapshot's description of its machine is damaged");
    if (check_machine(saved, config, err) < 0 || merge_drives(saved, config, err) < 0 ||
        merge_interfaces(saved, config, err) < 0 || merge_vsock(saved, config, err) < 0)
        return -1;
    adopt(config, saved);
    return config_finish(config, err);
}

int config_load_machine(struct config *config, const char *json, size_t length, struct error *err)
{
    struct config *saved = sparse_alloc(sizeof(*saved));

    if (!saved)
        return error_host(err, "cannot allocate memory: %m");
    int result = load(config, saved, json, length, err);
    munmap(saved, sizeof(*saved));
    return result;
}
