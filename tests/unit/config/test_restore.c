#include "tests/unit/config/fixture.h"

#include <fcntl.h>
#include <sys/stat.h>

#define RESTORE(...) restored(FLAGS("--restore", "snap", __VA_ARGS__))

static char saved[16 * KIB];

static void save(struct config *config)
{
    memset(saved, 0, sizeof(saved));
    ck_assert_int_eq(config_finish(accepted(config), &failure), 0);
    ck_assert_int_gt(config_save_machine(config, saved, sizeof(saved), &failure), 0);
}

static void save_usual_machine(void)
{
    save(FLAGS("--kernel", "k", "--cpus", "2", "--memory", "12600K", "--tables", "acpi", "--disk",
               "in/a,ro,id=root,serial=S", "--disk", "in/b", "--vsock", "in/v,cid=7", "--net",
               "tap=t0,mac=02:00:00:00:00:01,allow=public", "--console", "file=secret"));
}

static struct config *restored(struct config *config)
{
    if (config_finish(accepted(config), &failure) < 0)
        return NULL;
    return config_load_machine(config, saved, strlen(saved), &failure) == 0 ? config : NULL;
}

START_TEST(the_saved_machine_comes_back)
{
    save_usual_machine();
    struct config *config = accepted(RESTORE("--cpus", "2"));

    ck_assert_str_eq(config->restore.state_path, "snap/state");
    ck_assert_str_eq(config->restore.memory_path, "snap/memory");
    ck_assert(config->restore.resume && config->restore.clock_realtime);
    ck_assert_uint_eq(config->memory_bytes, align_up(12600 * KIB, (uint64_t)getpagesize()));
    ck_assert_int_eq(config->tables, CONFIG_TABLES_ACPI);
    ck_assert_str_eq(config->drives[1].block.path, "in/b");
    ck_assert(config->interfaces[0].net.egress.allowed[0].any_public);
    ck_assert(config->has_vsock && config->vsock.cid == 7);
    ck_assert_int_eq(config->console.backend, CONSOLE_STDIO);
    ck_assert_ptr_null(strstr(saved, "secret"));
}
END_TEST

START_TEST(flags_replace_back_ends)
{
    save_usual_machine();
    struct config *config =
        accepted(RESTORE("--disk", "x,ro", "--disk", "y,id=new", "--net", "fd=5", "--vsock", "w"));
    const struct net_config *net = &config->interfaces[0].net;

    ck_assert_str_eq(config->drives[0].block.path, "x");
    ck_assert_str_eq(config->drives[0].id, "root");
    ck_assert_str_eq(config->drives[0].block.serial, "S");
    ck_assert_str_eq(config->drives[1].id, "new");
    ck_assert(net->backend == NET_TAP_FD && !net->egress.enabled);
    ck_assert_mem_eq(net->mac, "\x02\0\0\0\0\x01", NET_MAC_BYTES);
    ck_assert_str_eq(config->vsock.path, "w");
    ck_assert_uint_eq(config->vsock.cid, 7);

    config = accepted(RESTORE("--net", "tap=t1,mac=02:00:00:00:00:02"));
    ck_assert_uint_eq(config->interfaces[0].net.mac[5], 2);
}
END_TEST

START_TEST(an_override_changes_only_the_tap)
{
    save_usual_machine();
    const char *file = json_file("{'restore': {'snapshot_dir': 'snap', 'network_overrides':"
                                 " [{'iface_id': 'net0', 'host_dev_name': 't9'}]}}");
    const struct net_config *net =
        &accepted(restored(FLAGS("--config-file", file)))->interfaces[0].net;

    ck_assert_str_eq(net->name, "t9");
    ck_assert(net->egress.enabled && net->mac[5] == 1);

    save(FLAGS("--net", "tap=t0,id=other"));
    assert_refused(restored(FLAGS("--config-file", file)), ERROR_CONFIG, "no interface \"net0\"");
}
END_TEST

START_TEST(mismatches_are_refused_by_name)
{
    save_usual_machine();
    assert_refused(RESTORE("--cpus", "1"), ERROR_CONFIG, "--cpus");
    assert_refused(RESTORE("--memory", "128"), ERROR_CONFIG, "--memory");
    assert_refused(RESTORE("--tables", "dt"), ERROR_CONFIG, "--tables");
    assert_refused(RESTORE("--console", "off"), ERROR_CONFIG, "has a console");
    assert_refused(RESTORE("--kernel", "k"), ERROR_CONFIG, "past its boot");
    assert_refused(RESTORE("--hugepages"), ERROR_CONFIG, "huge pages");
    assert_refused(RESTORE("--disk", "x,ro"), ERROR_CONFIG, "all of them");
    assert_refused(RESTORE("--disk", "x", "--disk", "y"), ERROR_CONFIG, "\"root\" is read-only");
    assert_refused(RESTORE("--disk", "x,ro", "--disk", "y,id=root"), ERROR_CONFIG, "\"root\"");
    assert_refused(RESTORE("--net", "passt=p"), ERROR_CONFIG, "same kind");

    save(FLAGS("--net", "fd=5", "--console", "off"));
    assert_refused(RESTORE("--cpus", "1"), ERROR_CONFIG, "give it anew");
    assert_refused(RESTORE("--net", "fd=6", "--vsock", "v"), ERROR_CONFIG, "no vsock");
    ck_assert_int_eq(accepted(RESTORE("--net", "fd=6"))->console.backend, CONSOLE_OFF);
}
END_TEST

static const char *const escapes[][2] = {
    {"--disk", "outside"},
    {"--disk", "in/../outside"},
    {"--disk", "in/link"},
    {"--disk", "inner/a"},
    {"--vsock", "v"},
    {"--vsock", "in/.."},
    {"--net", "passt=in/up/passt"},
};

START_TEST(saved_paths_stay_beneath_allowed_directories)
{
    ck_assert_int_eq(mkdir("in", 0700) | mkdir("inner", 0700) | close(creat("outside", 0600)), 0);
    ck_assert_int_eq(symlink("../outside", "in/link") | symlink("..", "in/up"), 0);

    save_usual_machine();
    accepted(RESTORE("--allow-dir", "in/"));
    save(FLAGS(escapes[_i][0], escapes[_i][1]));
    assert_refused(RESTORE("--allow-dir", "in"), ERROR_CONFIG, "beneath no --allow-dir");
    accepted(RESTORE("--allow-dir", "in", escapes[_i][0], escapes[_i][1]));
    accepted(RESTORE("--allow-dir", "/"));
}
END_TEST

START_TEST(a_snapshot_says_nothing_but_its_machine)
{
    stpcpy(saved, "{\"machine-config\":{\"vcpu_count\":1,\"mem_size_mib\":8},\"jail\":{}}");
    assert_refused(RESTORE("--cpus", "1"), ERROR_CONFIG, "unknown key \"jail\"");
    stpcpy(saved, "{\"machine-config\":{\"vcpu_count\":33,\"mem_size_mib\":8}}");
    assert_refused(RESTORE("--memory", "8"), ERROR_CONFIG, "damaged");
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, the_saved_machine_comes_back);
    tcase_add_test(tests, flags_replace_back_ends);
    tcase_add_test(tests, an_override_changes_only_the_tap);
    tcase_add_test(tests, mismatches_are_refused_by_name);
    tcase_add_loop_test(tests, saved_paths_stay_beneath_allowed_directories, 0,
                        ARRAY_SIZE(escapes));
    tcase_add_test(tests, a_snapshot_says_nothing_but_its_machine);
}
