/*
 * The picture: an overview, and then a lane for each path. A lane has what is sent, the thread or
 * process that reads it, and what that one holds.
 */
#include "jail/jail.h"
#include "tools/surface/html.h"
#include "vmm/page_handler.h"

#include <stdio.h>
#include <string.h>

#define VCPU_PREFIX "vcpu"

static bool is_vcpu(const char *thread)
{
    return strncmp(thread, VCPU_PREFIX, strlen(VCPU_PREFIX)) == 0;
}

static bool has_device(const json_t *report, const char *kind)
{
    const char *name;
    json_t *device;

    json_object_foreach(json_object_get(report, "devices"), name, device)
    {
        if (strcmp(text_at(device, "kind"), kind) == 0)
            return true;
    }
    return false;
}

static bool has_layer(const json_t *jail, enum jail_layer_index layer)
{
    for_each_item (name, json_object_get(jail, "layers"))
        if (strcmp(json_string_value(name) ?: "", jail_layer_names[layer]) == 0)
            return true;
    return false;
}

/* The distinct system calls of a thread or a helper. */
static json_t *call_names(const json_t *owner)
{
    AUTO_JSON *set = json_object();

    for_each_item (call, json_object_get(owner, "calls"))
        add_to_set(set, text_at(call, "name"));
    return sorted_keys(set);
}

static size_t count_calls(const json_t *owner)
{
    AUTO_JSON *names = call_names(owner);

    return json_array_size(names);
}

/* The names of the ranges that `server` serves, each once. */
static json_t *range_names(const json_t *report, const char *server)
{
    AUTO_JSON *set = json_object();

    for_each_item (range, json_object_get(report, "ranges"))
        if (strcmp(text_at(range, "served_by"), server) == 0)
            add_to_set(set, text_at(range, "name"));
    return sorted_keys(set);
}

/* The processes of one part of the picture, each with its jail's keys if it has one. */
static json_t *select_processes(const json_t *report, bool from_guest, bool jailed)
{
    json_t *helpers = json_object_get(report, "helpers"), *chosen = json_object(), *process;
    const char *name;

    json_object_foreach(json_object_get(report, "processes"), name, process)
    {
        json_t *helper = json_object_get(helpers, name);

        if ((strcmp(text_at(process, "from"), FROM_OUTSIDE) != 0) != from_guest ||
            (helper != NULL) != jailed)
            continue;
        json_t *whole = json_object();
        json_object_update(whole, process);
        json_object_update(whole, helper);
        json_object_set_new(chosen, name, whole);
    }
    return chosen;
}

static void draw_union(const json_t *report)
{
    const json_t *all = json_object_get(report, "union");

    html("<p class=boundary>");
    html_count(json_array_size(json_object_get(all, "calls")), "system call");
    html_count(json_array_size(json_object_get(all, "ioctls")), "ioctl");
    html_count(json_array_size(json_object_get(all, "io_uring")), "io_uring operation");
    html("<span>The union of all threads' filters: the real boundary</span></p>\n");
}

static void draw_chips(json_t *owners, bool has_filters)
{
    const char *name;
    json_t *owner;

    html("<ul class=chips>");
    json_object_foreach(owners, name, owner)
    {
        html("<li>%s", name);
        if (has_filters)
            html(" <b>%zu</b>", count_calls(owner));
        html("</li>");
    }
    html("</ul>\n");
}

static void draw_zones(const json_t *report, bool from_guest)
{
    html("<div class=zones>\n");
    for (int jailed = 1; jailed >= 0; jailed--) {
        AUTO_JSON *processes = select_processes(report, from_guest, jailed);

        if (json_object_size(processes) == 0)
            continue;
        html("<div class=\"box %s\"><h3>%s</h3>\n", jailed ? "jailed" : "unjailed",
             jailed ? "Helpers, each in its own jail" : "Not jailed by Thimble");
        draw_chips(processes, jailed);
        html("</div>\n");
    }
    html("</div>\n");
}

