/* What becomes of the files of tar archives and directories, hostile ones included. */
#include "tests/unit/image/fixtures.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/xattr.h>

static const char *repeated(char *buffer, char letter, size_t count)
{
    memset(buffer, letter, count);
    buffer[count] = '\0';
    return buffer;
}

START_TEST(owners_modes_and_special_files_are_kept)
{
    write_tar("in.tar",
              MEMBERS({"./", .mode = 0700}, {"./su", "x", .mode = 04755},
                      {"/home", .mode = 0750, .uid = 4000000000},
                      {"late", "", .mtime_s = INT64_C(1) << 33}, {"early", "", .mtime_s = -5},
                      {"a/b/null", .mode = S_IFCHR | 0666}, {"pipe", .mode = S_IFIFO | 0600}));

    ck_assert_str_eq(imported_names("in.tar"), "a a/b a/b/null early home late pipe su");
    ck_assert_str_eq(imported_attributes("su"), "-rwsr-xr-x 0/0");
    ck_assert_str_eq(imported_attributes("home"), "drwxr-x--- 4000000000/4000000000");
    ck_assert_str_eq(imported_attributes("a/b"), "drwxr-xr-x 0/0");
    ck_assert_str_eq(imported_attributes("a/b/null"), "crw-rw-rw- 0/0");
    ck_assert_str_eq(imported_attributes("pipe"), "prw------- 0/0");
}

static const size_t name_lengths[] = {99, 100, 101, 155, 156, NAME_MAX};

START_TEST(long_names_and_targets_are_kept)
{
    char name[NAME_MAX + 1];
    char path[PATH_MAX];
    char expected[2 * PATH_MAX];

    repeated(name, 'n', name_lengths[_i]);
    snprintf(path, sizeof(path), "%s/%s", name, name);
    write_tar("in.tar",
              MEMBERS({path, "content"}, {"x", .hardlink = path}, {"y", .symlink = name}));

    snprintf(expected, sizeof(expected), "%s %s x y -> %s", name, path, name);
    ck_assert_str_eq(imported_names("in.tar"), expected);
    ck_assert_str_eq(imported_text("x"), "content");
}

START_TEST(names_keep_their_bytes)
{
    write_tar("in.tar", MEMBERS({"e\xcc\x81", "decomposed"}, {"\xc3\xa9", "composed"},
                                {"\xff", "no text"}, {".wh.x", "no whiteout in a plain root"}));
    ck_assert_str_eq(imported_names("in.tar"), ".wh.x e\xcc\x81 \xc3\xa9 \xff");

    /* Most archives say that their names are UTF-8. */
    succeed("mkdir d; touch d/e\xcc\x81; LC_ALL=C.UTF-8 tar --format=pax -cf in.tar -C d .");
    ck_assert_str_eq(imported_names("in.tar"), "e\xcc\x81");
}

START_TEST(hard_links_share_an_inode_and_outlive_their_target)
{
    write_tar("in.tar", MEMBERS({"z", "old"}, {"a", .hardlink = "z"}, {"b", .hardlink = "./a"},
                                {"z", "new"}));

    ck_assert_str_eq(imported_names("in.tar"), "a b z");
    ck_assert_str_eq(succeed("unsquashfs -d out out.img >/dev/null; cd out; cat a b z; "
                             "stat -c ' %%h' a z | tr -d '\\n'"),
                     "oldoldnew 2 1");
}

START_TEST(links_in_a_path_resolve_inside_the_image)
{
    write_tar("in.tar",
              MEMBERS({"lib", .symlink = "usr/lib"}, {"lib/a", ""}, {"up", .symlink = "../../.."},
                      {"up/escaped", ""}, {"tmp", .symlink = "/var/new"}, {"tmp/b", ""}));

    ck_assert_str_eq(imported_names("in.tar"),
                     "escaped lib -> usr/lib tmp -> /var/new up -> ../../.. "
                     "usr usr/lib usr/lib/a var var/new var/new/b");
    ck_assert_str_eq(succeed("ls -A . | paste -sd ' '"), "in.tar out.img");
}

static const struct {
    struct member members[4];
    const char *reason;
} hostile[] = {
    {{{"../escaped", ""}}, "has \"..\" in it"},
    {{{"a/../../escaped", ""}}, "has \"..\" in it"},
    {{{"a", .hardlink = "/proc/self/cwd/in.tar"}}, "in.tar, which is no file of the image"},
    {{{"a", .hardlink = "../in.tar"}}, "no file of the image"},
    {{{"d"}, {"a", .hardlink = "d"}}, "no file of the image"},
    {{{"a", .symlink = "b"}, {"b", .symlink = "a"}, {"a/x", ""}}, "too many symbolic links"},
    {{{"a", "file"}, {"a/x", ""}}, "leads through a file"},
    {{{".", .symlink = "/"}}, "must be a directory"},
    {{{"\033[2J/../x", ""}}, "\"?[2J/../x\""},
};

