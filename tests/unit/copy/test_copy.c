/* Copies against the guest's own codec, and against scripted hostile guests. */
#include "tests/unit/copy/peers.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define NODES_MAX 6

static int copy(bool is_inward, const struct copy_request *request)
{
    return copy_with_init(is_inward ? copy_to_guest : copy_from_guest, request);
}

START_TEST(a_tree_arrives_as_it_left)
{
    umask(022);
    shell("mkdir -p src/empty 'src/a b/\xff'; cd src; : >none; seq 200000 >'a b/\xff/big';"
          "head -c 65536 'a b/\xff/big' >chunk; echo >tool; chmod 750 tool; ln -s /nowhere link;"
          "mkfifo pipe; touch -d @1000000000.5 tool empty; chmod 500 'a b'");

    ck_assert_msg(copy(_i, &(struct copy_request){"src", "new/dst"}) == 0, "%s", err.message);
    ck_assert_uint_eq(totals.entries, 10);
    ck_assert_uint_eq(totals.skipped, _i ? 0 : 1);
    ck_assert_uint_eq(totals.bytes, 1288895 + 65536 + 1);
    shell(
        "list() { cd $1; find . -type l -printf '%p %l\n' -o ! -type p -printf '%p %m %T@\n'; };"
        "test \"$(list src | sort)\" = \"$(list new/dst | sort)\" && rm -f src/pipe new/dst/pipe &&"
        "diff -r --no-dereference src new/dst && chmod -R u+w .");
}

/* Each direction, with a guest of each tree level. The second copy replaces every file. */
START_TEST(links_and_holes_arrive_as_far_as_the_guest_can_tell_of_them)
{
    guest_tree_level = 1 + _i / 2;
    shell("mkdir -p src/a src/b; cd src; echo one >a/x; ln a/x b/y; ln a/x z; mkfifo pipe;"
          "truncate -s 3M holes; echo middle >>holes; truncate -s 6M holes; truncate -s 8K hole");

    for (int round = 0; round < 2; round++) {
        ck_assert_msg(copy(_i % 2, &(struct copy_request){"src/.", "dst"}) == 0, "%s", err.message);
        ck_assert_uint_eq(totals.skipped, _i == 3 ? 0 : 1);
        shell("diff -r -x pipe src dst");
        shell(guest_tree_level == 1
                  ? "test $(stat -c %h dst/z) = 1 -a $(stat -c %b dst/holes) -ge 12288"
                  : "test $(stat -c %h dst/z) = 3 -a $(stat -c %b dst/holes) -lt 1024 -a"
                    " dst/a/x -ef dst/b/y -a $(stat -c %b dst/hole) = 0");
    }
}

static const struct {
    const char *source;
    const char *destination;
    const char *result;
} placements[] = {
    {"src/file", "new", "new"},         {"src/file", "old", "old/file"},
    {"src/file", "new/", "new/file"},   {"src", "new", "new/file"},
    {"src/", "new/", "new/file"},       {"src", "old", "old/src/file"},
    {"src/.", "old", "old/file"},       {"src/sub/..", "old", "old/file"},
    {"alias", "old", "old/alias/file"}, {"src/file", "old/kept", "old/kept"},
};

START_TEST(the_destination_is_chosen_as_by_cp)
{
    struct copy_request request = {placements[_i / 2].source, placements[_i / 2].destination};

    shell("mkdir -p src/sub old; echo new >src/file; echo old >old/kept; ln -s src alias");
    ck_assert_msg(copy(_i % 2, &request) == 0, "%s", err.message);
    setenv("RESULT", placements[_i / 2].result, true);
    shell("cmp src/file $RESULT && test -f old/kept");
}

