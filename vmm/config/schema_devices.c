/* The sections for drives and network interfaces. */
#include "vmm/config/schema.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define MAC_TEXT_BYTES sizeof("00:00:00:00:00:00")
#define MAC_MULTICAST  0x01

#define DRIVE(member)     MEMBER(struct drive_config, member)
#define INTERFACE(member) MEMBER(struct interface_config, member)

static const uint8_t no_mac[NET_MAC_BYTES];

static int read_mac(const struct field_input *in, struct error *err)
{
    const char *text = json_string_value(in->value);
    uint8_t *mac = in->member;
    bool valid = json_string_length(in->value) == MAC_TEXT_BYTES - 1;

    for (size_t i = 0; valid && i < NET_MAC_BYTES; i++, text += 3) {
        valid = isxdigit((unsigned char)text[0]) && isxdigit((unsigned char)text[1]) &&
                (text[2] == ':' || text[2] == '\0');
        mac[i] = (uint8_t)strtoul(text, NULL, 16);
    }
    if (!valid || (mac[0] & MAC_MULTICAST) || memcmp(mac, no_mac, sizeof(no_mac)) == 0)
        return error_config(err, "must be a unicast MAC address, such as 06:00:ac:10:00:02");
    return 0;
}

static json_t *write_mac(const struct field *field, const void *member)
{
    const uint8_t *mac = member;
    char text[MAC_TEXT_BYTES];

    if (memcmp(mac, no_mac, field->size) == 0)
        return NULL;
    snprintf(text, sizeof(text), "%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3],
             mac[4], mac[5]);
    return json_string(text);
}

static int read_rule(const struct field_input *in, struct error *err)
{
    const char *text = field_input_text(in, EGRESS_RULE_TEXT_MAX, err);

    return text ? egress_rule_parse(text, in->member, err) : -1;
}

static json_t *write_rule(const struct field *field, const void *member)
{
    char text[EGRESS_RULE_TEXT_MAX];

    (void)field;
    egress_rule_format(member, text);
    return json_string(text);
}

static int read_source(const struct field_input *in, struct error *err)
{
    const struct egress_rule *rule = in->member;

    if (read_rule(in, err) < 0)
        return -1;
    if (rule->any_public || rule->port_last != 0)
        return error_config(err, "must be the guest's address or network, with no port");
    return 0;
}

static const struct field_type mac_address = {read_mac, write_mac};
static const struct field_type allow_rule = {read_rule, write_rule};
static const struct field_type source_rule = {read_source, write_rule};

/* clang-format off */
static const struct field bucket[] = {
    {"size", &field_number, MEMBER(struct bucket_config, size), FIELD_REQUIRED, 0, INT64_MAX},
    {"refill_time", &field_number, MEMBER(struct bucket_config, refill_ms), FIELD_REQUIRED, 0,
     INT64_MAX},
    {"one_time_burst", &field_number, MEMBER(struct bucket_config, one_time_burst),
     FIELD_RESET | FIELD_SPARSE, 0, INT64_MAX},
    {NULL},
};

static const struct field rate_limiter[] = {
    {"bandwidth", &field_object, MEMBER(struct rate_limit_config, bytes), .fields = bucket},
    {"ops", &field_object, MEMBER(struct rate_limit_config, operations), .fields = bucket},
    {NULL},
};

static const struct choice cache_types[] = {{"Writeback", false}, {"Unsafe", true}, {NULL}};

static const struct choice io_engines[] = {
    {"Auto", BLOCK_ENGINE_AUTO}, {"Async", BLOCK_ENGINE_URING}, {"io_uring", BLOCK_ENGINE_URING},
    {"Sync", BLOCK_ENGINE_SYNC}, {NULL},
};

