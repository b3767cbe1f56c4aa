#include "vmm/api/routes.h"

#include "base/nearest.h"
#include "vmm/config/schema.h"

#include <string.h>

enum route_time {
    ANY_TIME,
    BEFORE_START,
    AFTER_START,
};

struct route;

struct call {
    const struct route *route;
    struct config *config;
    struct telemetry *telemetry;
    const struct api_monitor *monitor;
    const struct config *before;
    const char *id; /* What follows a path that ends in a slash. */
    json_t *body, *answer;
};

struct route {
    const char *method, *path;
    enum route_time time;
    int (*handle)(struct call *call, struct error *err);
    const char *section; /* Of the configuration. */
};

static enum guest_state guest_state(const struct call *call)
{
    return call->monitor->state(call->monitor->context);
}

static int check_time(const struct call *call, enum route_time time, struct error *err)
{
    bool started = guest_state(call) != GUEST_NOT_STARTED;

    if (time == BEFORE_START && started)
        return error_config(err, "the guest has started, and this is possible only before that");
    if (time == AFTER_START && !started)
        return error_config(err, "the guest has not started; start it or load a snapshot first");
    return 0;
}

static int get_instance(struct call *call, struct error *err)
{
    static const char *const states[] = {
        [GUEST_NOT_STARTED] = "Not started",
        [GUEST_RUNNING] = "Running",
        [GUEST_PAUSED] = "Paused",
    };

    (void)err;
    call->answer =
        json_pack("{ssssssss}", "id", call->config->id, "state", states[guest_state(call)],
                  "vmm_version", THIMBLE_VERSION, "app_name", "Thimble");
    return 0;
}

static int get_version(struct call *call, struct error *err)
{
    (void)err;
    call->answer =
        json_pack("{ssss*}", "firecracker_version", FIRECRACKER_API_VERSION, "thimble_version",
                  call->config->as_firecracker ? NULL : THIMBLE_VERSION);
    return 0;
}

static void put_if_absent(json_t *object, const char *key, json_t *value)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, value);
}

/*
 * Some clients hold the answer to Firecracker's schema, so what they did not ask for is left out.
 * A field of Thimble's own that was set stays: a copy must not lose an egress filter, for one.
 */
static void fit_firecrackers_schema(json_t *sections, const struct config *config)
{
    json_t *boot_source = json_object_get(sections, "boot-source");

    json_object_del(sections, "jail");
    json_object_del(sections, "monitor");
    if (config->console.backend == CONSOLE_STDIO)
        json_object_del(sections, "console");
    if (config->tables == CONFIG_TABLES_AUTO)
        json_object_del(boot_source, "tables");
    for (unsigned i = 0; i < config->drive_count; i++) {
        if (config->drives[i].block.engine == BLOCK_ENGINE_AUTO)
            json_object_del(json_array_get(json_object_get(sections, "drives"), i), "io_engine");
    }
    if (json_object_size(boot_source) == 0)
        json_object_del(sections, "boot-source");
    else
        put_if_absent(boot_source, "kernel_image_path", json_string(""));
    if (config->has_vsock)
        put_if_absent(json_object_get(sections, "vsock"), "guest_cid",
                      json_integer(CONFIG_DEFAULT_CID));
}

static int get_config(struct call *call, struct error *err)
{
    const char *section = call->route->section;

    (void)err;
    call->answer = section ? field_write(fields_find(schema_sections, section), call->config)
                           : fields_write(schema_sections, call->config);
    if (!section && call->config->as_firecracker)
        fit_firecrackers_schema(call->answer, call->config);
    return 0;
}

static int change_section(struct call *call, struct error *err)
{
    enum fields_mode mode = strcmp(call->route->method, "PUT") == 0 ? FIELDS_PUT : FIELDS_PATCH;

    return field_read(fields_find(schema_sections, call->route->section), call->body, call->config,
                      mode, err);
}

/* The start opens these files, but a client expects the request that named one to fail. */
static int check_readable(const char *path, struct error *err)
{
    if (*path && access(path, R_OK) < 0)
        return error_config(err, "cannot read %.500s: %m; check the path", path);
    return 0;
}

static int put_boot_source(struct call *call, struct error *err)
{
    if (change_section(call, err) < 0 || check_readable(call->config->kernel_path, err) < 0)
        return -1;
    return check_readable(call->config->initrd_path, err);
}

static int put_logger(struct call *call, struct error *err)
{
    return change_section(call, err) < 0 ? -1 : telemetry_open_log(call->telemetry, err);
}

