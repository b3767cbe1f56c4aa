/* Options and policy files. */
#include "base/io.h"
#include "host/common/values.h"
#include "host/lib/guest_config.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

static thimble_config *config;
static struct thimble_error error;
static struct settings settings;
static struct error err;

static void open_config(void)
{
    config = thimble_config_new(NULL);
}

static void close_config(void)
{
    settings_free(&settings);
    thimble_config_free(config);
}

static void set(const char *name, const char *value)
{
    ck_assert_msg(thimble_config_set(config, name, value, &error) == 0, "%s", error.message);
}

static int read_back(void)
{
    struct frame frame = buffered_frame(&config->settings);

    settings_free(&settings);
    return settings_read(&frame, &settings, &err);
}

static int load(const char *path, const char *text, size_t length)
{
    AUTO_CLOSE int fd = creat(path, 0600);

    ck_assert_int_eq(write_full(fd, text, length), 0);
    return thimble_config_load_policy(config, path, &error);
}

static const char *here(const char *before, const char *after)
{
    static char text[2 * PATH_MAX];
    char directory[PATH_MAX];

    ck_assert_ptr_nonnull(getcwd(directory, sizeof(directory)));
    snprintf(text, sizeof(text), "%s%s/%s", before, directory, after);
    return text;
}

START_TEST(values_replace_and_lists_grow)
{
    setenv("FROM_HOST", "a=b", 1);
    set("memory", "1G");
    set("memory", "1.5g");
    set("timeout", "2m");
    set("env", "A=1");
    set("env", "FROM_HOST");
    set("track-dirty-pages", "true");
    ck_assert_int_eq(read_back(), 0);
    ck_assert_uint_eq(settings.memory_bytes, 1536 * MIB);
    ck_assert_uint_eq(settings.timeout_ms, 120000);
    ck_assert_uint_eq(settings.env.count, 2);
    ck_assert_str_eq(settings.env.items[1], "FROM_HOST=a=b");
    ck_assert(settings.track_dirty_pages);
}
END_TEST

START_TEST(paths_are_fixed_when_they_are_set)
{
    struct disk_spec disk;

    set("disk", "a, b,ro.img,direct,ro");
    set("forward", "guest:80=host:./s");
    ck_assert_int_eq(read_back(), 0);
    ck_assert_int_eq(parse_disk(settings.disks.items[0], &disk, &err), 0);
    ck_assert_str_eq(disk.path, here("", "a, b,ro.img"));
    ck_assert(disk.read_only && disk.direct && !disk.raw);
    ck_assert_str_eq(settings.forwards.items[0], here("guest:80=host:", "./s"));
}
END_TEST

static const char *const bad_values[][3] = {
    {"memry", "1G", "the nearest is \"memory\""},
    {"colour", "red", "`thimble run --help` lists them"},
    {"cpus", "33", "cpus: "},
    {"memory", "0", "memory: "},
    {"timeout", "0", "timeout: "},
    {"name", "../x", "not a name"},
    {"name", "\033[2J", "\"?[2J\" is not a name"},
    {"rootfs", "", "empty"},
    {"workdir", "src", "start it with /"},
    {"env", "=x", "no name"},
    {"env", "SURELY_NOT_SET", "is not set here"},
    {"net", "tap=a,allow=public", "no kind of link"},
    {"allow", "10.0.0.1,source=10.0.0.2", "not a rule"},
    {"allow", "a.*.example.org", "no host's name"},
    {"dns", "dns.test", "not an IPv4 or IPv6 address"},
    {"address", "10.0.0.2", "ADDRESS/BITS"},
    {"address", "10.0.0.2/33", "ADDRESS/BITS"},
    {"forward", "8080:80", "host:PLACE=guest:PLACE"},
    {"forward", "host:0=guest:80", "the port"},
    {"forward", "guest:80=host:proxy.test:80", "not an address"},
    {"forward", "guest:80=host::80", "not an address"},
    {"track-dirty-pages", "yes", "neither true nor false"},
};

START_TEST(a_bad_value_is_refused_and_changes_nothing)
{
    size_t length = config->settings.length;

    ck_assert_int_eq(thimble_config_set(config, bad_values[_i][0], bad_values[_i][1], &error), -1);
    ck_assert_int_eq(error.code, THIMBLE_ERROR_INVALID);
    assert_contains(error.message, bad_values[_i][2]);
    ck_assert_uint_eq(config->settings.length, length);
}
END_TEST