START_TEST(a_failure_at_either_end_is_explained)
{
    ck_assert_int_eq(copy(_i, &(struct copy_request){"missing", "dst"}), -1);
    assert_contains(err.message, "cannot read missing: No such file");

    shell("truncate -s 64M big; : >file; mkfifo pipe");
    ck_assert_int_eq(copy(_i, &(struct copy_request){"big", "file/dst"}), -1);
    assert_contains(err.message, "cannot write file/dst: Not a directory");
    ck_assert_int_eq(copy(_i, &(struct copy_request){"pipe", "dst"}), -1);
    assert_contains(err.message, "neither a file nor a directory");
    ck_assert_int_eq(copy(_i, &(struct copy_request){"file", "pipe"}), -1);
    assert_contains(err.message, "special file");
}

START_TEST(a_file_that_misstates_its_size_is_copied)
{
    ck_assert_int_eq(copy(false, &(struct copy_request){"/proc/version", "dst"}), 0);
    shell("cat /proc/version | cmp - dst");
}

START_TEST(a_long_file_that_claims_to_be_empty_is_not_cut)
{
    /* Each mapping adds some 20 lines to /proc/self/smaps. */
    for (int i = 0; i < 400; i++)
        ck_assert_ptr_ne(mmap(NULL, 1, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), MAP_FAILED);
    ck_assert_int_eq(copy(true, &(struct copy_request){"/proc/self/smaps", "dst"}), 0);
    shell("test $(grep -c /dev/zero dst) -ge 400");
}

static struct copy_request scripted = {"out", "safe/dst", .max_bytes = 100, .max_entries = 300};

/* Copies "out" to "safe/dst" from a guest that sends `nodes`, each `repeat` times, and no more. */
static int copy_from_script(const struct peer_node *nodes, unsigned repeat, uint32_t idle_ms)
{
    return copy_with_script(copy_from_guest, &scripted, nodes, repeat, idle_ms);
}

static const struct {
    struct peer_node nodes[NODES_MAX + 1];
    const char *reason; /* NULL if the copy succeeds. */
} hostile[] = {
    {{TOP, {FRAME_FILE, "file"}, END}},
    {{TOP, {FRAME_FILE, "../file"}, END}, "cannot be the name"},
    {{TOP, {FRAME_FILE, "/proc/self/cwd/victim/new"}, END}, "cannot be the name"},
    {{TOP, {FRAME_DIRECTORY, ".."}}, "cannot be the name"},
    {{TOP, {FRAME_DIRECTORY, "."}}, "cannot be the name"},
    {{TOP, {FRAME_FILE, ""}}, "cannot be the name"},
    {{TOP, {FRAME_FILE}}, "cannot be the name"},
    {{TOP, {FRAME_LEAVE}, {FRAME_LEAVE}, {FRAME_FILE, "file"}}, "more than one top"},
    {{TOP, {FRAME_LEAVE}, {FRAME_FILE, "file"}}, "more than one top"},
    {{{FRAME_LEAVE}}, "out of place"},
    {{{FRAME_SYMLINK, "x", "target", "../victim"}}, "at the top"},
    {{TOP, {FRAME_SYMLINK, "l", "target", "../../victim"}, {FRAME_DIRECTORY, "l"}},
     "Not a directory"},
    {{TOP, {FRAME_SYMLINK, "l", "target", "../../victim/file"}, {FRAME_FILE, "l"}, END}},
    {{TOP, {FRAME_FILE, "f", "size", "101"}}, "limit of 100 bytes"},
    {{TOP, {FRAME_FILE, "f", "size", "1"}, {FRAME_DATA, "long"}}, "does not match its size"},
    {{TOP, {FRAME_FILE, "f", "size", "1"}, {FRAME_DATA, ""}}, "does not match its size"},
    {{TOP, {FRAME_FILE, "f", "size", "9"}, {FRAME_DATA, "short"}}, "closed early"},
    {{TOP, {FRAME_FILE, "f", "size", "9"}, {FRAME_HOLE, NULL, "size", "10"}}, "does not match"},
    {{TOP, {FRAME_FILE, "f", "size", "9"}, {FRAME_HOLE}}, "does not match"},
    {{TOP, {FRAME_HOLE, "f", "size", "9"}}, "out of place"},
    {{TOP, {FRAME_FIFO, "f"}, END}},
    {{{FRAME_FIFO, "f"}, {FRAME_TREE_END}}, "at the top"},
    {{{FRAME_HARD_LINK, "f", "target", "x"}}, "at the top"},
    {{TOP, {FRAME_HARD_LINK, "f"}}, "no usable target"},
    {{TOP, {FRAME_HARD_LINK, "f", "target", "../../victim/file"}}, "leads out of the copy"},
    {{TOP, {FRAME_HARD_LINK, "f", "target", "/proc/self/cwd/victim/file"}}, "leads out"},
    {{TOP,
      {FRAME_SYMLINK, "l", "target", "../../victim"},
      {FRAME_HARD_LINK, "f", "target", "l/file"}},
     "Not a directory"},
    {{TOP,
      {FRAME_SYMLINK, "l", "target", "../../victim/file"},
      {FRAME_HARD_LINK, "f", "target", "l"}},
     "names no file of this copy"},
    {{TOP, {FRAME_DIRECTORY, "d"}, {FRAME_HARD_LINK, "f", "target", "d"}}, "names no file"},
    {{TOP, {FRAME_FILE, "x", "shared", "1"}, {FRAME_HARD_LINK, "x", "target", "x"}, END}},
    {{TOP, {FRAME_FILE, "f", "xattr", "user.a"}}, "cannot be read"},
    {{TOP, {FRAME_FILE, "f", "xattr", "user.a=123"}}, "cannot be read"},
    {{TOP, {FRAME_ERROR, NULL, "message", "\033]0;x\a\xc2\x9b"}}, "?]0;x???"},
    {{TOP, {FRAME_FILE, "\033[2J/"}}, "\"?[2J/\""},
};

