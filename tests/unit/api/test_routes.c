#include "tests/unit/api/fake_monitor.h"
#include "tests/unit/unit.h"
#include "vmm/api/routes.h"

#include <stdio.h>

#define START "PUT /actions {'action_type': 'InstanceStart'}"
#define PAUSE "PATCH /vm {'state': 'Paused'}"
#define DRIVE "PUT /drives/a {'drive_id': 'a', 'path_on_host': '/dev/null'}"
#define NET   "PUT /network-interfaces/n {'host_dev_name': 't'}"

static struct config config, unchanged;
static struct fake_monitor fake;
static struct routes routes;
static struct error err;
static char answer[4 * KIB];

static void set_up(void)
{
    config_init(&config);
    fake_monitor_init(&fake, &config);
    routes.config = &config;
    routes.monitor = &fake.calls;
    routes.telemetry = telemetry_open(&config, &err);
}

static void swap_quotes(char *text, char from, char to)
{
    while ((text = strchr(text, from)))
        *text = to;
}

/* "METHOD PATH BODY". Apostrophes stand for double quotes, in the answer too. */
static int call(const char *line)
{
    ARENA_SCOPE;
    struct http_request request = {0};
    char body[KIB] = "";
    json_t *value = NULL;

    ck_assert_int_ge(sscanf(line, "%15s %255s %1023[^\n]", request.method, request.path, body), 2);
    swap_quotes(body, '\'', '"');
    request.body_bytes = strlen(body);
    int result = routes_handle(&routes, &request, body, &value, &err);
    answer[value ? arena_format(value, answer, sizeof(answer) - 1) : 0] = '\0';
    swap_quotes(answer, '"', '\'');
    return result;
}

static const char *ok(const char *line)
{
    ck_assert_msg(call(line) == 0, "%s", err.message);
    return answer;
}

static void refused(const char *line, const char *part)
{
    unchanged = config;
    ck_assert_msg(call(line) < 0, "%s was accepted", line);
    assert_contains(err.message, part);
    ck_assert_msg(!memcmp((char *)&config, (char *)&unchanged, sizeof(config)), "%s changed it",
                  line);
}

START_TEST(put_replaces_and_patch_keeps)
{
    set_up();
    ck_assert_str_eq(ok("GET /machine-config"), "{'vcpu_count':1,'mem_size_mib':128,'smt':false,"
                                                "'track_dirty_pages':false,'huge_pages':'None'}");
    ok("PUT /machine-config {'vcpu_count': 2, 'mem_size_mib': 256, 'smt': true}");
    ok("PATCH /machine-config {'mem_size_mib': 512}");
    assert_contains(ok("GET /machine-config"), "'vcpu_count':2,'mem_size_mib':512,'smt':true");
    ok("PUT /machine-config {'vcpu_count': 2, 'mem_size_mib': 256}");
    ck_assert(!config.smt);

    ok("PUT /boot-source {'kernel_image_path': '/dev/null', 'boot_args': 'a'}");
    ok("PUT /boot-source {'kernel_image_path': '/dev/null'}");
    ck_assert_str_eq(config.cmdline, "");
    ok("PUT /drives/a {'path_on_host': '/dev/zero', 'is_read_only': true}");
    ok(DRIVE);
    ck_assert(config.drive_count == 1 && !config.drives[0].block.read_only);
}
END_TEST

static const char *const early_refusals[][2] = {
    {"GET /machineconfig", "the nearest is /machine-config"},
    {"PUT /drives {}", "the nearest is /drives/ID"},
    {"GET /top", "unknown path; docs/api.md lists"},
    {"PUT /vsock {'colour': 1}", "unknown key \"colour\"; leave it out"},
    {"DELETE /drives/a", "try PUT"},
    {"PUT /vsock", "the body is empty"},
    {"PUT /vsock {'guest_cid': 3}", "\"uds_path\" is missing"},
    {"PUT /machine-config {'vcpu_count': 4, 'mem_size_mib': 0}", "mem_size_mib"},
    {"PUT /boot-source {'kernel_image_path': 'absent'}", "cannot read absent"},
    {"PUT /drives/a {'path_on_host': 'absent'}", "cannot read absent"},
    {"PUT /drives/b {'path_on_host': 'absent', 'is_root_device': true}", "cannot read absent"},
    {"PUT /drives/b {'drive_id': 'c', 'path_on_host': '/dev/null'}", "differs"},
    {"PUT /drives/b/c {'path_on_host': '/dev/null'}", "ASCII letters"},
    {"PUT /logger {'log_path': 'absent/log'}", "cannot open absent/log"},
    {"PUT /metrics {'metrics_path': 'absent/m'}", "cannot open absent/m"},
    {"PUT /actions {'action_type': 'Start'}", "InstanceStart"},
    {"PUT /actions {'action_type': 'SendCtrlAltDel'}", "has not started"},
    {PAUSE, "has not started"},
    {"PUT /snapshot/load {'snapshot_path': 's', 'mem_backend': {'backend_type': 'Nbd',"
     " 'backend_path': 'm'}}",
     "\"File\", \"Uffd\""},
    {"PUT /snapshot/load {'snapshot_dir': 'd', 'mem_file_path': 'm'}", "give either"},
    {"PUT /balloon {}", "no balloon"},
    {"GET /balloon/statistics", "no balloon"},
    {"PUT /entropy {}", "no entropy"},
    {"PUT /pmem/a {}", "no pmem"},
    {"PUT /mmds/config {}", "no MMDS"},
    {"PATCH /hotplug/memory {}", "no memory hot-plug"},
    {"PUT /cpu-config {}", "no custom CPU templates"},
    {"PUT /serial {}", "use \"console\""},
};

