#include "tests/unit/config/fixture.h"

#include <fcntl.h>
#include <stdio.h>

START_TEST(defaults)
{
    struct config *config = accepted(config_of((const char *[]){"thimble-vmm", NULL}));

    ck_assert_uint_eq(config->vcpu_count, 1);
    ck_assert_uint_eq(config->memory_bytes, 128 * MIB);
    ck_assert_int_eq(config->console.backend, CONSOLE_STDIO);
    ck_assert_int_eq(config->owner_fd, -1);
    ck_assert(config->start_now && !config->api_socket && !config->has_vsock);
}
END_TEST

START_TEST(plain_flags)
{
    struct config *config = accepted(FLAGS(
        "--kernel", "k", "--initrd=i", "--cmdline", "--a b=c", "--cpus", "32", "--tables", "acpi",
        "--timeout", "1.5s", "--jail", "strict", "--uid", "0", "--allow-dir", "a", "--allow-dir",
        "b", "--console", "file=x=y", "--owner-fd", "2", "--annotation", "{\"a\": [1]}"));

    ck_assert_str_eq(config->kernel_path, "k");
    ck_assert_str_eq(config->initrd_path, "i");
    ck_assert_str_eq(config->cmdline, "--a b=c");
    ck_assert_uint_eq(config->vcpu_count, 32);
    ck_assert_int_eq(config->tables, CONFIG_TABLES_ACPI);
    ck_assert_uint_eq(config->timeout_ms, 1500);
    ck_assert(config->jail.strict && config->jail.has_uid && !config->jail.has_gid);
    ck_assert_uint_eq(config->jail.allow_dir_count, 2);
    ck_assert_str_eq(config->jail.allow_dirs[1], "b");
    ck_assert_int_eq(config->console.backend, CONSOLE_FILE);
    ck_assert_str_eq(config->console.path, "x=y");
    ck_assert_int_eq(config->owner_fd, 2);
    ck_assert_str_eq(config->annotation, "{\"a\":[1]}");
}
END_TEST

START_TEST(memory_is_rounded_up)
{
    struct config *huge = accepted(FLAGS("--memory", "129", "--hugepages"));

    ck_assert_uint_eq(accepted(FLAGS("--memory", "12599K"))->memory_bytes,
                      align_up(12599 * KIB, (uint64_t)getpagesize()));
    ck_assert_uint_eq(accepted(FLAGS("--memory", "4.5G"))->memory_bytes, 4608 * MIB);
    ck_assert_int_eq(config_finish(huge, &failure), 0);
    ck_assert_uint_eq(huge->memory_bytes, 130 * MIB);
}
END_TEST

START_TEST(disk_options)
{
    struct config *config =
        accepted(FLAGS("--disk", "a", "--disk",
                       "b,ro,direct,raw,serial=S,engine=io_uring,id=x,bandwidth=10M,ops=7"));
    const struct block_config *block = &config->drives[1].block;

    ck_assert_str_eq(config->drives[0].id, "disk0");
    ck_assert(!config->drives[0].is_root && !config->drives[0].block.read_only);
    ck_assert_str_eq(config->drives[1].id, "x");
    ck_assert_str_eq(block->path, "b");
    ck_assert(block->read_only && block->direct && block->raw && !block->ignore_flush);
    ck_assert_str_eq(block->serial, "S");
    ck_assert_int_eq(block->engine, BLOCK_ENGINE_URING);
    ck_assert_uint_eq(block->limit.bytes.size * 1000, 10 * MIB * block->limit.bytes.refill_ms);
    ck_assert_uint_eq(block->limit.operations.size * 1000, 7 * block->limit.operations.refill_ms);
}
END_TEST

static const struct {
    const char *flag, *path;
    bool read_only;
} odd_paths[] = {
    {"a, b ü.img", "a, b ü.img", false},
    {"a,b.img,ro", "a,b.img", true},
    {"a,ro,", "a,ro", false},
    {"a,ro,,ro", "a,ro", true},
    {"a,,", "a,", false},
    {"a,ro,b", "a,ro,b", false},
    {"latin\xe9,ro", "latin\xe9", true},
};

