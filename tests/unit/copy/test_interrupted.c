/* A copy that is cut off leaves each file old or wholly new, and no draft, on any file system. */
#include "tests/unit/copy/peers.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* Whether the file system is like FAT, with no nameless files and no hard links. */
static bool is_plain;
static bool dies_before_rename;

int __real_openat(int directory, const char *name, int flags, ...);
int __wrap_openat(int directory, const char *name, int flags, ...);
int __real_linkat(int from, const char *old, int to, const char *name, int flags);
int __wrap_linkat(int from, const char *old, int to, const char *name, int flags);
int __real_renameat(int from, const char *old, int to, const char *name);
int __wrap_renameat(int from, const char *old, int to, const char *name);

int __wrap_openat(int directory, const char *name, int flags, ...)
{
    bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    va_list rest;

    va_start(rest, flags);
    mode_t mode = is_nameless || (flags & O_CREAT) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    errno = EOPNOTSUPP;
    return is_plain && is_nameless ? -1 : __real_openat(directory, name, flags, mode);
}

int __wrap_linkat(int from, const char *old, int to, const char *name, int flags)
{
    errno = EPERM;
    return is_plain ? -1 : __real_linkat(from, old, to, name, flags);
}

int __wrap_renameat(int from, const char *old, int to, const char *name)
{
    if (dies_before_rename)
        kill(0, SIGKILL);
    return __real_renameat(from, old, to, name);
}

static const struct copy_request request = {"/.", "dst"};

/* Starts a copier in a job of its own, and returns the guest's end of its connection. */
static int start_copier(pid_t *copier)
{
    int ends[2];

    ck_assert_int_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    *copier = fork();
    if (*copier == 0) {
        setpgid(0, 0);
        signal(SIGINT, SIG_DFL);
        signal(SIGTERM, SIG_DFL);
        close(ends[1]);
        _exit(copy_from_guest(&(struct wire_link){.fd = ends[0]}, &request, &totals, &err) < 0);
    }
    close(ends[0]);
    return ends[1];
}

/* Returns the copier's status, once all that it started has ended too. */
static int finish(pid_t copier)
{
    int status;

    ck_assert_int_eq(waitpid(copier, &status, 0), copier);
    while (waitpid(-1, NULL, __WALL) > 0)
        continue;
    return status;
}

/* With 0 the guest dies. */
static const int endings[] = {SIGINT, SIGTERM, SIGKILL, 0};

START_TEST(a_copy_ends_in_the_middle_of_a_file)
{
    static char chunk[FRAME_DATA_MAX_BYTES + 1];
    bool replaces = _i & 1;
    int ending = endings[_i / 4];
    pid_t copier;

    is_plain = _i & 2;
    shell(replaces ? "mkdir -p dst/d; echo old >dst/first; echo old >dst/d/second" : "mkdir dst");
    int guest = start_copier(&copier);
    send_script(guest,
                (struct peer_node[]){TOP,
                                     {FRAME_FILE, "first", "size", "4"},
                                     {FRAME_DATA, "new\n"},
                                     {FRAME_DIRECTORY, "d"},
                                     {FRAME_FILE, "second", "size", "1000000000"},
                                     {0}},
                1);
    /* This is more than a socket holds, so the copier is at work when it has all been sent. */
    memset(chunk, 'x', sizeof(chunk) - 1);
    send_script(guest, (struct peer_node[]){{FRAME_DATA, chunk}, {0}}, 100);

    ck_assert_int_eq(ending ? kill(-copier, ending) : shutdown(guest, SHUT_RDWR), 0);
    ck_assert_int_eq(finish(copier), W_EXITCODE(!ending, ending));
    shell("test $(cat dst/first) = new -a \"$(ls -A dst | xargs)\" = 'd first'");
    shell(replaces ? "test \"$(ls -A dst/d) $(cat dst/d/second)\" = 'second old'" : "rmdir dst/d");
}

static const struct peer_node replacements[] = {
    {FRAME_FILE, "old"},
    {FRAME_SYMLINK, "old", "target", "x"},
    {FRAME_HARD_LINK, "old", "target", "new"},
};

START_TEST(a_copier_is_killed_just_before_it_replaces_a_file)
{
    pid_t copier;

    dies_before_rename = true;
    shell("mkdir dst; echo old >dst/old");
    send_script(
        start_copier(&copier),
        (struct peer_node[]){TOP, {FRAME_FILE, "new", "shared", "1"}, replacements[_i], {0}}, 1);
    ck_assert_int_eq(finish(copier), SIGKILL);
    shell("test \"$(ls -A dst | xargs) $(cat dst/old)\" = 'new old old'");
}

START_TEST(a_write_fails)
{
    is_plain = _i & 2;
    shell("mkdir src dst; seq 100000 | tee src/new >src/old; echo old >dst/old");
    signal(SIGXFSZ, SIG_IGN);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100 * KIB, 100 * KIB}), 0);

    copy_function *copy = _i & 1 ? copy_to_guest : copy_from_guest;
    ck_assert_int_eq(copy_with_init(copy, &(struct copy_request){"src/new", "dst"}), -1);
    assert_contains(err.message, "cannot write dst/new: File too large");
    ck_assert_int_eq(copy_with_init(copy, &(struct copy_request){"src/old", "dst"}), -1);
    shell("test \"$(ls -A dst) $(cat dst/old)\" = 'old old'");
}

START_TEST(a_plain_file_system_gets_every_name_within_the_limit)
{
    is_plain = true;
    shell("mkdir src; echo 123456789 >src/a; ln src/a src/b; chmod 400 src/a");
    ck_assert_int_eq(
        copy_with_init(copy_from_guest, &(struct copy_request){"src", "dst", .max_bytes = 20}), 0);
    shell("diff -r src dst && test \"$(stat -c %h,%a dst/* | uniq)\" = 1,400");
    ck_assert_int_eq(
        copy_with_init(copy_from_guest, &(struct copy_request){"src", "less", .max_bytes = 19}),
        -1);
    assert_contains(err.message, "limit of 19 bytes");
    ck_assert_int_eq(waitpid(-1, NULL, __WALL | WNOHANG), -1);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_copy_ends_in_the_middle_of_a_file, 0, 4 * ARRAY_SIZE(endings));
    tcase_add_loop_test(tests, a_copier_is_killed_just_before_it_replaces_a_file, 0,
                        ARRAY_SIZE(replacements));
    tcase_add_loop_test(tests, a_write_fails, 0, 4);
    tcase_add_test(tests, a_plain_file_system_gets_every_name_within_the_limit);
}