START_TEST(hostile_archives_are_refused)
{
    write_tar("in.tar", hostile[_i].members);

    assert_contains(fail_with_1("image import in.tar out.img"), hostile[_i].reason);
    ck_assert_str_eq(succeed("ls -A"), "in.tar");
}

START_TEST(sizes_past_the_limits_are_refused)
{
    char name[NAME_MAX + 2];

    write_tar("in.tar", MEMBERS({repeated(name, 'n', NAME_MAX + 1), ""}));
    assert_contains(fail_with_1("image import in.tar out.img"), "a name is over 255 bytes");
    assert_contains(fail_with_1("truncate -s 300G hole; tar -Scf in.tar hole; rm hole; "
                                "image import in.tar out.img"),
                    "passes the limit of 256 GiB");
}

static const char *const compressors[] = {"cat", "gzip", "xz", "lz4", "bzip2", "zstd"};

START_TEST(a_whole_archive_is_read_and_a_truncated_one_refused)
{
    succeed("seq 100000 >numbers; head -c 200000 /dev/zero >zeros; "
            "tar -c numbers zeros | %s >in",
            compressors[_i]);

    ck_assert_str_eq(imported_names("in"), "numbers zeros");
    succeed("for f in numbers zeros; do unsquashfs -cat out.img $f | cmp - $f; done");
    succeed("cat in | image import - piped.img; unsquashfs -cat piped.img numbers | cmp - numbers");
    assert_contains(fail_with_1("head -c 9000 in >cut; image import cut cut.img"),
                    "cannot import cut");
}

START_TEST(a_wrong_or_missing_checksum_is_refused)
{
    /* It does not compress, so a changed byte within it changes nothing but the checksum. */
    succeed("head -c 200000 /dev/urandom >noise; tar -c noise | %s >whole", compressors[_i]);
    assert_contains(fail_with_1("cp whole in; printf wrong | dd of=in bs=1 seek=100000 "
                                "conv=notrunc status=none; image import in out.img"),
                    "cut short or damaged");
    ck_assert_str_eq(succeed("for n in 1 4 8; do head -c -$n whole >in; image import in out.img || "
                             "true; done 2>&1 | grep -c 'cut short or damaged'"),
                     "3");
    succeed("test ! -e out.img");
}

START_TEST(gzip_may_have_several_members_and_padding)
{
    succeed("seq 100000 >numbers; tar -cf tar numbers; "
            "{ head -c 1000 tar | gzip; tail -c +1001 tar | gzip; head -c 99 /dev/zero; } >in");
    ck_assert_str_eq(imported_names("in"), "numbers");
    succeed("unsquashfs -cat out.img numbers | cmp - numbers");
}

START_TEST(a_tar_that_is_cut_anywhere_is_refused)
{
    /* Each member has a pax header, and the tenth block is the first of the end's mark. */
    succeed("seq 200 >a; echo >b; tar --format=pax -cf tar a b");
    ck_assert_str_eq(succeed("for n in $(seq 512 256 4864); do head -c $n tar >in; "
                             "image import in out.img >/dev/null 2>&1 && echo $n; done; true"),
                     "");
    assert_contains(fail_with_1("head -c 2560 tar | gzip | image import - out.img"), "cut short");
    ck_assert_str_eq(imported_names("tar"), "a b");
}

/* A rule of an ACL as Linux stores it: a tag, rights and an ID. */
#define RULE(tag, rights) tag "\0" rights "\0\7\0\0\0"
/* user::rw-, user:7:rwx, group::r--, mask::rwx, other::--- */
static const char acl[] = "\2\0\0\0" RULE("\1", "\6") RULE("\2", "\7") RULE("\4", "\4")
    RULE("\20", "\7") RULE("\40", "\0");

static const char *const acl_packers[] = {
    "mv root in",
    "tar --acls -cf in -C root .",
    "tar --xattrs --xattrs-include='*' -cf in -C root .",
};

START_TEST(a_group_gets_its_own_rights_and_not_the_acls_mask)
{
    succeed("mkdir root; touch root/file");
    ck_assert_int_eq(setxattr("root/file", "system.posix_acl_access", acl, sizeof(acl) - 1, 0), 0);
    ck_assert_str_eq(succeed("stat -c %%a root/file; %s", acl_packers[_i]), "670");

    imported_names("in");
    assert_contains(imported_attributes("file"), "-rw-r----- ");
}

START_TEST(an_acls_mask_still_limits_the_group)
{
    write_tar("in",
              MEMBERS({"file", "", .acl = "user::rw-,user:7:r--,group::rw-,mask::r--,other::---"}));
    imported_names("in");
    ck_assert_str_eq(imported_attributes("file"), "-rw-r----- 0/0");
}

