/* Tar streams in and out, against GNU tar. */
#include "host/copy/tar.h"
#include "tests/unit/copy/peers.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define NODES_MAX 7

static int open_archive(int flags)
{
    return open("tar", flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
}

static int unpack(void)
{
    AUTO_CLOSE int fd = open_archive(O_RDONLY);

    return copy_with_init(copy_tar_to_guest, &(struct copy_request){NULL, "dst", .tar_fd = fd});
}

static int pack(const char *source)
{
    AUTO_CLOSE int fd = open_archive(O_WRONLY | O_CREAT | O_TRUNC);

    return copy_with_init(copy_tar_from_guest, &(struct copy_request){source, .tar_fd = fd});
}

static void make_tree(void)
{
    shell("mkdir -p src/empty 'src/a b/\xff' src/$(printf %0200d 0); cd src; : >none;"
          "seq 200000 >'a b/\xff/big'; echo >'e\xcc\x81';"
          "echo >tool; chmod 750 tool; ln tool 'a b/twin'; ln -s /nowhere link;"
          "truncate -s 3M holes; echo middle >>holes; truncate -s 6M holes;"
          "touch -d @1000000000.123456789 tool empty; touch -d @-86400 none; chmod 710 'a b'");
    ck_assert_int_eq(setxattr("src/tool", "user.note", "a\0b", 3, 0), 0);
}

static void assert_same_trees(void)
{
    char value[3];

    shell("list() { cd $1; find . -printf '%p %y %m %n %T@ %l\n' | sort; };"
          "(list src) >wanted; (list dst) | diff wanted - && diff -r --no-dereference src dst");
    ck_assert_int_eq(getxattr("dst/tool", "user.note", value, sizeof(value)), 3);
    ck_assert_mem_eq(value, "a\0b", 3);
}

START_TEST(tar_unpacks_what_comes_out)
{
    make_tree();
    ck_assert_msg(pack("src") == 0, "%s", err.message);
    shell("tar -xpf tar --xattrs --warning=none --transform s/^src/dst/S");
    assert_same_trees();
}

START_TEST(members_are_named_as_by_docker)
{
    shell("mkdir -p a/b; echo >a/b/f; chmod 4755 a/b/f; mkfifo a/b/pipe");
    ck_assert_int_eq(pack("a/b/f"), 0);
    shell("tar -tvf tar | grep -qx -- '-rwxr-xr-x 0/0 .* f'");
    ck_assert_int_eq(pack("a/b/"), 0);
    ck_assert_uint_eq(totals.skipped, 1);
    shell("test \"$(tar -tf tar | xargs)\" = 'b/ b/f'");
    ck_assert_int_eq(pack("a/b/."), 0);
    shell("test \"$(tar -tf tar | xargs)\" = './ ./f'");
}

static const char *const orders[] = {
    "find . -print0",
    "printf '.\\0'; find . -mindepth 1 -depth -print0",
    "printf '.\\0'; find . -mindepth 1 -type d -print0; find . ! -type d -print0",
};

START_TEST(an_archive_in_any_order_goes_in)
{
    make_tree();
    setenv("ORDER", orders[_i], true);
    shell("cd src; eval \"$ORDER\" | tar -cSf ../tar -H posix --xattrs --no-recursion --null -T -");
    ck_assert_msg(unpack() == 0, "%s", err.message);
    assert_same_trees();
    shell("test $(stat -c %b dst/holes) -lt 1024");
}

START_TEST(a_compressed_archive_goes_in)
{
    make_tree();
    shell("tar -czf tar -H posix --xattrs -C src .");
    ck_assert_msg(unpack() == 0, "%s", err.message);
    assert_same_trees();
}

START_TEST(an_archive_need_not_list_its_directories)
{
    shell("mkdir -p a/b dst/a; echo new >a/b/f; chmod 700 dst/a; echo old >dst/kept;"
          "tar -cPf tar --transform 's,^a/,//a/.//,' a/b/f /dev/null");
    ck_assert_msg(unpack() == 0, "%s", err.message);
    ck_assert_uint_eq(totals.skipped, 1);
    shell("cmp a/b/f dst/a/b/f && test -f dst/kept -a \"$(stat -c %a dst/a dst/a/b | xargs)\" ="
          " '700 755'");
}

START_TEST(an_earlier_guest_takes_all_but_hard_links)
{
    guest_tree_level = 1;
    make_tree();
    shell("mkfifo src/pipe; tar -cSf tar -C src --hard-dereference .");
    ck_assert_msg(unpack() == 0, "%s", err.message);
    ck_assert_uint_eq(totals.skipped, 1);
    shell("diff -r --no-dereference -x pipe src dst && tar -cf tar -C src .");
    ck_assert_int_eq(unpack(), -1);
    assert_contains(err.message, "tar --hard-dereference");
}

static const struct {
    const char *command;
    const char *reason;
} bad_archives[] = {
    {"tar -cPf tar --transform s,^,../victim/, f", "could lead out"},
    {"tar -cf tar --transform s,^f,l/f, l f", "through a symbolic link"},
    {"tar -cf tar --transform s,^victim,l,S l victim", "a symbolic link of that name"},
    {"ln l m; tar -cf tar --transform s,^f,m/f, l m f", "through a symbolic link"},
    {"ln f g; tar -cPf tar --transform s,^f,../victim/f,RS f g", "could lead out"},
    {"ln f g; tar -cf tar --transform s,^f,l/f,RS l f g", "through a symbolic link"},
    {"tar -cf tar --transform s,^f,$(printf %0256d 0), f", "too long"},
    {"tar -cf tar --transform s,^f,., f", "has no name"},
    {"tar -cf tar big; truncate -s 200000 tar", "Truncated"},
    {"tar -cf tar f big; truncate -s 1024 tar", "cut short"},
    {"tar -czf tar f; truncate -s -8 tar; printf 12345678 >>tar", "cannot read the tar stream"},
    {"tar -czf tar big; truncate -s 100000 tar", "cannot read the tar stream"},
    {"seq 1000 >tar", "cannot read the tar stream"},
    {": >tar", "cannot read the tar stream"},
};

START_TEST(a_bad_archive_is_refused)
{
    shell("mkdir victim dst; echo old | tee victim/f >dst/big; echo new >f; seq 100000 >big;"
          "ln -s ../victim l");
    shell(bad_archives[_i].command);
    ck_assert_int_eq(unpack(), -1);
    assert_contains(err.message, bad_archives[_i].reason);
    shell(
        "test \"$(ls victim) $(stat -c %h victim/f) $(cat victim/f dst/big | uniq)\" = 'f 1 old'");
}

static const struct {
    struct peer_node nodes[NODES_MAX + 1];
    const char *reason;
} hostile[] = {
    {{TOP, {FRAME_FILE, "../file"}, END}, "cannot be the name"},
    {{TOP, {FRAME_DIRECTORY, ".."}}, "cannot be the name"},
    {{TOP, {FRAME_SYMLINK, "l", "target", "/"}, {FRAME_DIRECTORY, "l"}}, "comes twice"},
    {{TOP, {FRAME_SYMLINK, "l", "target", "/"}, {FRAME_FILE, "l"}}, "comes twice"},
    {{TOP, {FRAME_DIRECTORY, "l"}, {FRAME_LEAVE}, {FRAME_SYMLINK, "l", "target", "/"}}, "twice"},
    {{TOP, {FRAME_HARD_LINK, "f", "target", "../x"}}, "leads out"},
    {{TOP, {FRAME_HARD_LINK, "f", "target", "f"}}, "names no file"},
    {{TOP, {FRAME_HARD_LINK, "f", "target", "absent"}}, "names no file"},
    {{TOP, {FRAME_SYMLINK, "l", "target", "/"}, {FRAME_HARD_LINK, "f", "target", "l"}}, "no file"},
    {{TOP, {FRAME_SYMLINK, "l", "target", "/"}, {FRAME_HARD_LINK, "f", "target", "l/x"}},
     "names no file"},
    {{{FRAME_FILE, "f"}, {FRAME_TREE_END}}, "in place of a directory"},
    {{TOP, {FRAME_FILE, "f", "size", "101"}}, "limit of 100 bytes"},
    {{TOP, {FRAME_FILE, "f", "size", "9"}, {FRAME_DATA, "short"}}, "closed early"},
};

START_TEST(a_hostile_guest_gets_no_archive)
{
    struct copy_request request = {"/", .max_bytes = 100, .tar_fd = open_archive(O_RDWR | O_CREAT)};

    ck_assert_int_eq(copy_with_script(copy_tar_from_guest, &request, hostile[_i].nodes, 1, 0), -1);
    assert_contains(err.message, hostile[_i].reason);
    shell("test ! -s tar");
}

START_TEST(long_headers_count_against_the_limit)
{
    static char names[TREE_DEPTH_MAX][8], long_name[NAME_MAX + 1];
    struct copy_request request = {"/", .max_bytes = 100, .tar_fd = open_archive(O_RDWR | O_CREAT)};
    struct peer_node nodes[2 * TREE_DEPTH_MAX] = {0};

    memset(long_name, 'x', NAME_MAX);
    for (size_t i = 0; i < 100; i++)
        nodes[i] = (struct peer_node){FRAME_DIRECTORY, long_name};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        snprintf(names[i], sizeof(names[i]), "%zu", i);
        nodes[100 + i] = (struct peer_node){FRAME_FILE, names[i]};
    }
    ck_assert_int_eq(copy_with_script(copy_tar_from_guest, &request, nodes, 1, 0), -1);
    assert_contains(err.message, "limit of 100 bytes");
    shell("test $(stat -c %s tar) -le 4194404");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, tar_unpacks_what_comes_out);
    tcase_add_test(tests, members_are_named_as_by_docker);
    tcase_add_loop_test(tests, an_archive_in_any_order_goes_in, 0, ARRAY_SIZE(orders));
    tcase_add_test(tests, a_compressed_archive_goes_in);
    tcase_add_test(tests, an_archive_need_not_list_its_directories);
    tcase_add_test(tests, an_earlier_guest_takes_all_but_hard_links);
    tcase_add_loop_test(tests, a_bad_archive_is_refused, 0, ARRAY_SIZE(bad_archives));
    tcase_add_loop_test(tests, a_hostile_guest_gets_no_archive, 0, ARRAY_SIZE(hostile));
    tcase_add_test(tests, long_headers_count_against_the_limit);
}
