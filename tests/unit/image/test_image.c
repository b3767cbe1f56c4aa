/* Ready images, the cache and scratch disks. */
#include "tests/unit/image/fixtures.h"

#include "host/image/image.h"

#define MAKE_ROOT "mkdir root; echo one >root/file; "
/* A source is known by its times only once they are in the past. */
#define LET_TIMES_SETTLE "sleep 0.05; "

START_TEST(ready_images_are_used_as_they_are)
{
    struct image image;
    struct error err;

    succeed(MAKE_ROOT "mksquashfs root a -quiet; mke2fs -q -t ext4 -d root b 4M; tar -cf c root");
    ck_assert_int_eq(image_read("a", &image, &err), 1);
    ck_assert_str_eq(image.type, "squashfs");
    ck_assert_ptr_null(image.env[0]);
    image_free(&image);
    ck_assert_int_eq(image_read("b", &image, &err), 1);
    ck_assert_str_eq(image.type, "ext4");
    image_free(&image);
    ck_assert_int_eq(image_read("c", &image, &err), 0);
    ck_assert_int_eq(image_read("root", &image, &err), 0);

    succeed("test $(image resolve --path b) = $(pwd -P)/b; image import b copy; cmp b copy");
    succeed("truncate -s 100 a; truncate -s 1M b");
    ck_assert_int_eq(image_read("a", &image, &err), -1);
    assert_contains(err.message, "truncated");
    ck_assert_int_eq(image_read("b", &image, &err), -1);
    assert_contains(err.message, "truncated, with 1048576 of its 4194304 bytes");
}

static const struct {
    const char *trailer;
    int result;
    const char *text;
} trailers[] = {
    /* Format 1, which every later release must read. */
    {"env=A=b\\0later=x\\0user=me\\0\\30\\0\\0\\0\\1\\0\\0\\0THIMBLEI", 1, "me"},
    {"\\0\\0\\0\\0\\2\\0\\0\\0THIMBLEI", -1, "format 2, which needs a later Thimble"},
    {"\\377\\377\\377\\377\\1\\0\\0\\0THIMBLEI", -1, "damaged"},
    {"user=me\\7\\0\\0\\0\\1\\0\\0\\0THIMBLEI", -1, "damaged"},
};

START_TEST(stored_settings_are_checked)
{
    struct image image;
    struct error err;

    succeed(MAKE_ROOT "mksquashfs root a -quiet; printf '%s' >>a", trailers[_i].trailer);
    ck_assert_int_eq(image_read("a", &image, &err), trailers[_i].result);
    assert_contains(trailers[_i].result == 1 ? image.user : err.message, trailers[_i].text);
    image_free(&image);
}

START_TEST(the_cache_goes_by_content)
{
    const char *first = succeed(MAKE_ROOT LET_TIMES_SETTLE "image resolve --path root");

    assert_contains(first, "/state/.images/");
    ck_assert_str_eq(succeed("stat -c %%a %s state/.images | paste -sd ' '", first), "444 700");
    ck_assert_str_eq(succeed("cp -a root copy; image resolve --path copy"), first);
    ck_assert_str_eq(succeed("tar -cz --owner 0 --group 0 -C root . | image resolve --path -"),
                     first);

    /* The same size and the same modification time. */
    const char *second = succeed("echo two >root/file; touch -r copy/file root/file; "
                                 "image resolve --path root");
    ck_assert_str_ne(second, first);
    ck_assert_str_eq(succeed("unsquashfs -cat %s file", second), "two");
}

START_TEST(imports_at_the_same_time_share_one_conversion)
{
    /* Only a conversion makes temporary files. */
    ck_assert_str_eq(succeed(MAKE_ROOT LET_TIMES_SETTLE
                             "export ASAN_OPTIONS=detect_leaks=0; "
                             "for i in 1 2 3 4; do strace -o calls$i -e openat \"$IMAGE_TOOL\" "
                             "resolve --path root & done | sort -u | wc -l"),
                     "1");
    ck_assert_str_eq(succeed("grep -l O_TMPFILE calls* | wc -l"), "1");
}

START_TEST(prune_goes_by_last_use)
{
    const char *path = succeed(MAKE_ROOT LET_TIMES_SETTLE "image resolve --path root");

    succeed("touch -a -d '3 hours ago' %s; image resolve root", path);
    assert_contains(succeed("image prune --older-than 2h"), "\"removed\": 0,");
    succeed("touch -a -d '3 hours ago' %s", path);
    assert_contains(succeed("image prune --older-than 2h"), "\"removed\": 1,");
    ck_assert_str_eq(succeed("ls state/.images"), "lock");
    ck_assert_str_eq(succeed("image resolve --path root"), path);
    const char *freed = succeed("echo \"1, \\\"freed_bytes\\\": $(du -B 1 %s | cut -f 1)}\"", path);
    const char *report = succeed("image prune");
    assert_contains(report, freed);
}

START_TEST(a_failed_import_loses_nothing)
{
    succeed(MAKE_ROOT "seq 100000 >root/large; tar -cf root.tar root; image import root a.img; "
                      "cp a.img saved");

    assert_contains(fail_with_1("image import a.img root.tar"), "root.tar exists");
    assert_contains(fail_with_1("ulimit -f 64; image import root a.img"),
                    "cannot write the image: File too large");
    succeed("cmp a.img saved; tar -tf root.tar");
    ck_assert_str_eq(succeed("ls -A | paste -sd ' '"), "a.img root root.tar saved");
}

START_TEST(a_scratch_disk_is_sparse_and_never_replaced)
{
    succeed("image scratch disk 1G; e2fsck -fn disk; test $(du -k disk | cut -f 1) -lt 4096");
    ck_assert_str_eq(succeed("stat -c '%%s %%a' disk"), "1073741824 600");
    assert_contains(fail_with_1("image scratch disk 16M"), "File exists");
    ck_assert_str_eq(succeed("stat -c %%s disk"), "1073741824");
    assert_contains(fail_with_1("image scratch small 1M"), "from 8M");
    assert_contains(succeed("image scratch small 8M; dumpe2fs -h small"), "has_journal");
}

START_TEST(the_tool_runs_no_other_program)
{
    ck_assert_str_eq(succeed(MAKE_ROOT "for action in 'import root a.img' 'scratch disk 8M'; do "
                                       "ASAN_OPTIONS=detect_leaks=0 strace -f -e execve "
                                       "\"$IMAGE_TOOL\" $action; done 2>&1 | grep -c 'execve('"),
                     "2");
    succeed("test -s a.img -a -s disk");
}

void unit_add_tests(TCase *tests)
{
    add_file_tests(tests);
    add_container_tests(tests);
    add_archive_tests(tests);
    add_squash_tests(tests);
    tcase_add_test(tests, the_tool_runs_no_other_program);
    tcase_add_test(tests, ready_images_are_used_as_they_are);
    tcase_add_loop_test(tests, stored_settings_are_checked, 0, ARRAY_SIZE(trailers));
    tcase_add_test(tests, the_cache_goes_by_content);
    tcase_add_test(tests, imports_at_the_same_time_share_one_conversion);
    tcase_add_test(tests, prune_goes_by_last_use);
    tcase_add_test(tests, a_failed_import_loses_nothing);
    tcase_add_test(tests, a_scratch_disk_is_sparse_and_never_replaced);
}
