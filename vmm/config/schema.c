/* The sections of the configuration, but for drives and interfaces. */
#include "vmm/config/schema.h"

#include <stdio.h>
#include <string.h>

#define MEMORY_BYTES_MAX BIT(40)
#define TIMEOUT_MS_MAX   BIT(42)
#define VSOCK_CID_LEAST  3                /* The lower ones are the host's. */
#define ID_MOST          (UINT32_MAX - 1) /* All ones is no user, no group, and any CID. */

#define CONFIG(member)       MEMBER(struct config, member)
#define CONFIG_GIVEN(member) GIVEN(struct config, member)

static int read_mebibytes(const struct field_input *in, struct error *err)
{
    uint64_t mebibytes;

    if (field_input_number(in, &mebibytes, err) < 0)
        return -1;
    *(uint64_t *)in->member = mebibytes * MIB;
    return 0;
}

static json_t *write_mebibytes(const struct field *field, const void *member)
{
    (void)field;
    return json_integer((json_int_t)(align_up(*(const uint64_t *)member, MIB) / MIB));
}

static int read_odd_bytes(const struct field_input *in, struct error *err)
{
    uint64_t *size_bytes = in->member;

    if (field_number.read(in, err) < 0)
        return -1;
    *size_bytes = align_up(*size_bytes, (uint64_t)getpagesize());
    return 0;
}

static json_t *write_odd_bytes(const struct field *field, const void *member)
{
    return *(const uint64_t *)member % MIB ? field_number.write(field, member) : NULL;
}

static int read_kept_path(const struct field_input *in, struct error *err)
{
    struct config *config = in->base;
    const char *text = field_input_text(in, PATH_MAX, err);

    if (!text)
        return -1;
    if (!*text)
        return error_config(err, "must not be empty");

    size_t size = strlen(text) + 1;
    if (!range_fits(config->kept_bytes, size, sizeof(config->kept_text)))
        return error_config(err, "the paths together pass the limit of %zu bytes; shorten them",
                            sizeof(config->kept_text));
    *(const char **)in->member = memcpy(config->kept_text + config->kept_bytes, text, size);
    config->kept_bytes += size;
    return 0;
}

static json_t *write_kept_path(const struct field *field, const void *member)
{
    const char *path = *(const char *const *)member;

    (void)field;
    return path ? arena_text(path) : NULL;
}

static int read_switch_on(const struct field_input *in, struct error *err)
{
    return json_is_false(in->value) ? 0 : field_bool.read(in, err);
}

static int read_cid(const struct field_input *in, struct error *err)
{
    struct config *config = in->base;

    /* firecracker-containerd sends 0, since no connection over a Unix socket needs the CID. */
    if (!config->as_firecracker || !json_equal(in->value, json_integer(0)))
        return field_number.read(in, err);
    config->vsock.cid = 0;
    return 0;
}

static json_t *write_cid(const struct field *field, const void *member)
{
    return field_number.write(field, member);
}

static int read_snapshot_directory(const struct field_input *in, struct error *err)
{
    struct restore_config *restore = in->member;
    const char *directory = field_input_text(in, PATH_MAX - strlen("/memory"), err);

    if (!directory)
        return -1;
    if (!*directory)
        return error_config(err, "must not be empty");
    restore->has_handler = false;
    snprintf(restore->state_path, PATH_MAX, "%s/state", directory);
    snprintf(restore->memory_path, PATH_MAX, "%s/memory", directory);
    return 0;
}

static int read_restore(const struct field_input *in, struct error *err)
{
    bool has_directory = object_member(in->value, "snapshot_dir");
    int state_sources = has_directory + !!object_member(in->value, "snapshot_path");
    int memory_sources = has_directory + !!object_member(in->value, "mem_file_path") +
                         !!object_member(in->value, "mem_backend");
    const struct restore_config *restore = &((struct config *)in->base)->restore;

    if (field_object.read(in, err) < 0)
        return -1;
    if (state_sources != 1 || memory_sources != 1 || !*restore->state_path ||
        !*restore->memory_path)
        return error_config(err, "give either \"snapshot_dir\", or \"snapshot_path\" with one of "
                                 "\"mem_backend\" and \"mem_file_path\"");
    return 0;
}

static int read_console(const struct field_input *in, struct error *err)
{
    struct console_config *console = &((struct config *)in->base)->console;

    console->path[0] = '\0';
    if (field_object.read(in, err) < 0)
        return -1;

    bool needs_path = console->backend == CONSOLE_FILE || console->backend == CONSOLE_SOCKET;
    if (needs_path != (console->path[0] != '\0'))
        return error_config(err, "a path goes with \"file\" and \"socket\", and with no other");
    return 0;
}