static const struct field drive[] = {
    {"drive_id", &field_id, DRIVE(id), FIELD_REQUIRED | FIELD_LIVE},
    {"socket", &field_missing,
     .refusal = "Thimble has no vhost-user drives; give a file or a device as \"path_on_host\""},
    {"path_on_host", &field_text, DRIVE(block.path), FIELD_REQUIRED | FIELD_LIVE},
    {"is_root_device", &field_bool, DRIVE(is_root)},
    {"partuuid", &field_id, DRIVE(partuuid), FIELD_SPARSE},
    {"is_read_only", &field_bool, DRIVE(block.read_only)},
    {"cache_type", &field_choice, DRIVE(block.ignore_flush), .choices = cache_types},
    {"io_engine", &field_choice, DRIVE(block.engine), .choices = io_engines},
    {"rate_limiter", &field_object, DRIVE(block.limit), FIELD_LIVE, .fields = rate_limiter},
    {"direct", &field_bool, DRIVE(block.direct), FIELD_SPARSE},
    {"raw", &field_bool, DRIVE(block.raw), FIELD_SPARSE | FIELD_LIVE},
    {"serial", &field_text, DRIVE(block.serial), FIELD_SPARSE},
    {NULL},
};

static const struct field allow_item = {.type = &allow_rule};
static const struct field source_item = {.type = &source_rule};

static const struct field egress[] = {
    {"sources", &field_list, LIST_OF(struct egress_config, sources, source_count),
     .element = &source_item},
    {"allow", &field_list, LIST_OF(struct egress_config, allowed, allowed_count),
     .element = &allow_item},
    {NULL},
};

/* In the order of enum net_backend. An interface has exactly one. */
static const char *const backend_keys[] = {"host_dev_name", "tap_fd", "passt_socket"};

static const struct field interface[] = {
    {"iface_id", &field_id, INTERFACE(id), FIELD_REQUIRED | FIELD_LIVE},
    {"host_dev_name", &field_text, offsetof(struct interface_config, net.name),
     CONFIG_TAP_NAME_BYTES},
    {"tap_fd", &field_number, INTERFACE(net.fd), 0, 0, INT_MAX},
    {"passt_socket", &field_text, INTERFACE(net.name)},
    {"guest_mac", &mac_address, INTERFACE(net.mac)},
    {"rx_rate_limiter", &field_object, INTERFACE(net.rx_limit), FIELD_LIVE, .fields = rate_limiter},
    {"tx_rate_limiter", &field_object, INTERFACE(net.tx_limit), FIELD_LIVE, .fields = rate_limiter},
    {"egress", &field_object, INTERFACE(net.egress), FIELD_SPARSE,
     GIVEN(struct interface_config, net.egress.enabled), .fields = egress},
    {"mtu", &field_missing, .refusal = "Thimble does not advertise an MTU; set it in the guest"},
    {"allow_mmds_requests", &field_missing,
     .refusal = "Thimble has no MMDS; leave it out, and pass metadata over vsock"},
    {NULL},
};
/* clang-format on */

static const char *id_in(const json_t *object, const char *key)
{
    const char *id = json_string_value(json_object_get(object, key));

    return id ? id : "";
}

/* Clients give the root in any order, and the guest expects it to be its first disk. */
static int put_root_first(struct config *config, int index, struct error *err)
{
    struct drive_config *drives = config->drives;

    if (index == 0 || !drives[index].is_root)
        return index;
    if (drives[0].is_root)
        return error_config(err, "drive \"%s\" is the root already, and there can be only one",
                            drives[0].id);

    struct drive_config root = drives[index];
    memmove(&drives[1], &drives[0], (size_t)index * sizeof(root));
    drives[0] = root;
    return 0;
}

/* The place of a device: `found` if its id is in use, or else a new one at the end. */
static int choose_place(int found, unsigned *count, unsigned most, enum fields_mode mode,
                        struct error *err)
{
    if (found >= 0)
        return found;
    if (mode == FIELDS_LIVE)
        return error_config(err, "there is no device with this id; GET /vm/config lists them");
    if (*count == most)
        return error_config(err, "the limit is %u devices of this kind; give fewer", most);
    return (int)(*count)++;
}

