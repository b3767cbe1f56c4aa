#include "base/log.h"
#include "boot/cmdline.h"
#include "tests/unit/unit.h"

static const struct cmdline_platform platform = {"always", "early"};
static struct error err;

static const struct {
    struct cmdline_request request;
    const char *line;
} cases[] = {
    {{""}, "always quiet"},
    {{"init=/bin/cat -- /file", .console = true},
     "always console=hvc0 quiet init=/bin/cat -- /file"},
    {{"loglevel=7"}, "always loglevel=7"},
    {{"debugfs=off"}, "always quiet debugfs=off"},
    {{"-- debug  root=x noapic", .root = "/dev/vda"},
     "always quiet root=/dev/vda rw -- debug  root=x noapic"},
    {{"a=\"b -- noapic\"\tnoapictimer\n"}, "always quiet a=\"b -- noapic\" noapictimer"},
    {{"root=/dev/vdb", .root = "/dev/vda"}, "always quiet root=/dev/vdb"},
    {{"", .root = "PARTUUID=1", .root_read_only = true}, "always quiet root=PARTUUID=1 ro"},
    {{"", .early_console = true}, "always early"},
    {{"ro console=ttyS0,115200 noapic reboot=k panic=1 pci=off acpi=off nomodules",
      .console = true},
     "always console=hvc0 quiet ro panic=1 pci=off nomodules"},
};

START_TEST(the_monitors_arguments_come_first)
{
    char line[200];

    log_set_level(LOG_OFF);
    ck_assert_int_eq(cmdline_build(&cases[_i].request, &platform, line, sizeof(line), &err), 0);
    ck_assert_str_eq(line, cases[_i].line);
}

START_TEST(a_line_over_the_limit_is_refused)
{
    char line[sizeof("always quiet abc")];

    ck_assert_int_eq(
        cmdline_build(&(struct cmdline_request){"abc"}, &platform, line, sizeof(line), &err), 0);
    ck_assert_int_eq(
        cmdline_build(&(struct cmdline_request){"abcd"}, &platform, line, sizeof(line), &err), -1);
    assert_contains(err.message, "limit is 16");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_monitors_arguments_come_first, 0, ARRAY_SIZE(cases));
    tcase_add_test(tests, a_line_over_the_limit_is_refused);
}