START_TEST(a_refusal_changes_nothing)
{
    set_up();
    ok(DRIVE);
    refused(early_refusals[_i][0], early_refusals[_i][1]);
    ck_assert_str_eq(fake.asked, "");
}
END_TEST

START_TEST(a_failed_start_or_load_can_be_tried_again)
{
    set_up();
    ok(NET);
    fake.failing = true;
    refused(START, "the host said no");
    refused("PUT /snapshot/load {'snapshot_dir': 'd', 'vsock_override': {'uds_path': 'v'}}", "no");
    fake.failing = false;
    ok("PATCH /machine-config {'vcpu_count': 3, 'smt': true}");
    refused(START, "3 is odd");
    ok("PATCH /machine-config {'smt': false}");
    ok(START);
    ck_assert_str_eq(fake.asked, "start  ;start d/state d/memory;start  ;");
    assert_contains(ok("GET /"), "'state':'Running'");
    refused(START, "has started");
    refused(DRIVE, "has started");
}
END_TEST

START_TEST(a_running_guest_takes_drives_and_limits)
{
    const struct rate_limit_config *limit = &config.drives[1].block.limit;

    set_up();
    ok(DRIVE);
    ok(NET);
    ok("PUT /drives/b {'path_on_host': '/dev/null', 'rate_limiter':"
       " {'ops': {'size': 5, 'refill_time': 6, 'one_time_burst': 7}}}");
    ok(START);
    ok("PATCH /drives/b {'drive_id': 'b', 'path_on_host': 'new'}");
    ok("PATCH /drives/b {'rate_limiter': {'bandwidth': {'size': 1, 'refill_time': 2}}}");
    ck_assert(limit->bytes.size == 1 && limit->operations.one_time_burst == 7);
    ok("PATCH /drives/b {'rate_limiter': {'ops': {'size': 0, 'refill_time': 0}}}");
    ck_assert(limit->operations.size == 0 && limit->operations.one_time_burst == 0);
    ok("PATCH /network-interfaces/n {'tx_rate_limiter': {'ops': {'size': 8, 'refill_time': 9}}}");
    ck_assert_uint_eq(config.interfaces[0].net.tx_limit.operations.size, 8);
    ok("PUT /actions {'action_type': 'SendCtrlAltDel'}");
    ck_assert_str_eq(fake.asked, "start  ;swap 1 new;limits;limits;limits;button;");

    refused("PUT /actions {'action_type': 'FlushMetrics'}", "PUT /metrics");
    refused("PATCH /drives/c {'path_on_host': 'x'}", "no device with this id");
    refused("PATCH /drives/b {'is_read_only': true}", "cannot be patched");
    refused("PATCH /network-interfaces/n {'egress': {}}", "cannot be patched");
    fake.failing = true;
    refused("PATCH /drives/b {'path_on_host': 'bad'}", "the host said no");
    assert_contains(ok("GET /vm/config"), "'drive_id':'b','path_on_host':'new'");
}
END_TEST

START_TEST(snapshots)
{
    set_up();
    ok("PUT /snapshot/load {'snapshot_path': 's', 'enable_diff_snapshots': true,"
       " 'track_dirty_pages': false, 'mem_backend': {'backend_type': 'File', 'backend_path': "
       "'m'}}");
    assert_contains(ok("GET /"), "'state':'Paused'");
    ok("PUT /snapshot/create {'snapshot_path': 'a', 'mem_file_path': 'b', 'snapshot_type': "
       "'Diff'}");
    ok("PUT /snapshot/create {'snapshot_dir': 'd'}");
    refused("PUT /snapshot/create {'snapshot_path': 'a'}", "give either");
    refused("PUT /snapshot/create {'snapshot_path': 'a', 'mem_file_path': 'a'}", "different");
    refused(
        "PUT /snapshot/create {'snapshot_dir': 'd', 'snapshot_type': 'Diff', 'transient': true}",
        "is a full one");
    config.track_dirty_pages = false;
    refused("PUT /snapshot/create {'snapshot_dir': 'd', 'snapshot_type': 'Diff'}", "track_dirty");
    ok("PATCH /vm {'state': 'Resumed'}");
    refused("PUT /snapshot/create {'snapshot_dir': 'd'}", "pause it first");
    ck_assert_str_eq(fake.asked, "start s m;diff a b;full d;resume;");
}
END_TEST

