/* What the unpacker can reach. Each attempt is made where it would first read its source. */
#include "base/io.h"
#include "base/wrap.h"
#include "host/image/tool/unpacker.h"
#include "jail/jail_view.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#define NOBODY 65534

static long (*attempt)(void);
static bool has_landlock = true;
static pid_t importer_pid;
static int inherited_fd;
static const char *secret;
static struct progress progress;
static struct error err;

WRAP(int, source_survey, struct source *source, struct source_survey *survey, struct error *failure)
{
    if (!attempt)
        return __real_source_survey(source, survey, failure);
    return error_host(failure, "%s", attempt() < 0 ? strerrorname_np(errno) : "done");
}

WRAP(int, view_apply_landlock, const struct view *view)
{
    return has_landlock ? __real_view_apply_landlock(view) : ENOSYS;
}

static void write_file(const char *path, mode_t mode)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, mode);

    ck_assert_int_eq(write_full(fd, "text", strlen("text")), 0);
}

static void make_sources(void)
{
    static char variable[] = "TOKEN=secret";

    ck_assert_int_eq(mkdir("tree", 0755), 0);
    ck_assert_int_eq(symlink("../other", "tree/link"), 0);
    write_file("tree/file", 0644);
    write_file("archive", 0644);
    write_file("other", 0644);
    inherited_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 40);
    ck_assert_int_eq(putenv(variable), 0);
    secret = variable;
    importer_pid = getpid();
}

static void become_nobody(void)
{
    ck_assert_int_eq(chown(".", NOBODY, NOBODY), 0);
    ck_assert_int_eq(setgid(NOBODY), 0);
    ck_assert_int_eq(setuid(NOBODY), 0);
}

static int survey(const char *path, bool is_strict, struct unpacker *unpacker)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    return unpacker_open(unpacker, fd, path, NULL, is_strict, &progress, &err);
}

static const char *try_inside(const char *source, long (*what)(void))
{
    struct unpacker unpacker;

    attempt = what;
    ck_assert_int_eq(survey(source, false, &unpacker), -1);
    unpacker_close(&unpacker);
    return err.message;
}

static bool works_outside(long (*what)(void))
{
    int status = -1;
    pid_t pid = fork();

    if (pid == 0)
        _exit(what() < 0);
    return waitpid(pid, &status, 0) == pid && status == 0;
}