int schema_read_drive(struct config *config, json_t *object, enum fields_mode mode,
                      struct error *err)
{
    int index = choose_place(config_find_drive(config, id_in(object, "drive_id")),
                             &config->drive_count, CONFIG_DRIVES_MAX, mode, err);

    if (index < 0)
        return -1;
    if (mode != FIELDS_LIVE)
        config->drives[index] = (struct drive_config){0};
    if (fields_read(drive, object, &config->drives[index], mode, err) < 0)
        return -1;
    return put_root_first(config, index, err);
}

static int choose_backend(struct net_config *net, const json_t *object, struct error *err)
{
    unsigned count = 0;

    for (unsigned backend = 0; backend < ARRAY_SIZE(backend_keys); backend++) {
        if (object_member(object, backend_keys[backend])) {
            net->backend = backend;
            count++;
        }
    }
    if (count != 1 || (net->backend != NET_TAP_FD && !net->name[0]))
        return error_config(err, "give one of \"host_dev_name\", \"tap_fd\" and \"passt_socket\"");
    return 0;
}

int schema_read_interface(struct config *config, json_t *object, enum fields_mode mode,
                          struct error *err)
{
    int index = choose_place(config_find_interface(config, id_in(object, "iface_id")),
                             &config->interface_count, CONFIG_NETS_MAX, mode, err);

    if (index < 0)
        return -1;
    if (mode != FIELDS_LIVE)
        config->interfaces[index] = (struct interface_config){.net.fd = -1};
    if (fields_read(interface, object, &config->interfaces[index], mode, err) < 0)
        return -1;
    if (mode != FIELDS_LIVE && choose_backend(&config->interfaces[index].net, object, err) < 0)
        return -1;
    return index;
}

typedef int device_reader(struct config *, json_t *, enum fields_mode, struct error *);

static int read_devices(const struct field_input *in, device_reader *read, const unsigned *count,
                        struct error *err)
{
    if (!json_is_array(in->value))
        return error_config(err, "must be a list, in square brackets");

    for (size_t i = 0; i < json_array_size(in->value); i++) {
        unsigned before = *count;

        if (read(in->base, json_array_get(in->value, i), FIELDS_PUT, err) >= 0) {
            if (*count > before)
                continue;
            error_config(err, "its id is in use; give each device its own");
        }
        return json_array_size(in->value) > 1 ? error_prefix(err, "item %zu", i + 1) : -1;
    }
    return 0;
}

static int read_drives(const struct field_input *in, struct error *err)
{
    const struct config *config = in->base;

    return read_devices(in, schema_read_drive, &config->drive_count, err);
}

static int read_interfaces(const struct field_input *in, struct error *err)
{
    const struct config *config = in->base;

    return read_devices(in, schema_read_interface, &config->interface_count, err);
}

static json_t *write_drives(const struct field *field, const void *member)
{
    const struct config *config = member;
    json_t *list = json_array();

    (void)field;
    for (unsigned i = 0; i < config->drive_count; i++)
        json_array_append_new(list, fields_write(drive, &config->drives[i]));
    return list;
}

static json_t *write_interfaces(const struct field *field, const void *member)
{
    const struct config *config = member;
    json_t *list = json_array();

    (void)field;
    for (unsigned i = 0; i < config->interface_count; i++) {
        json_t *object = fields_write(interface, &config->interfaces[i]);

        for (unsigned backend = 0; backend < ARRAY_SIZE(backend_keys); backend++) {
            if (backend != config->interfaces[i].net.backend)
                json_object_del(object, backend_keys[backend]);
        }
        json_array_append_new(list, object);
    }
    return list;
}

const struct field_type schema_drives = {read_drives, write_drives};
const struct field_type schema_interfaces = {read_interfaces, write_interfaces};