static const char *const only_for_firecracker[][2] = {
    {"PUT /vsock {'guest_cid': 0, 'uds_path': 'v'}", "from 3 to"},
    {"GET /machine-config/", "the nearest is /machine-config"},
    {"GET //version", "the nearest is /version"},
    {"PUT /drives/a/ {'drive_id': 'a', 'path_on_host': '/dev/null'}", "differs"},
};

START_TEST(firecrackers_leniency_goes_with_its_name)
{
    set_up();
    refused(only_for_firecracker[_i][0], only_for_firecracker[_i][1]);
    config.as_firecracker = true;
    ok(only_for_firecracker[_i][0]);
    ok(START);
    ck_assert_uint_eq(config.vsock.cid, config.has_vsock ? 3 : 0);
    ok("PUT /actions {'action_type': 'FlushMetrics'}");
}

START_TEST(as_firecracker_the_rest_is_still_refused)
{
    set_up();
    config.as_firecracker = true;
    refused("PUT /vsock {'guest_cid': 2, 'uds_path': 'v'}", "from 3 to");
    refused("PUT /vsock {'guest_cid': '0', 'uds_path': 'v'}", "from 3 to");
    refused("PUT /drives/ {}", "the nearest is /drives/ID");
    refused("PATCH /machine-config/ {'cpu_template': 'V1N1'}", "no CPU templates");
    refused("PUT /balloon/ {}", "no balloon");
}

START_TEST(as_firecracker_answers_hold_only_what_it_knows_or_was_asked_for)
{
    set_up();
    ok(DRIVE);
    ok("PUT /vsock {'uds_path': 'v'}");
    assert_contains(ok("GET /version"), "thimble_version");
    assert_contains(ok("GET /vm/config"), "'io_engine':'Auto'");

    config.as_firecracker = true;
    ck_assert_str_eq(ok("GET /version"), "{'firecracker_version':'" FIRECRACKER_API_VERSION "'}");
    ck_assert_str_eq(ok("GET /vm/config"),
                     "{'machine-config':{'vcpu_count':1,'mem_size_mib':128,'smt':false,"
                     "'track_dirty_pages':false,'huge_pages':'None'},"
                     "'drives':[{'drive_id':'a','path_on_host':'/dev/null','is_root_device':false,"
                     "'is_read_only':false,'cache_type':'Writeback'}],"
                     "'network-interfaces':[],'vsock':{'uds_path':'v','guest_cid':3}}");
    ok("PUT /boot-source {'kernel_image_path': '/dev/null'}");
    ok("PUT /network-interfaces/n {'host_dev_name': 't', 'egress': {}}");
    assert_contains(ok("GET /vm/config"), "{'boot-source':{'kernel_image_path':'/dev/null'},");
    assert_contains(answer, "'egress':");
}

START_TEST(memory_is_listed_copied_and_discarded)
{
    set_up();
    refused("PUT /memory {'action': 'Discard'}", "has not started");
    fake.state = GUEST_RUNNING;
    refused("PUT /memory {'action': 'Copy', 'ranges': [0, 1]}", "path");
    refused("PUT /memory {'action': 'Discard', 'ranges': [0]}", "a length after each start");
    refused("PUT /memory {'action': 'Discard', 'ranges': [0, -1]}", "item 2");
    refused("PUT /memory {'action': 'ListDirty', 'path': 'p'}", "track_dirty_pages");
    refused("PUT /memory {'action': 'SaveState', 'path': 'p'}", "pause it first");
    config.track_dirty_pages = true;
    refused("PUT /memory {'action': 'ListDirty', 'path': 'p', 'slow_percent': 100}", "99");
    ok("PUT /memory {'action': 'ListDirty', 'path': 'p', 'hold_disks': true, 'slow_percent': 9}");
    ok("PUT /memory {'action': 'Discard', 'ranges': [0, 1, 2, 3]}");
    ck_assert_str_eq(fake.asked, "memory 1 p 0 1 9;memory 5  2 0 0;");
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, firecrackers_leniency_goes_with_its_name, 0,
                        ARRAY_SIZE(only_for_firecracker));
    tcase_add_test(tests, as_firecracker_the_rest_is_still_refused);
    tcase_add_test(tests, as_firecracker_answers_hold_only_what_it_knows_or_was_asked_for);
    tcase_add_test(tests, put_replaces_and_patch_keeps);
    tcase_add_loop_test(tests, a_refusal_changes_nothing, 0, ARRAY_SIZE(early_refusals));
    tcase_add_test(tests, a_failed_start_or_load_can_be_tried_again);
    tcase_add_test(tests, a_running_guest_takes_drives_and_limits);
    tcase_add_test(tests, snapshots);
    tcase_add_test(tests, memory_is_listed_copied_and_discarded);
}
