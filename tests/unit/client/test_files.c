/* The state directory, files that a monitor may have tampered with, and starting programs. */
#include "base/io.h"
#include "base/unix_socket.h"
#include "host/common/file_helpers.h"
#include "host/common/registry.h"
#include "host/common/spawn.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

static struct error err;

static void make_file(const char *path)
{
    ck_assert_int_eq(close(creat(path, 0600)), 0);
}

static bool exists(const char *path)
{
    return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static int open_registry(void)
{
    setenv("THIMBLE_STATE_DIR", "some/state", 1);
    return registry_open(true, &err);
}

START_TEST(removal_follows_no_link_and_minds_no_depth)
{
    ck_assert(mkdir("outside", 0700) == 0 && mkdir("tree", 0700) == 0);
    make_file("outside/precious");
    ck_assert_int_eq(symlink("../outside", "tree/link"), 0);
    int fd = open_directory(AT_FDCWD, "tree");
    for (int depth = 0; depth < 200; depth++) {
        AUTO_CLOSE int parent = fd;

        ck_assert_int_eq(mkdirat(parent, "d", 0700), 0);
        fd = open_directory(parent, "d");
        ck_assert_int_eq(fchmod(parent, 0), 0);
    }
    close(fd);

    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, before.rlim_max});
    ck_assert_int_eq(remove_tree(AT_FDCWD, "tree"), 0);
    setrlimit(RLIMIT_NOFILE, &before);
    ck_assert(!exists("tree") && exists("outside/precious"));
}
END_TEST

START_TEST(links_and_special_files_are_not_opened)
{
    AUTO_CLOSE int listener = unix_listen("socket", &err);

    make_file("file");
    ck_assert(symlink("file", "to-file") == 0 && symlink("socket", "to-socket") == 0);
    ck_assert_int_eq(mkfifo("fifo", 0600), 0);
    ck_assert_int_ge(open_regular(AT_FDCWD, "file", &err), 0);
    ck_assert_int_eq(open_regular(AT_FDCWD, "to-file", &err), -1);
    ck_assert_int_eq(open_regular(AT_FDCWD, "fifo", &err), -1);
    ck_assert(listener >= 0 && connect_at(AT_FDCWD, "socket", SOCK_STREAM) >= 0);
    ck_assert_int_eq(connect_at(AT_FDCWD, "to-socket", SOCK_STREAM), -1);
}
END_TEST

/* Once within a file system, and once from memory to it. */
START_TEST(a_copy_keeps_its_holes)
{
    AUTO_CLOSE int from = _i ? memfd_create("from", 0) : open("from", O_RDWR | O_CREAT, 0600);
    AUTO_CLOSE int to = open("to", O_RDWR | O_CREAT, 0600);
    struct stat info;
    char text[5];

    ck_assert(pwrite_full(from, "data", 5, 5 * GIB) == 0 && ftruncate(from, 6 * GIB + 1) == 0);
    ck_assert_int_eq(clone_file(from, to), 0);
    ck_assert(fstat(to, &info) == 0 && pread_full(to, text, sizeof(text), 5 * GIB) == sizeof(text));
    ck_assert_str_eq(text, "data");
    ck_assert_int_eq(info.st_size, 6 * GIB + 1);
    ck_assert_int_lt(info.st_blocks * 512, 8 * MIB);
}
END_TEST

START_TEST(a_name_is_taken_while_its_keeper_lives)
{
    AUTO_CLOSE int registry = open_registry();
    int keeper = registry_claim(registry, "g", &err);

    ck_assert_int_ge(keeper, 0);
    make_file("some/state/g.guest/stale");
    ck_assert_int_eq(registry_claim(registry, "g", &err), -1);
    ck_assert_int_eq(error_code(&err), THIMBLE_ERROR_BUSY);
    close(keeper);
    ck_assert_int_ge(registry_claim(registry, "g", &err), 0);
    ck_assert(!exists("some/state/g.guest/stale"));
}
END_TEST

START_TEST(a_sweep_takes_only_what_dead_guests_left)
{
    AUTO_CLOSE int registry = open_registry();
    AUTO_CLOSE int alive = registry_claim(registry, "alive", &err);

    ck_assert(alive >= 0 && close(registry_claim(registry, "dead", &err)) == 0);
    ck_assert(mkdir("some/state/documents", 0700) == 0 && mkdir("half-made", 0700) == 0);
    ck_assert_int_eq(symlink("half-made", "some/state/dead.guest/" REGISTRY_STAGING_LINK), 0);
    ck_assert_ptr_null(thimble_open("other", NULL));
    ck_assert(exists("some/state/alive.guest") && exists("some/state/documents"));
    ck_assert(!exists("some/state/dead.guest") && !exists("half-made"));
}
END_TEST

START_TEST(a_state_directory_that_others_can_change_is_refused)
{
    ck_assert(close(open_registry()) == 0 && chmod("some/state", 0777) == 0);
    ck_assert_int_eq(open_registry(), -1);
    assert_contains(err.message, "other users can change");
}
END_TEST

START_TEST(a_child_gets_its_descriptors_and_no_others)
{
    static const char *const argv[] = {"sh", "-c", "echo one; echo two >&2; ! echo >&9", NULL};
    char text[8] = "";
    int status;

    /* The two change places, so a plain dup2() of the first would lose the second. */
    ck_assert(dup2(creat("to-err", 0600), 1) == 1 && dup2(creat("to-out", 0600), 2) == 2);
    ck_assert_int_eq(dup2(1, 9), 9);
    pid_t pid = spawn_program(&(struct spawn){argv, (int[]){-1, 2, 1}, 3}, &err);
    ck_assert(waitpid(pid, &status, 0) == pid && status == 0);
    ck_assert_int_eq(read_full(open("to-out", O_RDONLY), text, sizeof(text) - 1), 4);
    ck_assert_str_eq(text, "one\n");
    ck_assert_int_eq(read_full(open("to-err", O_RDONLY), text, 4), 4);
    ck_assert_str_eq(text, "two\n");
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, removal_follows_no_link_and_minds_no_depth);
    tcase_add_test(tests, links_and_special_files_are_not_opened);
    tcase_add_loop_test(tests, a_copy_keeps_its_holes, 0, 2);
    tcase_add_test(tests, a_name_is_taken_while_its_keeper_lives);
    tcase_add_test(tests, a_sweep_takes_only_what_dead_guests_left);
    tcase_add_test(tests, a_state_directory_that_others_can_change_is_refused);
    tcase_add_test(tests, a_child_gets_its_descriptors_and_no_others);
}
