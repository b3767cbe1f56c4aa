#include "tests/unit/config/fixture.h"
#include "vmm/config/schema.h"

#include <stdio.h>

#define FROM_JSON(text) FLAGS("--config-file", json_file(text))

static char text[2 * ARENA_TEXT_BYTES_MAX];

START_TEST(a_file_as_clients_write_it)
{
    struct config *config = accepted(FROM_JSON(
        "{'boot-source': {'kernel_image_path': 'k', 'boot_args': 'panic=1', 'initrd_path': null},"
        " 'drives': [{'drive_id': 'data', 'path_on_host': 'd', 'rate_limiter': {}, 'socket': null},"
        "   {'drive_id': 'root', 'path_on_host': 'r', 'is_root_device': true, 'partuuid': 'ab-01',"
        "    'cache_type': 'Unsafe', 'io_engine': 'Sync', 'is_read_only': true}],"
        " 'machine-config': {'vcpu_count': 2, 'mem_size_mib': 1024, 'smt': true,"
        "    'huge_pages': 'None', 'cpu_template': 'None'},"
        " 'vsock': {'guest_cid': 4, 'uds_path': 'v', 'vsock_id': 'root'},"
        " 'network-interfaces': [], 'balloon': null, 'pmem': [], 'logger': {'level': 'DEBUG'}}"));
    const struct drive_config *root = &config->drives[0], *data = &config->drives[1];

    ck_assert_str_eq(config->cmdline, "panic=1");
    ck_assert(config->smt && config->memory_bytes == GIB && config->vsock.cid == 4);
    ck_assert_int_eq(config->logger.level, LOG_DEBUG);
    ck_assert_str_eq(root->partuuid, "ab-01");
    ck_assert(root->is_root && root->block.ignore_flush && root->block.read_only);
    ck_assert_int_eq(root->block.engine, BLOCK_ENGINE_SYNC);
    ck_assert(!data->block.ignore_flush && data->block.engine == BLOCK_ENGINE_AUTO);
}
END_TEST

START_TEST(flags_add_to_the_file_wherever_they_stand)
{
    const char *file = json_file("{'machine-config': {'vcpu_count': 2, 'mem_size_mib': 64},"
                                 " 'drives': [{'drive_id': 'a', 'path_on_host': 'a'}]}");
    struct config *config = accepted(FLAGS("--cpus", "4", "--disk", "b", "--config-file", file));

    ck_assert(config->vcpu_count == 4 && config->memory_bytes == 64 * MIB);
    ck_assert_str_eq(config->drives[1].block.path, "b");
}
END_TEST

START_TEST(as_windows_saves_it)
{
    ck_assert_str_eq(
        accepted(FROM_JSON("\xef\xbb\xbf{\r\n'monitor': {'id': 'x'}\r\n}\r\n\r\n"))->id, "x");
}
END_TEST

START_TEST(what_is_written_reads_back_the_same)
{
    ARENA_SCOPE;
    struct config *first = accepted(
        FLAGS("--kernel", "k ü", "--memory", "12600K", "--disk", "a,ro,serial=s,ops=20", "--net",
              "fd=0,mac=02:00:00:00:00:01,allow=[2001:db8::/32]:80-90,source=10.0.0.2", "--net",
              "passt=p,filter,rx-bandwidth=1M", "--vsock", "v", "--uid", "0", "--allow-dir", "d",
              "--console", "socket=c", "--level", "off", "--metrics-path", "m", "--timeout", "3"));
    json_t *written = fields_write(schema_sections, first);

    ck_assert_int_eq(json_dump_file(written, "written.json", 0), 0);
    struct config *second = accepted(FLAGS("--config-file", "written.json"));
    ck_assert(json_equal(written, fields_write(schema_sections, second)));
    ck_assert_uint_eq(second->memory_bytes, first->memory_bytes);
    ck_assert_mem_eq(second->drives, first->drives, sizeof(first->drives));
    ck_assert_mem_eq(second->interfaces, first->interfaces, sizeof(first->interfaces));
    ck_assert(second->jail.has_uid && second->logger.has_level && second->has_vsock);
}
END_TEST

START_TEST(the_default_kernel_reads_back_too)
{
    ARENA_SCOPE;
    json_t *written = fields_write(schema_sections, accepted(FLAGS("--initrd", "i")));

    ck_assert_int_eq(json_dump_file(written, "written.json", 0), 0);
    ck_assert_str_eq(accepted(FLAGS("--config-file", "written.json"))->kernel_path, "");
}
END_TEST