static int read_console_presence(const struct field_input *in, struct error *err)
{
    if (!json_is_boolean(in->value))
        return error_config(err, "must be true or false");
    *(enum console_backend *)in->member = json_is_true(in->value) ? CONSOLE_STDIO : CONSOLE_OFF;
    return 0;
}

static json_t *write_console_presence(const struct field *field, const void *member)
{
    (void)field;
    return json_boolean(*(const enum console_backend *)member != CONSOLE_OFF);
}

static const struct field_type console_presence = {read_console_presence, write_console_presence};
static const struct field_type guest_cid = {read_cid, write_cid};
static const struct field_type mebibytes = {read_mebibytes, write_mebibytes};
/* A size of memory that is written only where whole mebibytes cannot say it. */
static const struct field_type odd_bytes = {read_odd_bytes, write_odd_bytes};
/* A pointer into the configuration's kept_text. */
static const struct field_type kept_path = {read_kept_path, write_kept_path};
/* One of several names for a bool, none of which turns it off. */
static const struct field_type switch_on = {read_switch_on, NULL};
static const struct field_type snapshot_directory = {read_snapshot_directory, NULL};
static const struct field_type restore_object = {read_restore, NULL};

static json_t *write_section(const struct field *field, const void *member)
{
    return field_object.write(field, member);
}

static const struct field_type console_object = {read_console, write_section};

/* clang-format off */
/* In the order of enum config_cpu. */
static const struct choice cpus[] = {
    {"host", CONFIG_CPU_HOST}, {"x86-64-v2", CONFIG_CPU_V2}, {"x86-64-v3", CONFIG_CPU_V3},
    {"C3", CONFIG_CPU_C3}, {"T2", CONFIG_CPU_T2}, {"T2S", CONFIG_CPU_T2S},
    {"T2CL", CONFIG_CPU_T2CL}, {"T2A", CONFIG_CPU_T2A}, {"None", CONFIG_CPU_HOST},
    {"V1N1", .refusal = "Thimble has no CPU templates for arm64; leave it out"},
    {NULL},
};
/* clang-format on */

const char *config_cpu_name(enum config_cpu cpu)
{
    return cpus[cpu].name;
}

static int read_cpu(const struct field_input *in, struct error *err)
{
    *(enum config_cpu *)in->member = CONFIG_CPU_HOST;
    return json_equal(in->value, json_string("")) ? 0 : field_choice.read(in, err);
}

/* The default is left out, so that earlier releases can restore such a guest. */
static json_t *write_cpu(const struct field *field, const void *member)
{
    return *(const enum config_cpu *)member ? field_choice.write(field, member) : NULL;
}

static const struct field_type cpu_choice = {read_cpu, write_cpu};

/* clang-format off */
static const struct choice table_kinds[] = {
    {"auto", CONFIG_TABLES_AUTO}, {"dt", CONFIG_TABLES_DT}, {"acpi", CONFIG_TABLES_ACPI}, {NULL},
};

static const struct field boot_source[] = {
    {"kernel_image_path", &field_text, CONFIG(kernel_path),
     FIELD_RESET | FIELD_SPARSE | FIELD_FILLED},
    {"initrd_path", &field_text, CONFIG(initrd_path), FIELD_RESET | FIELD_SPARSE},
    {"boot_args", &field_text, CONFIG(cmdline), FIELD_RESET | FIELD_SPARSE},
    {"tables", &field_choice, CONFIG(tables), .choices = table_kinds},
    {"early_console", &field_bool, CONFIG(early_console), FIELD_SPARSE},
    {NULL},
};

static const struct choice page_kinds[] = {
    {"None", false}, {"Transparent", false}, {"2M", true}, {NULL},
};

static const struct field machine_config[] = {
    {"vcpu_count", &field_number, CONFIG(vcpu_count), FIELD_REQUIRED, 1, CONFIG_VCPUS_MAX,
     CONFIG_GIVEN(has_vcpu_count)},
    {"mem_size_mib", &mebibytes, CONFIG(memory_bytes), FIELD_REQUIRED, 1, MEMORY_BYTES_MAX / MIB,
     CONFIG_GIVEN(has_memory_bytes)},
    {"mem_size_bytes", &odd_bytes, CONFIG(memory_bytes), 0, MIB, MEMORY_BYTES_MAX,
     CONFIG_GIVEN(has_memory_bytes)},
    {"smt", &field_bool, CONFIG(smt), FIELD_RESET},
    {"ht_enabled", &switch_on, CONFIG(smt)},
    {"track_dirty_pages", &field_bool, CONFIG(track_dirty_pages), FIELD_RESET},
    {"huge_pages", &field_choice, CONFIG(huge_pages), FIELD_RESET, .choices = page_kinds},
    {"cpu_template", &cpu_choice, CONFIG(cpu), FIELD_RESET, .choices = cpus},
    {NULL},
};

