#include "tests/unit/unit.h"

#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Catches hangs only, so it is far above what a test takes on a loaded machine. */
#define TEST_TIMEOUT_S 120

static char scratch_root[] = "/var/tmp/thimble-unit-XXXXXX";

static void enter_scratch_directory(void)
{
    char name[] = "XXXXXX";

    ck_assert_int_eq(chdir(scratch_root), 0);
    ck_assert_ptr_nonnull(mkdtemp(name));
    ck_assert_int_eq(chdir(name), 0);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

int main(int argc, char **argv)
{
    (void)argc;
    signal(SIGPIPE, SIG_IGN);
    if (!mkdtemp(scratch_root)) {
        perror(scratch_root);
        return 1;
    }

    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, TEST_TIMEOUT_S);
    tcase_add_checked_fixture(tests, enter_scratch_directory, NULL);
    unit_add_tests(tests);

    Suite *suite = suite_create(basename(argv[0]));
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);

    nftw(scratch_root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return failed != 0;
}