static const char *const refusals[][2] = {
    {"", "is empty"},
    {"// two CPUs\n{}", "no comments"},
    {"[]", "must be an object"},
    {"{'boot-source': {'kernel_image_path': ''}}", "must not be empty"},
    {"{\n'drives': [],\n}", "line 3"},
    {"{'vsock': {}, 'vsock': {}}", "duplicate"},
    {"{'boot_source': {}}", "the nearest valid one is \"boot-source\""},
    {"{'drives': [{'drive_id': 'a', 'path': 'a'}]}", "the nearest valid one is \"path_on_host\""},
    {"{'drives': {}}", "must be a list"},
    {"{'drives': [null]}", "must be an object"},
    {"{'drives': [{'drive_id': 'a'}]}", "\"path_on_host\" is missing"},
    {"{'drives': [{'drive_id': 'a', 'socket': 's'}]}", "no vhost-user"},
    {"{'drives': [{'drive_id': 'a', 'path_on_host': 'a', 'rate_limiter': {'ops': {'size': 1}}}]}",
     "rate_limiter: ops: \"refill_time\" is missing"},
    {"{'drives': [{'drive_id': 'a', 'path_on_host': 'a', 'is_root_device': true},"
     " {'drive_id': 'b', 'path_on_host': 'b', 'is_root_device': true}]}",
     "item 2: drive \"a\" is the root already"},
    {"{'machine-config': {'vcpu_count': '2', 'mem_size_mib': 1}}", "without quotes"},
    {"{'machine-config': {'vcpu_count': 1, 'mem_size_mib': -1}}", "mem_size_mib: must be"},
    {"{'machine-config': {'vcpu_count': 2.0, 'mem_size_mib': 1}}", "without a point"},
    {"{'machine-config': {'vcpu_count': 1, 'mem_size_mib': 1, 'smt': 1}}", "true or false"},
    {"{'machine-config': {'vcpu_count': 1, 'mem_size_mib': 1, 'cpu_template': 'T3'}}", "T2CL"},
    {"{'network-interfaces': [{'iface_id': 'a'}]}", "give one of"},
    {"{'network-interfaces': [{'iface_id': 'a', 'host_dev_name': 't', 'tap_fd': 3}]}", "one of"},
    {"{'boot-source': {'kernel_image_path': 'a\\u0000b'}}", "line 1"},
    {"{'jail': {'mode': 'strict '}}", "not \"strict \""},
    {"{'entropy': {}}", "no entropy device"},
    {"{'restore': {'snapshot_path': 's'}}", "give either"},
};

START_TEST(bad_files_are_explained)
{
    assert_refused(FROM_JSON(refusals[_i][0]), ERROR_CONFIG, refusals[_i][1]);
    assert_contains(failure.message, "config.json");
}
END_TEST

static const char *repeated(const char *start, const char *item, size_t count, const char *end)
{
    char *next = stpcpy(text, start);

    while (count-- > 0)
        next = stpcpy(next, item);
    stpcpy(next, end);
    return text;
}

START_TEST(limits_are_named)
{
    assert_refused(FLAGS("--config-file", "absent"), ERROR_CONFIG, "No such file");
    assert_refused(FROM_JSON(repeated("", "[", 50000, "")), ERROR_CONFIG, "16 levels");
    assert_refused(FROM_JSON(repeated("[", "{},", 9000, "")), ERROR_CONFIG, "2048 values");
    assert_refused(FROM_JSON(repeated("{}", " ", ARENA_TEXT_BYTES_MAX, "")), ERROR_CONFIG,
                   "131072 bytes");
    accepted(FROM_JSON(repeated("{'boot-source': {'kernel_image_path': '", "\\'[,", 999, "'}}")));
}
END_TEST

START_TEST(the_costliest_text_fits_the_arena)
{
    ARENA_SCOPE;
    char *next = stpcpy(text, "{");

    /* Nested objects cost most: one value for each bracket, and a table of buckets. */
    for (int i = 0; i < ARENA_VALUES_MAX / 16 - 1; i++) {
        next += sprintf(next, "\"%d\":", i);
        for (int depth = 0; depth < 14; depth++)
            next = stpcpy(next, "{\"\":");
        next = stpcpy(next, "{}}}}}}}}}}}}}}},");
    }
    next = stpcpy(next, "\"");
    memset(next, 'k', (size_t)(text + ARENA_TEXT_BYTES_MAX - next));
    memcpy(text + ARENA_TEXT_BYTES_MAX - strlen("\":{}}"), "\":{}}", sizeof("\":{}}"));
    ck_assert_msg(arena_parse(text, strlen(text), &failure), "%s", failure.message);
}
END_TEST

START_TEST(any_bytes_become_text)
{
    ARENA_SCOPE;

    ck_assert_str_eq(json_string_value(arena_text("ü\xff\xe2\x82 \xed\xa0\x80€\xc3")),
                     "ü??? ???€?");
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_file_as_clients_write_it);
    tcase_add_test(tests, flags_add_to_the_file_wherever_they_stand);
    tcase_add_test(tests, as_windows_saves_it);
    tcase_add_test(tests, what_is_written_reads_back_the_same);
    tcase_add_test(tests, the_default_kernel_reads_back_too);
    tcase_add_loop_test(tests, bad_files_are_explained, 0, ARRAY_SIZE(refusals));
    tcase_add_test(tests, limits_are_named);
    tcase_add_test(tests, the_costliest_text_fits_the_arena);
    tcase_add_test(tests, any_bytes_become_text);
}