static const char *const swaps[] = {
    "mv root/sub away; ln -s ../outside root/sub",
    "rm root/sub/file; ln -s ../../outside/file root/sub/file",
    "rm root/sub/file; mkfifo root/sub/file",
};

START_TEST(an_import_never_leaves_a_directory_that_changes)
{
    succeed("mkdir -p root/sub outside state/.images; echo public | tee root/a >root/sub/file; "
            "echo secret >outside/file; sleep 0.05");
    /* The tool takes this lock when it has listed the files, and before it reads them. */
    int lock = open("state/.images/lock", O_RDWR | O_CREAT | O_CLOEXEC, S_IRWXU);
    ck_assert_int_eq(fcntl(lock, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}), 0);
    succeed("mkfifo result; timeout 20 \"$IMAGE_TOOL\" resolve root 3<>result >&3 2>&3 & "
            "until grep -q -- \"-> .*:$(stat -c %%i state/.images/lock) \" /proc/locks; "
            "do sleep 0.01; done; %s",
            swaps[_i]);
    AUTO_CLOSE int result = open("result", O_RDONLY | O_CLOEXEC);
    char message[PATH_MAX] = "";
    close(lock);

    ck_assert_int_gt(read(result, message, sizeof(message) - 1), 0);
    assert_contains(message, "changed while it was read");
}

START_TEST(a_named_pipe_may_carry_a_tar_or_an_image)
{
    succeed("mkdir root; echo -n text >root/file; mkfifo pipe; image import root ready");

    ck_assert_str_eq(
        succeed(
            "tar --owner 0 --group 0 -czf pipe -C root . & image import pipe out.img >/dev/null; "
            "cmp ready out.img; rm out.img; "
            "cat ready >pipe & image import pipe out.img >/dev/null; "
            "cmp ready out.img; cmp ready $(cat ready | image resolve --path -)"),
        "");
    assert_contains(fail_with_1("head -c 150 ready | image import - cut.img"), "truncated");
}

START_TEST(what_is_no_source_is_named)
{
    assert_contains(fail_with_1("seq 1000 >text; image resolve text"), "it is no tar file");
    assert_contains(fail_with_1(": >empty; image resolve empty"), "it is empty");
    assert_contains(fail_with_1("image resolve missing"), "missing: No such file or directory");
}

START_TEST(a_directory_becomes_a_root_that_root_owns)
{
    succeed("umask 022; mkdir -p 'a b/etc'; cd 'a b'; echo -n text >etc/file; ln etc/file same; "
            "ln -s /nowhere link; mkfifo pipe; cd ..; ln -s 'a b' alias");

    ck_assert_str_eq(imported_names("'a b/'"), "etc etc/file link -> /nowhere pipe same");
    ck_assert_str_eq(imported_names("alias"), "etc etc/file link -> /nowhere pipe same");
    ck_assert_str_eq(imported_attributes("etc/file"), "-rw-r--r-- 0/0");
    ck_assert_str_eq(succeed("unsquashfs -d out out.img >/dev/null; stat -c %%h out/same"), "2");
    ck_assert_str_eq(imported_text("same"), "text");
}

void add_file_tests(TCase *tests)
{
    tcase_add_test(tests, owners_modes_and_special_files_are_kept);
    tcase_add_loop_test(tests, long_names_and_targets_are_kept, 0, ARRAY_SIZE(name_lengths));
    tcase_add_test(tests, names_keep_their_bytes);
    tcase_add_test(tests, hard_links_share_an_inode_and_outlive_their_target);
    tcase_add_test(tests, links_in_a_path_resolve_inside_the_image);
    tcase_add_loop_test(tests, hostile_archives_are_refused, 0, ARRAY_SIZE(hostile));
    tcase_add_test(tests, sizes_past_the_limits_are_refused);
    tcase_add_loop_test(tests, a_whole_archive_is_read_and_a_truncated_one_refused, 0,
                        ARRAY_SIZE(compressors));
    tcase_add_loop_test(tests, a_wrong_or_missing_checksum_is_refused, 1, ARRAY_SIZE(compressors));
    tcase_add_test(tests, gzip_may_have_several_members_and_padding);
    tcase_add_test(tests, a_tar_that_is_cut_anywhere_is_refused);
    tcase_add_loop_test(tests, a_group_gets_its_own_rights_and_not_the_acls_mask, 0,
                        ARRAY_SIZE(acl_packers));
    tcase_add_test(tests, an_acls_mask_still_limits_the_group);
    tcase_add_loop_test(tests, an_import_never_leaves_a_directory_that_changes, 0,
                        ARRAY_SIZE(swaps));
    tcase_add_test(tests, a_named_pipe_may_carry_a_tar_or_an_image);
    tcase_add_test(tests, what_is_no_source_is_named);
    tcase_add_test(tests, a_directory_becomes_a_root_that_root_owns);
}
