/* The squashfs writer, as squashfs-tools reads its work. test_images.py has Linux read it. */
#include "tests/unit/image/fixtures.h"

#include <stdio.h>
#include <sys/xattr.h>

#define UNPACK_AND_COMPARE                                                                         \
    "image import root out.img >/dev/null; unsquashfs -q -n -d out out.img; diff -r root out; "

START_TEST(files_around_the_size_of_a_block_are_kept)
{
    succeed("mkdir root; for n in 0 1 65535 65536 65537 131072 200000; do "
            "head -c $n /dev/urandom >root/noise$n; head -c $n /dev/zero >root/zeros$n; "
            "seq 99999 | head -c $n >root/text$n; cat root/zeros$n root/noise$n root/zeros$n >all; "
            "mv all root/all$n; "
            "done; " UNPACK_AND_COMPARE);
}

START_TEST(equal_files_are_stored_once)
{
    const char *size = succeed("mkdir root; head -c 300000 /dev/urandom >root/large; "
                               "head -c 30000 /dev/urandom >root/small; for i in 1 2 3; do "
                               "cp root/large root/large$i; cp root/small root/small$i; done; "
                               "cp root/large root/z; " UNPACK_AND_COMPARE "stat -c %%s out.img");

    ck_assert_int_lt(strtol(size, NULL, 10), 340000);
}

START_TEST(a_wide_directory_with_many_owners_is_kept)
{
    /* Enough for several blocks of each table, and for links to inodes that are far behind. */
    enum {
        COUNT = 40000,
        OWNERS = 5000
    };
    AUTO_FREE struct member *members = calloc(COUNT + 2, sizeof(*members));
    static char names[COUNT][sizeof("d/00000")];

    ck_assert_ptr_nonnull(members);
    for (unsigned i = 0; i < COUNT; i++) {
        snprintf(names[i], sizeof(names[i]), "d/%05u", i);
        members[i] = (struct member){names[i], names[i], .uid = i % OWNERS};
    }
    members[COUNT] = (struct member){"d/link", .hardlink = names[1]};
    write_tar("in.tar", members);

    ck_assert_str_eq(succeed("image import in.tar out.img >/dev/null; unsquashfs -lln out.img | "
                             "awk -F '[ /]+' '$NF ~ /^[0-9]+$/ && $2 == $NF %% %d' | wc -l",
                             OWNERS),
                     "40000");
    ck_assert_str_eq(imported_text("d/39999"), "d/39999");
    ck_assert_str_eq(imported_text("d/link"), "d/00001");
}

START_TEST(attributes_keep_their_names_and_values)
{
    static const char name[] = "user.a b=%\xc3\xa9";
    char value[8] = "";

    succeed("mkdir -p root/d; touch root/d/f");
    ck_assert_int_eq(setxattr("root/d", name, "one", 3, 0), 0);
    ck_assert_int_eq(setxattr("root/d/f", "user.empty", "", 0, 0), 0);
    ck_assert_int_eq(setxattr("root/d/f", "user.f", "two", 3, 0), 0);
    succeed(UNPACK_AND_COMPARE);

    ck_assert_int_eq(getxattr("out/d", name, value, sizeof(value)), 3);
    ck_assert_str_eq(value, "one");
    ck_assert_int_eq(getxattr("out/d/f", "user.f", value, sizeof(value)), 3);
    ck_assert_str_eq(value, "two");
    ck_assert_int_eq(getxattr("out/d/f", "user.empty", value, sizeof(value)), 0);
}

START_TEST(an_empty_or_very_deep_directory_is_imported)
{
    ck_assert_str_eq(succeed("mkdir root; " UNPACK_AND_COMPARE "ls -A out"), "");
    ck_assert_str_eq(succeed("mkdir -p root/$(printf 'd/%%.0s' $(seq 1500)); ulimit -n 100; "
                             "image import root out.img >/dev/null; unsquashfs -s out.img | "
                             "sed -n 's/Number of inodes //p'; rm -r root"),
                     "1501");
}

void add_squash_tests(TCase *tests)
{
    tcase_add_test(tests, files_around_the_size_of_a_block_are_kept);
    tcase_add_test(tests, equal_files_are_stored_once);
    tcase_add_test(tests, a_wide_directory_with_many_owners_is_kept);
    tcase_add_test(tests, attributes_keep_their_names_and_values);
    tcase_add_test(tests, an_empty_or_very_deep_directory_is_imported);
}