static int put_metrics(struct call *call, struct error *err)
{
    return change_section(call, err) < 0 ? -1 : telemetry_open_metrics(call->telemetry, err);
}

/* The body may leave out the id, which the path has. */
static int take_id(struct call *call, const char *key, struct error *err)
{
    json_t *in_path = json_string(call->id), *in_body = object_member(call->body, key);

    if (in_body && !json_equal(in_body, in_path))
        return error_config(err, "\"%s\" differs from the id in the path; make them the same", key);
    json_object_set_new(call->body, key, in_path);
    return 0;
}

static int read_drive(struct call *call, enum fields_mode mode, struct error *err)
{
    if (take_id(call, "drive_id", err) < 0)
        return -1;
    return schema_read_drive(call->config, call->body, mode, err);
}

static int put_drive(struct call *call, struct error *err)
{
    int index = read_drive(call, FIELDS_PUT, err);

    return index < 0 ? -1 : check_readable(call->config->drives[index].block.path, err);
}

/* Until the swap is done, an error of the disk is the old file's, and must be told by its path. */
static int swap_drive(struct call *call, unsigned index, struct error *err)
{
    struct block_config *block = &call->config->drives[index].block, to = *block;

    *block = call->before->drives[index].block;
    if (call->monitor->swap_drive(call->monitor->context, index, &to, err) < 0)
        return -1;
    *block = to;
    return 0;
}

static int patch_drive(struct call *call, struct error *err)
{
    const struct api_monitor *monitor = call->monitor;
    int index = read_drive(call, FIELDS_LIVE, err);

    if (index < 0)
        return -1;
    if (object_member(call->body, "path_on_host") && swap_drive(call, (unsigned)index, err) < 0)
        return -1;
    if (object_member(call->body, "rate_limiter"))
        monitor->apply_limits(monitor->context);
    return 0;
}

static int change_interface(struct call *call, struct error *err)
{
    bool live = call->route->time == AFTER_START;

    if (take_id(call, "iface_id", err) < 0 ||
        schema_read_interface(call->config, call->body, live ? FIELDS_LIVE : FIELDS_PUT, err) < 0)
        return -1;
    if (live)
        call->monitor->apply_limits(call->monitor->context);
    return 0;
}

/* Reads a body that holds one choice and nothing else. Returns its value. */
static int read_command(const struct call *call, const char *key, const struct choice *choices,
                        struct error *err)
{
    unsigned value = 0;
    const struct field fields[] = {
        {key, &field_choice, 0, sizeof(value), FIELD_REQUIRED, .choices = choices},
        {NULL},
    };

    return fields_read(fields, call->body, &value, FIELDS_PUT, err) < 0 ? -1 : (int)value;
}

static int put_action(struct call *call, struct error *err)
{
    enum {
        START,
        FLUSH_METRICS,
        POWER_BUTTON
    };
    static const struct choice actions[] = {
        {"InstanceStart", START},
        {"FlushMetrics", FLUSH_METRICS},
        {"SendCtrlAltDel", POWER_BUTTON},
        {NULL},
    };
    const struct api_monitor *monitor = call->monitor;
    int action = read_command(call, "action_type", actions, err);

    if (action < 0 || check_time(call, action == START ? BEFORE_START : AFTER_START, err) < 0)
        return -1;
    if (action == START)
        return monitor->start(monitor->context, err);
    if (action == POWER_BUTTON)
        monitor->press_power_button(monitor->context);
    else if (call->config->metrics.path[0])
        monitor->flush_metrics(monitor->context);
    else if (!call->config->as_firecracker)
        return error_config(err, "metrics have nowhere to go; PUT /metrics before the start");
    return 0;
}

static int patch_vm(struct call *call, struct error *err)
{
    static const struct choice states[] = {{"Paused", true}, {"Resumed", false}, {NULL}};
    int paused = read_command(call, "state", states, err);

    return paused < 0 ? -1 : call->monitor->set_paused(call->monitor->context, paused, err);
}