START_TEST(nothing_lands_outside_the_destination)
{
    umask(022);
    shell("mkdir safe victim; echo precious >victim/file");

    int result = copy_from_script(hostile[_i].nodes, 1, 0);
    ck_assert_int_eq(result, hostile[_i].reason ? -1 : 0);
    if (hostile[_i].reason)
        assert_contains(err.message, hostile[_i].reason);
    shell("test \"$(find . -path ./safe/dst -prune -o -print | sort | xargs)\" ="
          " '. ./safe ./victim ./victim/file' && grep -q precious victim/file");
    shell("test -z \"$(find safe ! -type l -perm /6022 -o -name f -o -name '.t*' -o"
          " -type f -links +1)\"");
}

START_TEST(links_that_are_already_there_are_not_written_through)
{
    const struct peer_node nodes[] = {TOP, {FRAME_FILE, "hard"}, {FRAME_FILE, "soft"}, END, {0}};

    shell("mkdir -p safe/dst/out victim; echo precious >victim/file; cd safe/dst/out;"
          "ln ../../../victim/file hard; ln -s ../../../victim/file soft");
    ck_assert_int_eq(copy_from_script(nodes, 1, 0), 0);
    shell("rm -r safe/dst; ln -s ../victim safe/dst");
    const char *spellings[] = {"safe/dst", "safe/dst/", "safe/dst//./."};
    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
        scripted.destination = spellings[i];
        ck_assert_int_eq(copy_from_script(nodes, 1, 0), -1);
        assert_contains(err.message, "is a symbolic link");
    }
    shell("test \"$(ls victim) $(cat victim/file)\" = 'file precious'");
}

START_TEST(a_file_that_was_there_before_gets_no_second_name)
{
    const struct peer_node nodes[] = {
        TOP, {FRAME_HARD_LINK, "report", "target", "secret"}, END, {0}};

    shell("mkdir -p safe/dst/out; echo precious >safe/dst/out/secret");
    ck_assert_int_eq(copy_from_script(nodes, 1, 0), -1);
    assert_contains(err.message, "names no file of this copy");
    shell("test $(ls safe/dst/out) = secret");
}

