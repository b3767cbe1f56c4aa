#include "tools/surface/surface_report.h"

#include "tools/surface/device_probe.h"
#include "tools/surface/names.h"
#include "vmm/confine.h"
#include "vmm/page_handler.h"

#include <inttypes.h>
#include <string.h>

void surface_add_range(json_t *ranges, struct surface_range range)
{
    json_array_append_new(ranges,
                          json_pack("{ss ss so sI ss}", "name", range.name, "space", range.space,
                                    "start", json_sprintf("0x%" PRIx64, range.start), "bytes",
                                    (json_int_t)range.size_bytes, "served_by", range.served_by));
}

static json_t *list_ranges(struct machine *machine)
{
    const struct boot_machine *layout = &machine->layout;
    const struct guest_region *regions = machine->memory.regions;
    json_t *ranges = json_array();
    struct thread_plan thread;

    for (unsigned i = 0; i < machine->memory.region_count; i++)
        surface_add_range(ranges, (struct surface_range){"RAM", "memory", regions[i].base.value,
                                                         regions[i].size_bytes, "hardware"});
    surface_add_range(ranges,
                      (struct surface_range){"power-off, reset and panic", "memory",
                                             layout->platform.value, PLATFORM_BYTES, "monitor"});
    for (unsigned i = 0; i < layout->device_count; i++) {
        thread_plan(&thread, machine, layout->cpu_count + i);
        surface_add_range(ranges, (struct surface_range){thread.name, "memory",
                                                         boot_device_address(layout, i).value,
                                                         DEVICE_WINDOW_BYTES, "monitor"});
    }
    surface_add_arch_ranges(ranges, machine);
    return ranges;
}

static json_t *list_bits(uint64_t bits, enum name_group group, unsigned device_id)
{
    json_t *list = json_array();

    for (unsigned bit = 0; bit < 64; bit++)
        if (bits & BIT(bit))
            json_array_append_new(list, name_of(group, device_id, bit));
    return list;
}

static json_t *list_requests(const struct probe_result *found, enum probe_answer answer)
{
    json_t *list = json_array();

    for (unsigned type = 0; type < PROBE_TYPES; type++)
        if (found->requests[type] == answer)
            json_array_append_new(list, name_of(NAME_REQUEST, found->device_id, type));
    return list;
}

static json_t *list_egress(const struct egress_rule *rules, unsigned count)
{
    json_t *list = json_array();
    char text[EGRESS_RULE_TEXT_MAX];

    for (unsigned i = 0; i < count; i++) {
        egress_rule_format(&rules[i], text);
        json_array_append_new(list, json_string(text));
    }
    return list;
}

static void add_egress(json_t *device, const struct egress_config *egress)
{
    json_object_set_new(device, "may_send_to",
                        egress->enabled ? list_egress(egress->allowed, egress->allowed_count)
                                        : json_pack("[s]", "anywhere"));
    json_object_set_new(device, "may_send_as",
                        egress->enabled ? list_egress(egress->sources, egress->source_count)
                                        : json_pack("[s]", "anyone"));
}

static json_t *describe_device(const struct model *model, unsigned index)
{
    const struct machine_device *device = &model->machine->devices[index];
    json_t *queues = json_array();
    struct probe_result found;

    probe_device(model, device->virtio, &found);
    for (unsigned i = 0; i < found.queue_count; i++)
        json_array_append_new(queues,
                              json_pack("{so sI}", "name", name_of(NAME_QUEUE, found.device_id, i),
                                        "entries", (json_int_t)found.queue_sizes[i]));

    json_t *object = json_pack(
        "{ss ss sI so so so so}", "kind", device->kind, "id", device->id, "interrupt",
        (json_int_t)model->machine->layout.first_device_pin + index, "features",
        list_bits(found.features, NAME_FEATURE, found.device_id), "queues", queues, "requests",
        list_requests(&found, PROBE_SERVED), "refused", list_requests(&found, PROBE_REFUSED));
    if (virtio_device_role(device->virtio) == VIRTIO_ROLE_NET)
        add_egress(object, &model->config->interfaces[device->number].net.egress);
    return object;
}

static json_t *describe_ring(const struct model *model)
{
    json_t *operations = json_array(), *registers = json_array();
    uint64_t required = 0, allowed = 0;

    for (unsigned i = 0; i < model->ring_rule_count; i++) {
        const struct io_uring_restriction *rule = &model->ring_rules[i];

        if (rule->opcode == IORING_RESTRICTION_SQE_OP)
            json_array_append_new(operations, name_of(NAME_RING_OPERATION, 0, rule->sqe_op));
        else if (rule->opcode == IORING_RESTRICTION_REGISTER_OP)
            json_array_append_new(registers, name_of(NAME_RING_REGISTER, 0, rule->register_op));
        else if (rule->opcode == IORING_RESTRICTION_SQE_FLAGS_REQUIRED)
            required |= rule->sqe_flags;
        else
            allowed |= rule->sqe_flags;
    }
    if (model->ring_rule_count == 0)
        json_array_append_new(operations, json_string("all"));
    return json_pack("{so so so so}", "operations", operations, "register", registers,
                     "required_flags", list_bits(required, NAME_RING_FLAG, 0), "optional_flags",
                     list_bits(allowed, NAME_RING_FLAG, 0));
}