void html_overview(const json_t *report)
{
    html("<section id=overview>\n<div class=map>\n"
         "<div class=\"box source\"><h3>Guest</h3><p>Hostile</p></div>\n"
         "<p class=arrow>exits and virtio queues, through KVM</p>\n"
         "<div class=\"box monitor\"><h3>The monitor: one jailed process</h3>\n");
    draw_chips(json_object_get(report, "threads"), true);
    draw_union(report);
    html("</div>\n");
    if (json_object_get(report, "processes")) {
        html("<p class=arrow>vsock streams and network frames</p>\n");
        draw_zones(report, true);
        html("</div>\n<div class=\"map outside\">\n<div class=\"box "
             "source\"><h3>Stranger</h3></div>\n"
             "<p class=arrow>images and migrations</p>\n");
        draw_zones(report, false);
    }
    html("</div>\n<p class=key>The number beside a thread or a helper counts the system calls that "
         "it may "
         "make. Below: <a href=\"#paths\">each path</a>, <a href=\"#monitor-calls\">each call</a> "
         "and <a href=\"#ranges\">each address</a>.</p>\n</section>\n");
}

static void draw_kvm_lane(const json_t *report)
{
    AUTO_JSON *direct = range_names(report, "hardware");
    AUTO_JSON *emulated = range_names(report, "kvm");

    html("<div class=lane>\n<div class=sends><h4>Instructions, MSRs and hypercalls</h4>\n");
    html_field("Served by the CPU", direct);
    html_field("Served by KVM", emulated);
    html("</div>\n<div class=reader><div class=\"box trusted\"><h4>The CPU and KVM</h4>"
         "<p>Trusted. Most of what a guest does ends here.</p></div></div>\n"
         "<div class=holds><p>The whole host. No jail stands behind a fault in KVM.</p></div>\n"
         "</div>\n");
}

static void draw_device(const json_t *device)
{
    const char *kind = text_at(device, "kind"), *id = text_at(device, "id");
    AUTO_JSON *queues = json_array();

    for_each_item (queue, json_object_get(device, "queues"))
        json_array_append_new(queues,
                              json_sprintf("%s ×%" JSON_INTEGER_FORMAT, text_at(queue, "name"),
                                           number_at(queue, "entries")));
    html("<h4>virtio %s <small>%s</small></h4>\n", kind, strcmp(id, kind) != 0 ? id : "");
    html_field("Queues", queues);
    html_field("Requests", json_object_get(device, "requests"));
    html_field("Refused", json_object_get(device, "refused"));
    html_field("May send to", json_object_get(device, "may_send_to"));
    html_field("May send as", json_object_get(device, "may_send_as"));
    html("<div class=minor>");
    html_field("Features", json_object_get(device, "features"));
    html("</div>");
}

static void draw_sent_to_thread(const json_t *report, const char *name)
{
    const json_t *device = json_object_get(json_object_get(report, "devices"), name);

    html("<div class=\"sends%s\">", device || is_vcpu(name) ? "" : " nothing");
    if (device) {
        draw_device(device);
    } else if (is_vcpu(name)) {
        AUTO_JSON *ranges = range_names(report, "monitor");

        html("<h4>Exits</h4>\n");
        html_field("Reads and writes of", ranges);
    } else if (strcmp(name, PAGE_HANDLER_THREAD) == 0) {
        html("<p>Nothing. It waits for the page fault handler to end.</p>");
    } else {
        html("<p>Nothing directly. The other threads ask it to route interrupts, to log and to "
             "stop.%s</p>",
             json_is_true(json_object_get(report, "api")) ? " It serves the API's clients." : "");
    }
    html("</div>\n");
}