START_TEST(only_a_users_attributes_are_set)
{
    const struct peer_node nodes[] = {
        TOP,
        {FRAME_FILE, "a", "xattr", "security.capability=0100000200200000000000000000000000000000"},
        {FRAME_FILE, "b", "xattr", "trusted.overlay.opaque=79"},
        {FRAME_FILE, "c", "xattr",
         "system.posix_acl_access=0200000001000600ffffffff020006003930000004000400ffffffff"
         "10000600ffffffff20000000ffffffff"},
        {FRAME_FILE, "d", "xattr", "user.a=b=00ff"},
        END,
        {0},
    };
    char names[KIB] = "";

    ck_assert_int_eq(copy_from_script(nodes, 1, 0), 0);
    ck_assert_int_eq(getxattr("safe/dst/a", "security.capability", NULL, 0), -1);
    ck_assert_int_eq(getxattr("safe/dst/b", "trusted.overlay.opaque", NULL, 0), -1);
    ck_assert_int_eq(getxattr("safe/dst/c", "system.posix_acl_access", NULL, 0), -1);
    ck_assert_int_eq(getxattr("safe/dst/d", "user.a=b", names, sizeof(names)), 2);
    ck_assert_mem_eq(names, "\0\xff", 2);

    scripted.max_bytes = strlen("user.a=b") + 1;
    scripted.destination = "small";
    ck_assert_int_eq(copy_from_script(nodes, 1, 0), -1);
    assert_contains(err.message, "limit of 9 bytes");
}

START_TEST(a_guest_that_stalls_costs_no_file)
{
    const struct peer_node nodes[] = {{FRAME_FILE, "x", "size", "9"}, {FRAME_DATA, "half"}, {0}};

    shell("mkdir safe; echo precious >safe/dst");
    ck_assert_int_eq(copy_from_script(nodes, 1, 10), -1);
    assert_contains(err.message, "did not answer in time");
    shell("test \"$(ls -A safe) $(cat safe/dst)\" = 'dst precious'");
}

START_TEST(depth_and_count_are_bounded)
{
    ck_assert_int_eq(copy_from_script((struct peer_node[]){{FRAME_DIRECTORY, "d"}, {0}}, 257, 0),
                     -1);
    assert_contains(err.message, "nest too deeply");
    ck_assert_int_eq(
        copy_from_script((struct peer_node[]){{FRAME_DIRECTORY, "d"}, {FRAME_FILE, "f"}, {0}}, 151,
                         0),
        -1);
    assert_contains(err.message, "limit of 300 files");
}

START_TEST(entries_count_against_the_limit_on_bytes)
{
    struct peer_node nodes[1100] = {TOP};

    for (size_t i = 1; i < ARRAY_SIZE(nodes) - 1; i++)
        nodes[i] = (struct peer_node){FRAME_SYMLINK, "link", "target", "x"};
    scripted.max_entries = ARRAY_SIZE(nodes);
    ck_assert_int_eq(copy_from_script(nodes, 1, 0), -1);
    assert_contains(err.message, "limit of 100 bytes");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_tree_arrives_as_it_left, 0, 2);
    tcase_add_loop_test(tests, the_destination_is_chosen_as_by_cp, 0, 2 * ARRAY_SIZE(placements));
    tcase_add_loop_test(tests, a_failure_at_either_end_is_explained, 0, 2);
    tcase_add_test(tests, a_file_that_misstates_its_size_is_copied);
    tcase_add_loop_test(tests, nothing_lands_outside_the_destination, 0, ARRAY_SIZE(hostile));
    tcase_add_test(tests, links_that_are_already_there_are_not_written_through);
    tcase_add_loop_test(tests, links_and_holes_arrive_as_far_as_the_guest_can_tell_of_them, 0, 4);
    tcase_add_test(tests, a_long_file_that_claims_to_be_empty_is_not_cut);
    tcase_add_test(tests, a_file_that_was_there_before_gets_no_second_name);
    tcase_add_test(tests, only_a_users_attributes_are_set);
    tcase_add_test(tests, a_guest_that_stalls_costs_no_file);
    tcase_add_test(tests, depth_and_count_are_bounded);
    tcase_add_test(tests, entries_count_against_the_limit_on_bytes);
}