START_TEST(paths_with_commas)
{
    close(creat(odd_paths[_i].path, 0600));
    const struct block_config *block =
        &accepted(FLAGS("--disk", odd_paths[_i].flag))->drives[0].block;

    ck_assert_str_eq(block->path, odd_paths[_i].path);
    ck_assert_int_eq(block->read_only, odd_paths[_i].read_only);
}
END_TEST

START_TEST(net_and_vsock_options)
{
    struct config *config = accepted(
        FLAGS("--net", "tap=t0,mac=06:00:AC:10:00:02,allow=public:443,allow=10.0.0.0/8,tx-ops=5000",
              "--net", "fd=7,filter", "--net", "passt=p", "--vsock", "a,b/v,1,cid=9"));
    const struct interface_config *nets = config->interfaces;

    ck_assert_int_eq(config_finish(config, &failure), 0);
    ck_assert_str_eq(nets[0].net.name, "t0");
    ck_assert_mem_eq(nets[0].net.mac, "\x06\x00\xac\x10\x00\x02", NET_MAC_BYTES);
    ck_assert(nets[0].net.egress.enabled && nets[0].net.egress.allowed[0].any_public);
    ck_assert_uint_eq(nets[0].net.egress.allowed_count, 2);
    ck_assert(nets[0].net.tx_limit.operations.size && !nets[0].net.rx_limit.operations.size);
    ck_assert(nets[1].net.backend == NET_TAP_FD && nets[1].net.fd == 7);
    ck_assert(nets[1].net.egress.enabled && nets[1].net.egress.allowed_count == 0);
    ck_assert(nets[2].net.backend == NET_PASST && !nets[2].net.egress.enabled);
    ck_assert_uint_eq(nets[2].net.mac[0], 0x02);
    ck_assert_mem_ne(nets[1].net.mac, nets[2].net.mac, NET_MAC_BYTES);
    ck_assert_str_eq(config->vsock.path, "a,b/v,1");
    ck_assert_uint_eq(config->vsock.cid, 9);
}
END_TEST

static const char *const refusals[][3] = {
    {"--kernal", "k", "the nearest is --kernel"},
    {"--volume", "v", "unknown flag --volume; --help"},
    {"--disk", "a,cache=none", "is not an option; --help lists them"},
    {"--mem", "1G", "the nearest is --memory"},
    {"vmlinux", NULL, "follows no flag"},
    {"--kernel", NULL, "write --kernel FILE"},
    {"--kernel", "", "must not be empty"},
    {"--hugepages=no", NULL, "takes no value"},
    {"--cpus", "0", "from 1 to 32"},
    {"--cpus", "33", "from 1 to 32"},
    {"--cpus", "two", "\"two\" is not a whole number"},
    {"--memory", "lots", "not a usable size"},
    {"--tables", "fdt", "\"dt\", \"acpi\""},
    {"--console", "file", "a path goes with"},
    {"--console", "off=x", "a path goes with"},
    {"--disk", "a,dirct", "the nearest is \"direct\""},
    {"--disk", ",ro", "must not be empty"},
    {"--disk", "a,ro=0", "takes no value"},
    {"--disk", "a,serial", "write serial=TEXT"},
    {"--disk", "a,serial=123456789012345678901", "the limit is 20"},
    {"--disk", "a,id=x/y", "ASCII letters"},
    {"--disk", "a,ops=0", "above 0"},
    {"--net", "t0", "must begin with tap="},
    {"--net", "tap=t0,filtr", "the nearest is \"filter\""},
    {"--net", "tap=1234567890123456", "the limit is 15"},
    {"--net", "tap=t0,mac=01:00:00:00:00:01", "unicast"},
    {"--net", "tap=t0,mac=6:0:0:0:0:1", "unicast"},
    {"--net", "tap=t0,source=public", "the guest's address"},
    {"--net", "tap=t0,allow=example", "allow"},
    {"--vsock", "v,cdi=4", "the nearest is \"cid\""},
    {"--vsock", "v,cid=2", "from 3 to"},
    {"--annotation", "[]", "must be an object"},
    {"--owner-fd", "999", "not open"},
    {"--seccomp-filter", "f", "built in"},
    {"--metadata", "f", "no MMDS"},
};

START_TEST(bad_flags_are_explained)
{
    assert_refused(FLAGS(refusals[_i][0], refusals[_i][1]), ERROR_ARGUMENTS, refusals[_i][2]);
}
END_TEST