static int create_snapshot(struct call *call, struct error *err)
{
    struct wish {
        char directory[PATH_MAX], state_path[PATH_MAX], memory_path[PATH_MAX];
        bool diff, transient;
    } wish;
    static const struct choice types[] = {{"Full", false}, {"Diff", true}, {NULL}};
    static const struct field fields[] = {
        {"snapshot_dir", &field_text, MEMBER(struct wish, directory), FIELD_RESET},
        {"snapshot_path", &field_text, MEMBER(struct wish, state_path), FIELD_RESET},
        {"mem_file_path", &field_text, MEMBER(struct wish, memory_path), FIELD_RESET},
        {"snapshot_type", &field_choice, MEMBER(struct wish, diff), FIELD_RESET, .choices = types},
        {"transient", &field_bool, MEMBER(struct wish, transient), FIELD_RESET},
        {"version", &field_missing, .refusal = "Thimble writes its own format only; leave it out"},
        {NULL},
    };

    if (fields_read(fields, call->body, &wish, FIELDS_PUT, err) < 0)
        return -1;
    int paths = (wish.state_path[0] != '\0') + (wish.memory_path[0] != '\0');
    if (paths != (wish.directory[0] ? 0 : 2) ||
        (paths == 2 && strcmp(wish.state_path, wish.memory_path) == 0))
        return error_config(err, "give either \"snapshot_dir\", or two different files as "
                                 "\"snapshot_path\" and \"mem_file_path\"");
    if (guest_state(call) != GUEST_PAUSED)
        return error_config(err, "the guest is running; pause it first with PATCH /vm");
    if (wish.diff && !call->config->track_dirty_pages)
        return error_config(err, "a diff needs track_dirty_pages from the start; take a full one");
    if (wish.transient && (wish.diff || paths))
        return error_config(err, "a transient snapshot is a full one in a \"snapshot_dir\"");

    struct snapshot_request request = {.diff = wish.diff, .transient = wish.transient};
    if (wish.directory[0])
        request.directory = wish.directory;
    else
        request = (struct snapshot_request){NULL, wish.state_path, wish.memory_path, wish.diff};
    return call->monitor->create_snapshot(call->monitor->context, &request, err);
}

static int put_memory(struct call *call, struct error *err)
{
    static const struct choice actions[] = {
        {"ListUsed", MEMORY_LIST_USED},
        {"ListDirty", MEMORY_LIST_DIRTY},
        {"Copy", MEMORY_COPY},
        {"Mirror", MEMORY_MIRROR},
        {"SaveState", MEMORY_SAVE_STATE},
        {"Discard", MEMORY_DISCARD},
        {NULL},
    };
    static const struct field number = {NULL, &field_number, .most = INT64_MAX};
    static const struct field fields[] = {
        {"action", &field_choice, MEMBER(struct memory_request, action), FIELD_REQUIRED,
         .choices = actions},
        {"path", &field_text, MEMBER(struct memory_request, path)},
        {"ranges", &field_list, LIST_OF(struct memory_request, ranges, count), .element = &number},
        {"hold_disks", &field_bool, MEMBER(struct memory_request, hold_disks)},
        {"slow_percent", &field_number, MEMBER(struct memory_request, slow_percent), .most = 99},
        {NULL},
    };
    struct memory_request request = {0};

    if (fields_read(fields, call->body, &request, FIELDS_PUT, err) < 0)
        return -1;
    if (request.count % 2 != 0 || (request.action != MEMORY_DISCARD && !request.path[0]))
        return error_config(err, "give a \"path\", and a length after each start in \"ranges\"");
    if (request.action == MEMORY_LIST_DIRTY && !call->config->track_dirty_pages)
        return error_config(err, "this needs track_dirty_pages from the start or the restore");
    if (request.action == MEMORY_SAVE_STATE && guest_state(call) != GUEST_PAUSED)
        return error_config(err, "the guest is running; pause it first with PATCH /vm");
    return call->monitor->use_memory(call->monitor->context, &request, err);
}

static int load_snapshot(struct call *call, struct error *err)
{
    return change_section(call, err) < 0 ? -1 : call->monitor->start(call->monitor->context, err);
}

static int refuse_feature(struct call *call, struct error *err)
{
    return error_config(err, "%s", fields_find(schema_sections, call->route->section)->refusal);
}

