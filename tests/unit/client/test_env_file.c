/* Files of variables, as people write them. Each value that a message must not show has "s3cret".
 */
#include "base/io.h"
#include "host/common/env_file.h"
#include "host/common/values.h"
#include "host/lib/command_spec.h"
#include "host/lib/guest_config.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>

#define TEXT(literal) literal, sizeof(literal) - 1

static thimble_config *config;
static struct thimble_error error;
static struct error err;

static void open_config(void)
{
    config = thimble_config_new(NULL);
    setenv("FROM_HOST", "the host's", 1);
    unsetenv("UNSET");
}

static void close_config(void)
{
    thimble_config_free(config);
}

static int load(const char *text, size_t length)
{
    AUTO_CLOSE int fd = creat("vars", 0600);

    ck_assert_int_eq(write_full(fd, text, length), 0);
    return thimble_config_set(config, "env-file", "vars", &error);
}

/* The guest's variables, in order, each followed by '|'. */
static const char *variables(void)
{
    static char text[256];
    struct frame frame = buffered_frame(&config->settings);
    struct settings settings;
    char *end = text;

    ck_assert_msg(settings_read(&frame, &settings, &err) == 0, "%s", err.message);
    *end = '\0';
    for (size_t i = 0; i < settings.env.count; i++)
        end = stpcpy(stpcpy(end, settings.env.items[i]), "|");
    settings_free(&settings);
    return text;
}

static const char *const good_files[][2] = {
    {"A=1\nB=x y\n", "A=1|B=x y|"},
    {"A=1\nB=x y", "A=1|B=x y|"},
    {"A=1\r\nB=x y\r\n", "A=1|B=x y|"},
    {"\xef\xbb\xbf"
     "A=1\n\xef\xbb\xbf"
     "B=x y\n",
     "A=1|B=x y|"},
    {"# A=2\n\n \t\r\n  A=1\n\t# caf\xe9\nB=x y\n\n", "A=1|B=x y|"},
    {"export A=1\nexport\t B=x y\n", "A=1|B=x y|"},
    {"A=\"1\"\r\nB='x y'  # why\n", "A=1|B=x y|"},
    {"", ""},
    {"A=\nB=''\nexport=1\nexported=2\n", "A=|B=|export=1|exported=2|"},
    {"A=$B\\n#=\"it's\"\nLog:Level=\xc3\xa9\tx\n", "A=$B\\n#=\"it's\"|Log:Level=\xc3\xa9\tx|"},
    {"A='\"$B\" \\n # '\nB=\" it's \"\n", "A=\"$B\" \\n # |B= it's |"},
    {"FROM_HOST \nUNSET\nexport FROM_HOST\n", "FROM_HOST=the host's|FROM_HOST=the host's|"},
};

START_TEST(a_file_gives_its_variables)
{
    ck_assert_msg(load(good_files[_i][0], strlen(good_files[_i][0])) == 0, "%s", error.message);
    ck_assert_str_eq(variables(), good_files[_i][1]);
}
END_TEST

static const struct {
    const char *text;
    size_t length;
    const char *message;
} bad_files[] = {
    {TEXT("\xff\xfe"
          "A\0=\0"
          "1\0\n\0"),
     "vars: line 1: it has NUL bytes, as UTF-16 does"},
    {TEXT("# note\rA=s3cret\rB=2\r"), "line 1: it has a carriage return"},
    {TEXT("A=1\r\n\r\nB=s3cret\xe9\r\n"), "line 3: the value is not UTF-8"},
    {TEXT("A=1\nB = s3cret\n"), "line 2: the name has a space"},
    {TEXT("A=1\n\"s3cret\"=2\n"), "line 2: the name has a quote"},
    {TEXT("A=1\n=s3cret\n"), "line 2: the variable has no name"},
    {TEXT("A=1\nB: s3cret\n"), "line 2: it has no ="},
    {TEXT("A=1\nB=\"s3cret\nmore\"\n"), "line 2: the quote is not closed"},
    {TEXT("A=1\nB=\"s3cret\\n\"\n"), "line 2: \\ and $ are not expanded"},
    {TEXT("A=1\nB=\"$s3cret\"\n"), "line 2: \\ and $ are not expanded"},
    {TEXT("A=1\nB='s3cret'#'\n"), "line 2: there is more after the closing quote"},
    {TEXT("A=1\nB=s3cret # why\n"), "line 2: a # after a space may be a comment"},
    {TEXT("A=1\nB=s3cret \n"), "line 2: the value starts or ends with a space"},
    {TEXT("A=1\nB= s3cret\n"), "line 2: the value starts or ends with a space"},
};