static json_t *describe_thread(const struct model *model, enum jail_role role, json_t *descriptors)
{
    json_t *calls = report_calls(vmm_jail.spec, role, model->config->api_socket);

    return json_pack("{so so so*}", "descriptors", descriptors, "calls", calls, "io_uring",
                     role == JAIL_BLOCK_URING ? describe_ring(model) : NULL);
}

static int compare_texts(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

json_t *sorted_keys(json_t *object)
{
    AUTO_FREE const char **keys = calloc(json_object_size(object) + 1, sizeof(*keys));
    json_t *list = json_array(), *member;
    const char *key;
    size_t count = 0;

    if (!keys)
        abort();
    json_object_foreach(object, key, member) keys[count++] = key;
    qsort(keys, count, sizeof(*keys), compare_texts);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_string(keys[i]));
    return list;
}

static json_t *unite(json_t *threads)
{
    AUTO_JSON *calls = json_object(), *ioctls = json_object(), *operations = json_object();
    const char *name;
    json_t *thread;

    json_object_foreach(threads, name, thread)
    {
        for_each_item (call, json_object_get(thread, "calls")) {
            json_t *pin = json_array_get(json_object_get(call, "arguments"), 0);

            add_to_set(calls, text_at(call, "name"));
            if (strcmp(text_at(call, "name"), "ioctl") == 0)
                add_to_set(ioctls, pin ? text_at(pin, "name") : "all");
        }
        for_each_item (operation,
                       json_object_get(json_object_get(thread, "io_uring"), "operations"))
            add_to_set(operations, json_string_value(operation));
    }
    return json_pack("{so so so}", "calls", sorted_keys(calls), "ioctls", sorted_keys(ioctls),
                     "io_uring", sorted_keys(operations));
}

/* A directory that is there for files as well as for a socket is listed once. */
static json_t *list_directories(const struct view *view)
{
    json_t *list = json_array();

    for (const struct view_dir *dir = view->dirs; dir < view->dirs + view->count; dir++) {
        bool first = true, for_files = false;

        for (const struct view_dir *other = view->dirs; other < view->dirs + view->count; other++) {
            if (strcmp(other->real, dir->real) == 0) {
                first &= other >= dir;
                for_files |= other->kind->use == JAIL_FOR_FILES;
            }
        }
        if (first)
            json_array_append_new(
                list, json_pack("{so ss}", "path", text_of(dir->real), "for",
                                report_use(for_files ? JAIL_FOR_FILES : JAIL_FOR_SOCKETS)));
    }
    return list;
}

static json_t *describe_jail(const struct jail_config *config, const struct view *view)
{
    return json_pack("{sb so so so so* so* so*}", "strict", config->strict, "layers",
                     report_layers(vmm_jail.spec, !view->whole), "directories",
                     list_directories(view), "limits", report_limits(vmm_jail.spec), "uid",
                     config->has_uid ? json_integer(config->uid) : NULL, "gid",
                     config->has_gid ? json_integer(config->gid) : NULL, "netns",
                     config->netns ? text_of(config->netns) : NULL);
}

json_t *report_make(const struct model *model, struct error *err)
{
    __attribute__((cleanup(view_free))) struct view view = {0};
    const struct config *config = model->config;
    struct machine *machine = model->machine;
    struct thread_plan thread;

    if (confine_plan_view(&view, config, err) < 0)
        return NULL;

    json_t *devices = json_object();
    json_t *threads = json_pack(
        "{so}", "control", describe_thread(model, JAIL_CONTROL, descriptors_of_control(model)));
    for (unsigned i = 0; i < thread_count(machine); i++) {
        thread_plan(&thread, machine, i);
        json_object_set_new(
            threads, thread.name,
            describe_thread(model, thread.role, descriptors_of_thread(model, &thread)));
        if (thread.device)
            json_object_set_new(devices, thread.name,
                                describe_device(model, i - machine->layout.cpu_count));
    }
    if (config->restore.has_handler)
        json_object_set_new(threads, PAGE_HANDLER_THREAD,
                            describe_thread(model, PAGE_HANDLER_ROLE, descriptors_of_watcher()));
    return json_pack("{si ss sb so so so so so so so}", "format", REPORT_FORMAT, "architecture",
                     SURFACE_ARCH, "api", config->api_socket != NULL, "ranges",
                     list_ranges(machine), "devices", devices, "threads", threads, "union",
                     unite(threads), "jail", describe_jail(&config->jail, &view), "helpers",
                     report_helpers(), "processes", report_processes());
}