/* clang-format off */
#define ATTEMPT(name, call) static long name(void) { return (long)(call); }
ATTEMPT(read_inside, open("tree/file", O_RDONLY | O_CLOEXEC))
ATTEMPT(read_other, open("other", O_RDONLY | O_CLOEXEC))
ATTEMPT(read_by_link, open("tree/link", O_RDONLY | O_CLOEXEC))
ATTEMPT(list_parent, open("tree/..", O_RDONLY | O_CLOEXEC))
ATTEMPT(write_inside, open("tree/file", O_WRONLY | O_CLOEXEC))
ATTEMPT(empty_other, open("other", O_RDONLY | O_TRUNC | O_CLOEXEC))
ATTEMPT(create_file, open("tree/new", O_RDONLY | O_CREAT | O_CLOEXEC, 0600))
ATTEMPT(remove_other, unlink("other"))
ATTEMPT(change_mode, chmod("other", 0600))
ATTEMPT(stat_other, stat("other", &(struct stat){0}))
ATTEMPT(unix_socket, socket(AF_UNIX, SOCK_STREAM, 0))
ATTEMPT(tcp_socket, socket(AF_INET, SOCK_STREAM, 0))
ATTEMPT(socket_pair, socketpair(AF_UNIX, SOCK_STREAM, 0, (int[2]){0}))
ATTEMPT(new_process, syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0))
ATTEMPT(new_program, execl("/bin/true", "true", NULL))
ATTEMPT(new_code, mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
ATTEMPT(signal_importer, kill(importer_pid, 0))
ATTEMPT(use_inherited, fcntl(inherited_fd, F_DUPFD_CLOEXEC, 0))
ATTEMPT(read_secret, (errno = ENODATA, secret[0] ? 0 : -1))
ATTEMPT(crash, (__builtin_trap(), 0))
/* clang-format on */

static const struct {
    long (*what)(void);
    const char *for_archive, *for_tree;
} attempts[] = {
    {read_inside, "EPERM", "done"},      {read_other, "EPERM", "EACCES"},
    {read_by_link, "EPERM", "EACCES"},   {list_parent, "EPERM", "EACCES"},
    {write_inside, "EPERM", "EPERM"},    {empty_other, "EPERM", "EPERM"},
    {create_file, "EPERM", "EPERM"},     {remove_other, "EPERM", "EPERM"},
    {change_mode, "EPERM", "EPERM"},     {stat_other, "EPERM", "done"},
    {unix_socket, "EPERM", "EPERM"},     {tcp_socket, "EPERM", "EPERM"},
    {socket_pair, "EPERM", "EPERM"},     {new_process, "EPERM", "EPERM"},
    {new_program, "EPERM", "EPERM"},     {new_code, "EPERM", "EPERM"},
    {signal_importer, "EPERM", "EPERM"}, {use_inherited, "EBADF", "EBADF"},
    {read_secret, "ENODATA", "ENODATA"},
};

static bool kernel_has_landlock(void)
{
    return syscall(SYS_landlock_create_ruleset, NULL, 0, 1) > 0;
}

/* Every attempt runs twice: as the caller, and as nobody if the caller is root. */
START_TEST(the_unpacker_reaches_only_its_source)
{
    const __typeof__(attempts[0]) *row = &attempts[_i / 2];
    bool takes_landlock = strcmp(row->for_tree, "EACCES") == 0;

    if (_i % 2 && geteuid() == 0)
        become_nobody();
    make_sources();
    ck_assert_str_eq(try_inside("archive", row->what), row->for_archive);
    ck_assert_str_eq(try_inside("tree", row->what),
                     takes_landlock && !kernel_has_landlock() ? "done" : row->for_tree);
    ck_assert(works_outside(row->what));
}

START_TEST(without_landlock_the_filter_still_holds)
{
    make_sources();
    has_landlock = false;
    ck_assert_str_eq(try_inside("archive", read_other), "EPERM");
    ck_assert_str_eq(try_inside("tree", write_inside), "EPERM");
    ck_assert_str_eq(try_inside("tree", unix_socket), "EPERM");
}

START_TEST(a_missing_layer_is_said_or_refused)
{
    AUTO_CLOSE int image_fd = open("image", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    AUTO_CLOSE int log_fd = open("log", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct unpacker unpacker;
    char said[256] = "";

    make_sources();
    has_landlock = false;
    ck_assert_int_eq(survey("tree", true, &unpacker), -1);
    assert_contains(err.message, "lacks the jail's landlock layer");
    unpacker_close(&unpacker);

    progress.is_enabled = true;
    ck_assert_int_eq(dup2(log_fd, STDERR_FILENO), STDERR_FILENO);
    ck_assert_int_eq(survey("tree", false, &unpacker), 0);
    ck_assert_int_eq(unpacker_convert(&unpacker, image_fd, "image", &err), 0);
    ck_assert_int_gt(pread_full(log_fd, said, sizeof(said) - 1, 0), 0);
    assert_contains(said, "warning: importing without the jail's landlock layer");
    unpacker_close(&unpacker);
}

START_TEST(the_unpacker_is_gone_once_the_image_is_written)
{
    AUTO_CLOSE int image_fd = open("image", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct unpacker unpacker;

    make_sources();
    ck_assert_int_eq(survey("tree", false, &unpacker), 0);
    ck_assert_int_eq(waitpid(-1, NULL, WNOHANG), 0);
    ck_assert_int_eq(unpacker_convert(&unpacker, image_fd, "image", &err), 0);
    ck_assert_int_eq(waitpid(-1, NULL, WNOHANG), -1);
    unpacker_close(&unpacker);
}

START_TEST(a_crash_is_a_failed_import)
{
    make_sources();
    assert_contains(try_inside("archive", crash), "the process that reads it crashed");
}

ATTEMPT(read_private, open("tree/private", O_RDONLY | O_CLOEXEC))
ATTEMPT(read_trusted, lgetxattr("tree/private", "trusted.note", NULL, 0))

START_TEST(root_still_reads_files_of_any_owner_and_mode)
{
    make_sources();
    write_file("tree/private", 0);
    ck_assert_int_eq(chown("tree/private", NOBODY, NOBODY), 0);
    ck_assert_str_eq(try_inside("tree", read_private), "done");
    /* A container's root may not have such attributes at all. */
    if (setxattr("tree/private", "trusted.note", "1", 1, 0) == 0)
        ck_assert_str_eq(try_inside("tree", read_trusted), "done");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_unpacker_reaches_only_its_source, 0, 2 * ARRAY_SIZE(attempts));
    tcase_add_test(tests, without_landlock_the_filter_still_holds);
    tcase_add_test(tests, a_missing_layer_is_said_or_refused);
    tcase_add_test(tests, the_unpacker_is_gone_once_the_image_is_written);
    tcase_add_test(tests, a_crash_is_a_failed_import);
    if (geteuid() == 0)
        tcase_add_test(tests, root_still_reads_files_of_any_owner_and_mode);
}