START_TEST(devices_are_limited_and_distinct)
{
    const char *words[2 * CONFIG_DRIVES_MAX + 4] = {"thimble-vmm"};
    struct config *shared = accepted(FLAGS("--net", "tap=t", "--net", "tap=t"));

    for (size_t i = 1; i < ARRAY_SIZE(words) - 1; i++)
        words[i] = i % 2 ? "--disk" : "a";
    assert_refused(config_of(words), ERROR_ARGUMENTS, "the limit is 24");
    assert_refused(FLAGS("--disk", "a,id=x", "--disk", "b,id=x"), ERROR_ARGUMENTS, "in use");
    ck_assert_int_eq(config_finish(shared, &failure), -1);
    assert_contains(failure.message, "share a tap");
}
END_TEST

START_TEST(when_the_guest_starts)
{
    ck_assert(!accepted(FLAGS("--api-sock", "s", "--disk", "a"))->start_now);
    ck_assert(accepted(FLAGS("--api-sock", "s", "--kernel", "k"))->start_now);
    ck_assert(accepted(FLAGS("--api-sock", "s", "--restore", "d"))->start_now);
    ck_assert(accepted(FLAGS("--api-sock", "s", "--config-file", json_file("{}")))->start_now);
}
END_TEST

START_TEST(under_firecrackers_name)
{
    const char *jailed[] = {"/firecracker", "--id", "a-1", "--start-time-us", "5", NULL, NULL};
    struct config *config = accepted(config_of(jailed));
    char line[80] = "";

    ck_assert_str_eq(config->api_socket, "/run/firecracker.socket");
    ck_assert_uint_eq(config->jailer.start_us, 5);
    jailed[5] = "--no-api";
    ck_assert_ptr_null(accepted(config_of(jailed))->api_socket);

    ck_assert_ptr_nonnull(freopen("out", "w+", stdout));
    jailed[5] = "--version";
    ck_assert_ptr_null(config_of(jailed));
    ck_assert_int_eq(fseek(stdout, 0, SEEK_SET), 0);
    ck_assert_int_eq(fscanf(stdout, "%*s %79s", line), 1);
    ck_assert_str_eq(line, "v" FIRECRACKER_API_VERSION);
}
END_TEST

START_TEST(only_as_firecracker_may_a_file_have_further_keys)
{
    const char *words[] = {"firecracker", "--config-file",
                           json_file("{'a': 1, 'drives': [], '$schema': {}, 'b': null}"), NULL};

    accepted(config_of(words));
    assert_refused(FLAGS(words[1], words[2]), ERROR_CONFIG, "unknown key \"a\"");
    words[2] = json_file("{'a': 1, 'balloon': {}}");
    assert_refused(config_of(words), ERROR_CONFIG, "no balloon");
}

static const char *net_with_rules(unsigned count)
{
    static char flag[MIB];
    char *end = stpcpy(flag, "passt=p,source=10.0.0.2");

    for (unsigned i = 1; i <= count; i++)
        end += sprintf(end, ",allow=[2001:db8::%x]:443", i);
    return flag;
}

START_TEST(rules_are_limited)
{
    const struct egress_config *egress =
        &accepted(FLAGS("--net", net_with_rules(64)))->interfaces[0].net.egress;

    ck_assert(egress->allowed_count == 64 && egress->allowed[63].address[15] == 64);
    assert_refused(FLAGS("--net", net_with_rules(65)), ERROR_ARGUMENTS, "allow: the limit is 64");
    assert_refused(FLAGS("--net", net_with_rules(8000)), ERROR_ARGUMENTS, "limit of 16384 bytes");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, defaults);
    tcase_add_test(tests, plain_flags);
    tcase_add_test(tests, memory_is_rounded_up);
    tcase_add_test(tests, disk_options);
    tcase_add_loop_test(tests, paths_with_commas, 0, ARRAY_SIZE(odd_paths));
    tcase_add_test(tests, net_and_vsock_options);
    tcase_add_loop_test(tests, bad_flags_are_explained, 0, ARRAY_SIZE(refusals));
    tcase_add_test(tests, devices_are_limited_and_distinct);
    tcase_add_test(tests, when_the_guest_starts);
    tcase_add_test(tests, under_firecrackers_name);
    tcase_add_test(tests, only_as_firecracker_may_a_file_have_further_keys);
    tcase_add_test(tests, rules_are_limited);
}