static const struct {
    const char *name, *start;
    size_t most_bytes;
} long_values[] = {
    {"cmdline", "q", 4095}, {"workdir", "/", 4095}, {"init", "/", 4095},
    {"user", "u", 4095},    {"rootfs", "/", 4095},  {"allow", "https://a.test/", 1024},
    {"env", "A=", 131071},
};

START_TEST(a_value_has_a_limit_that_is_named)
{
    size_t most_bytes = long_values[_i].most_bytes;
    AUTO_FREE char *value = calloc(1, most_bytes + 2);
    char limit[32];

    memset(value, '1', most_bytes + 1);
    memcpy(value, long_values[_i].start, strlen(long_values[_i].start));
    ck_assert_int_eq(thimble_config_set(config, long_values[_i].name, value, &error), -1);
    snprintf(limit, sizeof(limit), "limit of %zu bytes", most_bytes);
    assert_contains(error.message, limit);
    ck_assert_ptr_nonnull(skip_prefix(error.message, long_values[_i].name));
    value[most_bytes] = '\0';
    set(long_values[_i].name, value);
}
END_TEST

static const struct {
    const char *name, *value;
    size_t most;
} long_lists[] = {
    {"allow", "public", 64},           {"dns", "10.0.0.1", 64},    {"disk", "a", 16},
    {"address", "10.0.0.2/8", 4},      {"gateway", "10.0.0.1", 4}, {"env", "A=1", 10000},
    {"forward", "host:1=guest:1", 64},
};

START_TEST(a_list_has_a_limit_that_is_named)
{
    char message[100];

    set("net", "tap=t");
    for (size_t i = 0; i < long_lists[_i].most; i++)
        set(long_lists[_i].name, long_lists[_i].value);
    ck_assert_int_eq(read_back(), 0);
    set(long_lists[_i].name, long_lists[_i].value);
    ck_assert_int_eq(read_back(), -1);
    snprintf(message, sizeof(message), "%s: there are more entries than the limit of %zu;",
             long_lists[_i].name, long_lists[_i].most);
    assert_contains(err.message, message);
}
END_TEST

START_TEST(options_must_fit_together)
{
    set("dns", "192.0.2.1");
    ck_assert_int_eq(read_back(), -1);
    assert_contains(err.message, "--dns needs a link");
    set("net", "user");
    ck_assert_int_eq(read_back(), 0);
    set("from", "snapshot");
    set("rootfs", "image");
    ck_assert_int_eq(read_back(), -1);
    assert_contains(err.message, "leave out --rootfs or --from");
}
END_TEST

START_TEST(forwards_name_each_kind_of_place)
{
    struct forward_spec forward;

    ck_assert_int_eq(parse_forward("host:8080=guest:/run/a=b", &forward, &err), 0);
    ck_assert(!forward.guest_listens);
    ck_assert_uint_eq(ntohl(forward.host.v4.sin_addr.s_addr), INADDR_LOOPBACK);
    ck_assert_uint_eq(ntohs(forward.host.v4.sin_port), 8080);
    ck_assert_str_eq(forward.guest_path, "/run/a=b");

    ck_assert_int_eq(parse_forward("guest:53=host:[::1]:5353", &forward, &err), 0);
    ck_assert(forward.guest_listens && IN6_IS_ADDR_LOOPBACK(&forward.host.v6.sin6_addr));
    ck_assert_uint_eq(forward.guest_port, 53);
    ck_assert_uint_eq(ntohs(forward.host.v6.sin6_port), 5353);
}
END_TEST

static const char *const same_policies[] = {
    "{\"cpus\":2,\"memory\":\"512M\",\"env\":{\"N\":1},\"rootfs\":\"app\",\"timeout\":\"1500ms\"}",
    ("\xef\xbb\xbf{\r\n\t\"version\": 1, \"cpus\": \"2\", \"memory\": 512, \"env\": [\"N=1\"],\r\n"
     "\"rootfs\": \"app\", \"timeout\": 1.5, \"user\": null\r\n}\r\n\r\n"),
    "{\"cpus\":2.0,\"memory\":\"0.5GiB\",\"env\":\"N=1\",\"rootfs\":\"app\",\"timeout\":\"1.5s\"}",
};