/* One with no method stands for every method, and for every path beneath its own. */
static const struct route route_table[] = {
    {"GET", "/", ANY_TIME, get_instance},
    {"GET", "/version", ANY_TIME, get_version},
    {"GET", "/vm/config", ANY_TIME, get_config},
    {"GET", "/machine-config", ANY_TIME, get_config, "machine-config"},
    {"PUT", "/machine-config", BEFORE_START, change_section, "machine-config"},
    {"PATCH", "/machine-config", BEFORE_START, change_section, "machine-config"},
    {"PUT", "/boot-source", BEFORE_START, put_boot_source, "boot-source"},
    {"PUT", "/drives/", BEFORE_START, put_drive},
    {"PATCH", "/drives/", AFTER_START, patch_drive},
    {"PUT", "/network-interfaces/", BEFORE_START, change_interface},
    {"PATCH", "/network-interfaces/", AFTER_START, change_interface},
    {"PUT", "/vsock", BEFORE_START, change_section, "vsock"},
    {"PUT", "/console", BEFORE_START, change_section, "console"},
    {"PUT", "/logger", BEFORE_START, put_logger, "logger"},
    {"PUT", "/metrics", BEFORE_START, put_metrics, "metrics"},
    {"PUT", "/actions", ANY_TIME, put_action},
    {"PATCH", "/vm", AFTER_START, patch_vm},
    {"PUT", "/snapshot/create", AFTER_START, create_snapshot},
    {"PUT", "/snapshot/load", BEFORE_START, load_snapshot, "restore"},
    {"PUT", "/memory", AFTER_START, put_memory},

    {NULL, "/balloon", ANY_TIME, refuse_feature, "balloon"},
    {NULL, "/entropy", ANY_TIME, refuse_feature, "entropy"},
    {NULL, "/pmem", ANY_TIME, refuse_feature, "pmem"},
    {NULL, "/mmds", ANY_TIME, refuse_feature, "mmds-config"},
    {NULL, "/hotplug", ANY_TIME, refuse_feature, "memory-hotplug"},
    {NULL, "/cpu-config", ANY_TIME, refuse_feature, "cpu-config"},
    {NULL, "/serial", ANY_TIME, refuse_feature, "serial"},
};

static bool has_path(const struct route *route, const char *path)
{
    size_t length = strlen(route->path);

    if (strncmp(path, route->path, length) != 0)
        return false;
    if (length > 1 && route->path[length - 1] == '/')
        return path[length] != '\0';
    return path[length] == '\0' || (!route->method && path[length] == '/');
}

static const struct route *find_route(const struct http_request *request, struct error *err)
{
    struct nearest nearest = {.typed = request->path};
    const char *other_method = NULL;

    for (size_t i = 0; i < ARRAY_SIZE(route_table); i++) {
        const struct route *route = &route_table[i];

        if (!has_path(route, request->path))
            continue;
        if (!route->method || strcmp(route->method, request->method) == 0)
            return route;
        other_method = other_method ? other_method : route->method;
    }
    if (other_method) {
        error_config(err, "this path does not take that method; try %s", other_method);
        return NULL;
    }
    for (size_t i = 0; i < ARRAY_SIZE(route_table) && route_table[i].method; i++)
        nearest_offer(&nearest, route_table[i].path);
    if (!nearest_is_near(&nearest)) {
        error_config(err, "unknown path; docs/api.md lists the routes");
        return NULL;
    }
    bool takes_id = strlen(nearest.name) > 1 && nearest.name[strlen(nearest.name) - 1] == '/';
    error_config(err, "unknown path; the nearest is %s%s", nearest.name, takes_id ? "ID" : "");
    return NULL;
}

static int run(struct routes *routes, struct call *call, const char *body, size_t body_bytes,
               struct error *err)
{
    const struct route *route = call->route;

    if (check_time(call, route->time, err) < 0)
        return -1;
    if (!route->method || strcmp(route->method, "GET") == 0)
        return route->handle(call, err);
    if (body_bytes == 0)
        return error_config(err, "the body is empty; send a JSON object");
    if (!(call->body = arena_parse(body, body_bytes, err)))
        return -1;

    config_copy(&routes->before, routes->config);
    if (route->handle(call, err) == 0)
        return 0;
    config_copy(routes->config, &routes->before);
    return -1;
}

/* Firecracker takes further slashes before a route, and after it. */
static void trim_slashes(char *path)
{
    size_t leading = strspn(path, "/");

    if (leading > 1)
        memmove(path + 1, path + leading, strlen(path + leading) + 1);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
}

int routes_handle(struct routes *routes, const struct http_request *request, const char *body,
                  json_t **answer, struct error *err)
{
    struct http_request plain = *request;

    if (routes->config->as_firecracker)
        trim_slashes(plain.path);

    struct call call = {find_route(&plain, err), routes->config, routes->telemetry, routes->monitor,
                        &routes->before};
    if (!call.route)
        return error_prefix(err, "%s %s", request->method, request->path);
    call.id = plain.path + strlen(call.route->path);
    telemetry_count_request(routes->telemetry, request->method, call.route->path, false);
    if (run(routes, &call, body, request->body_bytes, err) < 0) {
        telemetry_count_request(routes->telemetry, request->method, call.route->path, true);
        return error_prefix(err, "%s %s", request->method, request->path);
    }
    *answer = call.answer;
    return 0;
}