START_TEST(a_bad_line_is_named_but_not_shown_and_sets_nothing)
{
    ck_assert_int_eq(load(bad_files[_i].text, bad_files[_i].length), -1);
    assert_contains(error.message, bad_files[_i].message);
    ck_assert_ptr_null(strstr(error.message, "s3cret"));
    ck_assert_str_eq(variables(), "");
    ck_assert(!config_has(config, "env-file"));
}
END_TEST

START_TEST(the_limits_are_named)
{
    static char text[ENV_FILE_MAX_BYTES + 1];

    memset(text, 'x', sizeof(text));
    text[1] = '=';
    ck_assert_int_eq(load(text, sizeof(text)), -1);
    assert_contains(error.message, "limit of 1 MiB");
    ck_assert_int_eq(load(text, VARIABLE_MAX_BYTES + 1), -1);
    assert_contains(error.message, "line 1: it is longer than the limit of 131071 bytes");
    ck_assert_ptr_null(strstr(error.message, "xxx"));
    ck_assert_int_eq(load(text, VARIABLE_MAX_BYTES), 0);

    char *end = text;
    for (int i = 0; i <= SETTINGS_ENV_MAX; i++)
        end = stpcpy(end, "A=1\n");
    ck_assert_int_eq(load(text, (size_t)(end - text)), -1);
    assert_contains(error.message, "limit of 10000");
    ck_assert_int_eq(thimble_config_set(config, "env-file", "missing", &error), -1);
    assert_contains(error.message, "missing: cannot read it: No such file");
}
END_TEST

/* The last value of a variable counts. */
START_TEST(env_comes_after_every_file)
{
    ck_assert_int_eq(thimble_config_set(config, "env", "A=flag", &error), 0);
    ck_assert_int_eq(load(TEXT("A=first\n")), 0);
    ck_assert_int_eq(load(TEXT("A=second\n")), 0);
    ck_assert_str_eq(variables(), "A=first|A=second|A=flag|");

    thimble_command *command = thimble_command_new((const char *[]){"true", NULL}, &error);
    struct frame defaults = {FRAME_EXEC, "env=A=guest", sizeof("env=A=guest")};
    struct wire_buffer request = {0};
    const char *value = NULL;

    ck_assert_int_eq(thimble_command_set(command, "env", "A=flag", &error), 0);
    ck_assert_int_eq(thimble_command_set(command, "env-file", "vars", &error), 0);
    ck_assert_int_eq(command_encode(command, &defaults, &request, &err), 0);

    struct frame sent = buffered_frame(&request);
    const char *const wanted[] = {"A=guest", "A=second", "A=flag", NULL};
    for (size_t i = 0; i < ARRAY_SIZE(wanted); i++) {
        value = frame_next(&sent, "env", value);
        ck_assert_pstr_eq(value, wanted[i]);
    }
    wire_buffer_free(&request);
    thimble_command_free(command);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_config, close_config);
    tcase_add_loop_test(tests, a_file_gives_its_variables, 0, ARRAY_SIZE(good_files));
    tcase_add_loop_test(tests, a_bad_line_is_named_but_not_shown_and_sets_nothing, 0,
                        ARRAY_SIZE(bad_files));
    tcase_add_test(tests, the_limits_are_named);
    tcase_add_test(tests, env_comes_after_every_file);
}
