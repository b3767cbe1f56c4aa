/* Defaults, and the checks on the configuration as a whole. */
#include "vmm/config/config.h"

#include <string.h>
#include <sys/random.h>

#define DEFAULT_ID           "anonymous-instance"
#define DEFAULT_MEMORY_BYTES (128 * MIB)
#define HUGE_PAGE_BYTES      (2 * MIB)
#define COPY_BLOCK_BYTES     256
#define MAC_LOCAL_UNICAST    0x02

void config_init(struct config *config)
{
    memcpy(config->id, DEFAULT_ID, sizeof(DEFAULT_ID));
    config->vcpu_count = 1;
    config->memory_bytes = DEFAULT_MEMORY_BYTES;
    config->owner_fd = -1;
}

void config_copy(struct config *to, const struct config *from)
{
    for (size_t offset = 0; offset < sizeof(*to); offset += COPY_BLOCK_BYTES) {
        size_t length = min_u64(COPY_BLOCK_BYTES, sizeof(*to) - offset);

        if (memcmp((char *)to + offset, (const char *)from + offset, length) != 0)
            memcpy((char *)to + offset, (const char *)from + offset, length);
    }
}

int config_find_drive(const struct config *config, const char *id)
{
    for (unsigned i = 0; i < config->drive_count; i++) {
        if (strcmp(config->drives[i].id, id) == 0)
            return (int)i;
    }
    return -1;
}

int config_find_interface(const struct config *config, const char *id)
{
    for (unsigned i = 0; i < config->interface_count; i++) {
        if (strcmp(config->interfaces[i].id, id) == 0)
            return (int)i;
    }
    return -1;
}

static int check_restore(const struct config *config, struct error *err)
{
    if (config->kernel_path[0] || config->initrd_path[0] || config->cmdline[0])
        return error_config(err, "a restored guest is past its boot; give a snapshot, or else a "
                                 "kernel, an initrd and a command line");
    if (config->restore.has_handler && config->prefault_path)
        return error_config(err, "--prefault needs a memory file; with \"Uffd\", let the handler "
                                 "copy pages ahead");
    if (config->huge_pages)
        return error_config(err, "restored memory is mapped from its file, in small pages; "
                                 "leave out huge pages");
    return 0;
}

static int check_interface(const struct config *config, unsigned index, struct error *err)
{
    const struct net_config *net = &config->interfaces[index].net;

    for (unsigned i = 0; i < index; i++) {
        const struct net_config *other = &config->interfaces[i].net;
        bool same_tap = net->backend != NET_PASST && net->backend == other->backend &&
                        net->fd == other->fd && strcmp(net->name, other->name) == 0;

        if (same_tap || memcmp(net->mac, other->mac, NET_MAC_BYTES) == 0)
            return error_config(err, "interfaces \"%s\" and \"%s\" share a %s; give each its own",
                                config->interfaces[i].id, config->interfaces[index].id,
                                same_tap ? "tap" : "MAC address");
    }
    return 0;
}

/* A restore can mix given ids with saved ones. */
static int check_ids(const struct config *config, struct error *err)
{
    const char *shared = NULL;

    for (unsigned i = 0; i < config->drive_count; i++) {
        if (config_find_drive(config, config->drives[i].id) != (int)i)
            shared = config->drives[i].id;
    }
    for (unsigned i = 0; i < config->interface_count; i++) {
        if (config_find_interface(config, config->interfaces[i].id) != (int)i)
            shared = config->interfaces[i].id;
    }
    return shared ? error_config(err, "two devices have the id \"%s\"; give each its own", shared)
                  : 0;
}

static int draw_mac(uint8_t mac[NET_MAC_BYTES], struct error *err)
{
    if (getrandom(mac, NET_MAC_BYTES, 0) != NET_MAC_BYTES)
        return error_host(err, "cannot draw a MAC address: %m; give one");
    mac[0] = MAC_LOCAL_UNICAST;
    return 0;
}

int config_finish(struct config *config, struct error *err)
{
    static const uint8_t no_mac[NET_MAC_BYTES];

    if (config->restore.state_path[0]) {
        if (check_restore(config, err) < 0)
            return -1;
        if (!config->restore.loaded)
            return 0; /* What is open is for the snapshot to fill. */
    }
    if (config->smt && config->vcpu_count > 1 && config->vcpu_count % 2 != 0)
        return error_config(err,
                            "with smt a core has two vCPUs, and %u is odd; give 1 or an even "
                            "number, or turn smt off",
                            config->vcpu_count);
    if (config->huge_pages)
        config->memory_bytes = align_up(config->memory_bytes, HUGE_PAGE_BYTES);
    if (config->has_vsock && config->vsock.cid == 0)
        config->vsock.cid = CONFIG_DEFAULT_CID;

    for (unsigned i = 0; i < config->interface_count; i++) {
        uint8_t *mac = config->interfaces[i].net.mac;

        if (memcmp(mac, no_mac, sizeof(no_mac)) == 0 && draw_mac(mac, err) < 0)
            return -1;
        if (check_interface(config, i, err) < 0)
            return -1;
    }
    return check_ids(config, err);
}