/* Those that only wake a thread are set apart from those that lead somewhere. */
static void draw_descriptors(const json_t *thread)
{
    AUTO_JSON *leading = json_array(), *minor = json_array();

    for_each_item (record, json_object_get(thread, "descriptors")) {
        const char *name = text_at(record, "name"), *kind = text_at(record, "kind");
        const char *path = text_at(record, "path");
        bool wakes =
            !strcmp(kind, "eventfd") || !strcmp(kind, "epoll") || !strcmp(kind, "signalfd");
        bool tells_kind = !wakes && strcmp(kind, name) != 0 && !path[0];
        char most[sizeof(" ×-9223372036854775808")] = "";

        if (number_at(record, "most") > 1)
            snprintf(most, sizeof(most), " ×%" JSON_INTEGER_FORMAT, number_at(record, "most"));
        json_array_append_new(
            wakes ? minor : leading,
            json_sprintf("%s%s%s%s%s%s", name, tells_kind || path[0] ? ": " : "",
                         tells_kind ? kind : "", path,
                         json_is_true(json_object_get(record, "read_only")) ? ", read-only" : "",
                         most));
    }
    html_field("Holds", leading);
    html("<div class=minor>");
    html_field("Events", minor);
    html("</div>");
}

static void draw_thread_lane(const json_t *report, const char *name, const json_t *thread,
                             size_t vcpu_count)
{
    AUTO_JSON *calls = call_names(thread);

    html("<div class=lane>\n");
    draw_sent_to_thread(report, name);
    html("<div class=reader><div class=\"box thread\"><h4>%s", name);
    if (is_vcpu(name) && vcpu_count > 1)
        html(" <small>and %zu more alike</small>", vcpu_count - 1);
    html("</h4>");
    html_count(json_array_size(calls), "system call");
    html_field("May call", calls);
    html_field("Ring", json_object_get(json_object_get(thread, "io_uring"), "operations"));
    html("</div></div>\n<div class=holds>");
    draw_descriptors(thread);
    html("</div>\n</div>\n");
}

/* Here and below, `jail` is the monitor's or a helper's. */
static void draw_directories(const json_t *jail)
{
    AUTO_JSON *directories = json_array();

    for_each_item (directory, json_object_get(jail, "directories"))
        json_array_append_new(directories,
                              json_sprintf("%s%s, for %s", text_at(directory, "path"),
                                           text_at(directory, "name"), text_at(directory, "for")));
    html_field("Directories", directories);
}

static void draw_layers(const json_t *jail)
{
    AUTO_JSON *limits = json_array();
    const char *name;
    json_t *most;

    json_object_foreach(json_object_get(jail, "limits"), name, most)
    {
        json_array_append_new(
            limits, json_sprintf("%s=%" JSON_INTEGER_FORMAT, name, json_integer_value(most)));
    }
    html("<div class=minor>");
    html_field("Layers", json_object_get(jail, "layers"));
    html_field("Limits", limits);
    html("</div>");
}

static void draw_monitor(const json_t *report)
{
    json_t *threads = json_object_get(report, "threads"), *thread;
    const json_t *jail = json_object_get(report, "jail");

    size_t vcpu_count = 0, vcpus_seen = 0;
    const char *name;

    json_object_foreach(threads, name, thread) vcpu_count += is_vcpu(name);
    html("<div class=process>\n<div class=\"lane top\"><div class=reader><h3>thimble-vmm</h3>"
         "<p>One process. Its threads share all memory.</p></div></div>\n");
    json_object_foreach(threads, name, thread)
    {
        if (!is_vcpu(name) || vcpus_seen++ == 0)
            draw_thread_lane(report, name, thread, vcpu_count);
    }
    html("<div class=\"lane bottom\"><div class=reader>");
    draw_union(report);
    html("</div>\n<div class=holds><h4>The monitor's jail</h4>\n");
    if (!has_layer(jail, LAYER_ROOT))
        html("<p class=warning>It has no root of its own, and can open all that its user can. "
             "Give <code>--allow-dir</code>.</p>\n");
    draw_directories(jail);
    html_field("User", json_object_get(jail, "uid"));
    html_field("Group", json_object_get(jail, "gid"));
    html_field("Network namespace", json_object_get(jail, "netns"));
    draw_layers(jail);
    html("</div>\n</div>\n</div>\n");
}