static const struct field vsock[] = {
    {"vsock_id", &field_text, CONFIG(vsock_id), FIELD_RESET | FIELD_SPARSE},
    {"guest_cid", &guest_cid, CONFIG(vsock.cid), FIELD_RESET | FIELD_SPARSE, VSOCK_CID_LEAST,
     ID_MOST},
    {"uds_path", &field_text, CONFIG(vsock.path), FIELD_REQUIRED},
    {NULL},
};

static const struct choice console_backends[] = {
    {"stdio", CONSOLE_STDIO}, {"off", CONSOLE_OFF}, {"file", CONSOLE_FILE},
    {"socket", CONSOLE_SOCKET}, {NULL},
};

static const struct field console[] = {
    {"backend", &field_choice, CONFIG(console.backend), FIELD_REQUIRED,
     .choices = console_backends},
    {"path", &field_text, CONFIG(console.path), FIELD_SPARSE},
    {NULL},
};

static const struct choice log_levels[] = {
    {"Off", LOG_OFF}, {"Error", LOG_ERROR}, {"Warning", LOG_WARNING}, {"Warn", LOG_WARNING},
    {"Info", LOG_INFO}, {"Debug", LOG_DEBUG}, {"Trace", LOG_DEBUG}, {NULL},
};

static const struct field logger[] = {
    {"log_path", &field_text, CONFIG(logger.path), FIELD_SPARSE},
    {"level", &field_choice, CONFIG(logger.level), FIELD_SPARSE, CONFIG_GIVEN(logger.has_level),
     .choices = log_levels},
    {"show_level", &field_bool, CONFIG(logger.show_level), FIELD_SPARSE},
    {"show_log_origin", &field_bool, CONFIG(logger.show_origin), FIELD_SPARSE},
    {"module", &field_missing, .refusal = "Thimble's log has no modules; filter it by \"level\""},
    {NULL},
};

static const struct field metrics[] = {
    {"metrics_path", &field_text, CONFIG(metrics.path), FIELD_REQUIRED | FIELD_SPARSE},
    {"emit_id", &field_bool, CONFIG(metrics.emit_id), FIELD_RESET | FIELD_SPARSE},
    {"properties", &field_json, CONFIG(metrics.properties), FIELD_RESET},
    {NULL},
};

static const struct choice memory_backends[] = {{"File", false}, {"Uffd", true}, {NULL}};

static const struct field memory_backend[] = {
    {"backend_type", &field_choice, CONFIG(restore.has_handler), FIELD_REQUIRED,
     .choices = memory_backends},
    {"backend_path", &field_text, CONFIG(restore.memory_path), FIELD_REQUIRED},
    {NULL},
};

static const struct field tap_override[] = {
    {"iface_id", &field_id, MEMBER(struct tap_override, id), FIELD_REQUIRED},
    {"host_dev_name", &field_text, MEMBER(struct tap_override, name), FIELD_REQUIRED},
    {NULL},
};
static const struct field tap_override_item = {.type = &field_object, .fields = tap_override};

static const struct field vsock_override[] = {
    {"uds_path", &field_text, CONFIG(vsock.path), FIELD_REQUIRED},
    {NULL},
};

static const struct choice restored_page_kinds[] = {
    {"Snapshot"}, {"None"}, {"Transparent"},
    {"2M", .refusal = "restored memory is mapped from its file, in small pages; leave this out"},
    {NULL},
};

static const struct field restore[] = {
    {"snapshot_dir", &snapshot_directory, CONFIG(restore)},
    {"snapshot_path", &field_text, CONFIG(restore.state_path)},
    {"mem_file_path", &field_text, CONFIG(restore.memory_path)},
    {"mem_backend", &field_object, .fields = memory_backend},
    {"track_dirty_pages", &switch_on, CONFIG(track_dirty_pages)},
    {"enable_diff_snapshots", &switch_on, CONFIG(track_dirty_pages)},
    {"resume_vm", &field_bool, CONFIG(restore.resume), FIELD_RESET},
    {"clock_realtime", &field_bool, CONFIG(restore.clock_realtime), FIELD_RESET},
    {"network_overrides", &field_list, LIST_OF(struct config, restore.taps, restore.tap_count),
     .element = &tap_override_item},
    {"vsock_override", &field_object, CONFIG_GIVEN(has_vsock), .fields = vsock_override},
    {"huge_pages", &field_choice, .choices = restored_page_kinds},
    {NULL},
};

static const struct choice jail_modes[] = {{"auto", false}, {"strict", true}, {NULL}};
static const struct field directory_item = {.type = &kept_path};