START_TEST(a_policy_may_be_spelled_in_several_ways)
{
    ck_assert_int_eq(mkdir("folder", 0700), 0);
    ck_assert_msg(load("folder/p.json", same_policies[_i], strlen(same_policies[_i])) == 0, "%s",
                  error.message);
    ck_assert_int_eq(read_back(), 0);
    ck_assert_uint_eq(settings.cpus, 2);
    ck_assert_uint_eq(settings.memory_bytes, 512 * MIB);
    ck_assert_uint_eq(settings.timeout_ms, 1500);
    ck_assert_str_eq(settings.env.items[0], "N=1");
    ck_assert_str_eq(settings.rootfs, here("", "folder/app"));
}
END_TEST

static const char *const bad_policies[][2] = {
    {"{\"cpus\": 2,\n\"alow\": []}", "the nearest is \"allow\""},
    {"{\"cpus\": 2,\n\"net\": \"user\",\n}", "line 3"},
    {"{\"cpus\": 2, \"cpus\": 3}", "duplicate"},
    {"{\"cpus\": [2]}", "cpus: give N"},
    {"{\"cpus\": 2, \"user\": false}", "user: give USER"},
    {"{\"cpus\": 2, \"env\": {\"A\": []}}", "\"A\""},
    {"{\"cpus\": 2, \"version\": 2}", "version"},
    {"{\"cpus\": 2, \"env\": {\"V\": 3.10}}", "env: V: a number with a point"},
    {"{\"cpus\": 2, \"env\": {\"V\": 1e3}}", "put it in quotes"},
    {"{\"cpus\": 2, \"hostname\": 3.10}", "hostname: a number with a point"},
    {"[]", "one object"},
    {"", "is empty"},
    {"{\"cpus\": 2,}", "trailing commas"},
};

START_TEST(a_bad_policy_sets_nothing)
{
    ck_assert_int_eq(load("p.json", bad_policies[_i][0], strlen(bad_policies[_i][0])), -1);
    assert_contains(error.message, "policy p.json: ");
    assert_contains(error.message, bad_policies[_i][1]);
    ck_assert_int_eq(read_back(), 0);
    ck_assert_uint_eq(settings.cpus, 0);
}
END_TEST

START_TEST(what_is_no_policy_is_named)
{
    ck_assert_int_eq(load("p.json", "\xff\xfe{\0}\0", 6), -1);
    assert_contains(error.message, "save it as UTF-8");
    ck_assert_int_eq(thimble_config_load_policy(config, "/dev/zero", &error), -1);
    assert_contains(error.message, "limit of 1 MiB");
}
END_TEST

START_TEST(messages_are_one_line_of_valid_text)
{
    static const char hostile[] = "a\n\033b\xc2\x9b\xff\xed\xa0\x80\xc3\xa9\xe2\x82";
    char line[32];

    text_sanitize(line, sizeof(line), hostile, strlen(hostile));
    ck_assert_str_eq(line, "a ?b??????\xc3\xa9??");
    text_sanitize(line, 3, "a\xc3\xa9", 3);
    ck_assert_str_eq(line, "a");
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_config, close_config);
    tcase_add_test(tests, values_replace_and_lists_grow);
    tcase_add_test(tests, paths_are_fixed_when_they_are_set);
    tcase_add_loop_test(tests, a_bad_value_is_refused_and_changes_nothing, 0,
                        ARRAY_SIZE(bad_values));
    tcase_add_loop_test(tests, a_value_has_a_limit_that_is_named, 0, ARRAY_SIZE(long_values));
    tcase_add_loop_test(tests, a_list_has_a_limit_that_is_named, 0, ARRAY_SIZE(long_lists));
    tcase_add_test(tests, options_must_fit_together);
    tcase_add_test(tests, forwards_name_each_kind_of_place);
    tcase_add_loop_test(tests, a_policy_may_be_spelled_in_several_ways, 0,
                        ARRAY_SIZE(same_policies));
    tcase_add_loop_test(tests, a_bad_policy_sets_nothing, 0, ARRAY_SIZE(bad_policies));
    tcase_add_test(tests, what_is_no_policy_is_named);
    tcase_add_test(tests, messages_are_one_line_of_valid_text);
}