static void draw_helper_rights(const json_t *report, const json_t *helper)
{
    AUTO_JSON *capabilities = json_array(), *lacking = json_array();

    for_each_item (capability, json_object_get(helper, "capabilities"))
        json_array_append(capabilities, json_object_get(capability, "name"));
    for (enum jail_layer_index layer = 0; layer < JAIL_LAYERS; layer++)
        if (has_layer(json_object_get(report, "jail"), layer) && !has_layer(helper, layer))
            json_array_append_new(lacking, json_string(jail_layer_names[layer]));
    html_field("Holds", json_object_get(helper, "holds"));
    html_field("Keeps", capabilities);
    if (json_array_size(capabilities) > 0 && has_layer(helper, LAYER_USER_NAMESPACE))
        html("<p>If root runs it, it takes no user namespace.</p>");
    html_field("Unlike the monitor, has no", lacking);
    draw_directories(helper);
}

static void draw_process_lane(const json_t *report, const char *name, const json_t *process,
                              bool jailed)
{
    const char *from = text_at(process, "from");
    bool by_device = from[0] && strcmp(from, FROM_OUTSIDE) != 0;

    html("<div class=lane>\n<div class=sends><h4>%s%s%s</h4><p>%s</p>", by_device ? from : "",
         by_device ? ": " : "", text_at(process, "path"), text_at(process, "reads"));
    if (by_device && !has_device(report, from))
        html("<p class=minor>Closed here: this guest has no %s device.</p>", from);
    html("</div>\n<div class=reader><div class=\"box %s\"><h4>%s</h4>",
         jailed ? "jailed" : "unjailed", name);
    if (jailed)
        html_count(count_calls(process), "system call");
    else
        html("<span class=count><b>Not jailed</b></span>");
    if (strcmp(text_at(process, "program"), name) != 0)
        html("<p>%s</p>", text_at(process, "program"));
    html_field("Runs for", json_object_get(process, "runs_for"));
    if (jailed) {
        html("<p class=field><i>Any other call</i> %s</p>",
             strcmp(text_at(process, "other_calls"), "kill") == 0 ? "kills it" : "fails");
        draw_layers(process);
    }
    html("</div></div>\n<div class=holds>");
    if (jailed)
        draw_helper_rights(report, process);
    else
        html_field("Reaches", json_object_get(process, "reaches"));
    html("</div>\n</div>\n");
}

static void draw_processes(const json_t *report, bool from_guest)
{
    for (int jailed = 1; jailed >= 0; jailed--) {
        AUTO_JSON *processes = select_processes(report, from_guest, jailed);
        const char *name;
        json_t *process;

        json_object_foreach(processes, name, process)
            draw_process_lane(report, name, process, jailed);
    }
}

static void begin_lanes(const char *sender)
{
    html("<div class=lanes>\n<p class=sender><span>%s</span></p>\n<div>\n<div class=\"lane "
         "titles\"><p>What it can send</p><p>Who reads that</p><p>What the reader has</p></div>\n",
         sender);
}

void html_paths(const json_t *report)
{
    html("<section id=paths>\n<h2>From the guest to the monitor</h2>\n");
    begin_lanes("Guest");
    draw_kvm_lane(report);
    draw_monitor(report);
    html("</div>\n</div>\n");
    if (json_object_get(report, "processes")) {
        html("<h2>Beyond the monitor</h2>\n<p>The monitor passes streams and frames on to other "
             "processes. The <code>thimble</code> command and the library start each one only "
             "when its feature is used, and <code>thimble-vmm</code> alone starts none.</p>\n");
        begin_lanes("Guest");
        draw_processes(report, true);
        html("</div>\n</div>\n");
        html("<h2>From a stranger</h2>\n<p>These bytes reach the host by no device. The monitor "
             "also reads a stranger's kernel or snapshot, before its filters are in force.</p>\n");
        begin_lanes("Stranger");
        draw_processes(report, false);
        html("</div>\n</div>\n");
    } else {
        html("<p class=warning>This report is of an earlier release, and does not say which other "
             "processes read a guest's bytes.</p>\n");
    }
    html("</section>\n");
}