static const struct field jail[] = {
    {"mode", &field_choice, CONFIG(jail.strict), .choices = jail_modes},
    {"uid", &field_number, CONFIG(jail.uid), FIELD_SPARSE, 0, ID_MOST, CONFIG_GIVEN(jail.has_uid)},
    {"gid", &field_number, CONFIG(jail.gid), FIELD_SPARSE, 0, ID_MOST, CONFIG_GIVEN(jail.has_gid)},
    {"netns", &kept_path, CONFIG(jail.netns)},
    {"cgroup", &kept_path, CONFIG(jail.cgroup)},
    {"allow_dirs", &field_list, LIST_OF(struct config, jail.allow_dirs, jail.allow_dir_count),
     .flags = FIELD_SPARSE, .element = &directory_item},
    {NULL},
};

static const struct field monitor[] = {
    {"id", &field_id, CONFIG(id)},
    {"timeout_ms", &field_number, CONFIG(timeout_ms), FIELD_SPARSE, 0, TIMEOUT_MS_MAX},
    {"api_socket", &kept_path, CONFIG(api_socket)},
    {"events_path", &kept_path, CONFIG(events_path)},
    {"prefault_path", &kept_path, CONFIG(prefault_path)},
    {"annotation", &field_json, CONFIG(annotation), FIELD_INPUT},
    {"start_time_us", &field_number, CONFIG(jailer.start_us), FIELD_SPARSE, 0, INT64_MAX},
    {"start_time_cpu_us", &field_number, CONFIG(jailer.start_cpu_us), FIELD_SPARSE, 0, INT64_MAX},
    {"parent_cpu_time_us", &field_number, CONFIG(jailer.parent_cpu_us), FIELD_SPARSE, 0, INT64_MAX},
    {NULL},
};

#define MACHINE_SECTIONS                                                                           \
    {"drives", &schema_drives},                                                                    \
    {"network-interfaces", &schema_interfaces},                                                    \
    {"vsock", &field_object, .flags = FIELD_SPARSE, CONFIG_GIVEN(has_vsock), .fields = vsock}

const struct field schema_sections[] = {
    {"boot-source", &field_object, .fields = boot_source},
    {"machine-config", &field_object, .fields = machine_config},
    MACHINE_SECTIONS,
    {"console", &console_object, .fields = console},
    {"logger", &field_object, .flags = FIELD_SPARSE, .fields = logger},
    {"metrics", &field_object, .flags = FIELD_SPARSE, .fields = metrics},
    {"restore", &restore_object, .fields = restore},
    {"jail", &field_object, .fields = jail},
    {"monitor", &field_object, .fields = monitor},

    {"balloon", &field_missing,
     .refusal = "Thimble has no balloon; memory is backed on demand, and thimble trim frees it"},
    {"entropy", &field_missing,
     .refusal = "Thimble has no entropy device; leave it out, as the guest is seeded at boot"},
    {"pmem", &field_missing, .refusal = "Thimble has no pmem device; use a read-only drive"},
    {"mmds-config", &field_missing,
     .refusal = "Thimble has no MMDS; pass metadata over vsock or on a read-only drive"},
    {"memory-hotplug", &field_missing,
     .refusal = "Thimble has no memory hot-plug; raise mem_size_mib, which is backed on demand"},
    {"cpu-config", &field_missing,
     .refusal = "Thimble has no custom CPU templates; name a fixed one in \"cpu_template\""},
    {"serial", &field_missing, .refusal = "Thimble has no serial port; use \"console\""},
    {NULL},
};

const struct field schema_saved[] = {
    {"machine-config", &field_object, .flags = FIELD_REQUIRED, .fields = machine_config},
    MACHINE_SECTIONS,
    {"tables", &field_choice, CONFIG(tables), .choices = table_kinds},
    {"early_console", &field_bool, CONFIG(early_console)},
    {"has_console", &console_presence, CONFIG(console.backend)},
    {NULL},
};
/* clang-format on */

/* Firecracker skips them, and files that are written for it carry notes and tools' own settings. */
static void skip_unknown_sections(json_t *sections)
{
    for (void *at = json_object_iter(sections), *next; at; at = next) {
        const char *key = json_object_iter_key(at);

        next = json_object_iter_next(sections, at);
        if (fields_find(schema_sections, key))
            continue;
        log_warning("the configuration file's key \"%.80s\" is unknown, and has no effect", key);
        json_object_del(sections, key);
    }
}

int schema_read_text(struct config *config, const char *text, size_t length, struct error *err)
{
    json_t *sections = arena_parse(text, length, err);

    if (!sections)
        return -1;
    if (config->as_firecracker)
        skip_unknown_sections(sections);
    return fields_read(schema_sections, sections, config, FIELDS_PUT, err);
}
