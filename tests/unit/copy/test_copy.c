/* Copies against the guest's own codec, and against scripted hostile guests. */
#include "client/copy/copy.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define NODES_MAX 6

static struct copy_totals totals;
static struct error err;

static void shell(const char *command)
{
    /* NOLINTNEXTLINE(cert-env33-c): the tests' own commands */
    ck_assert_msg(system(command) == 0, "%s failed", command);
}

/* What thimble-init does with a PUT or a GET. */
static void serve(int fd)
{
    static char storage[WIRE_FRAME_BYTES];
    struct wire_link link = {.fd = fd};
    struct wire_buffer answer = {0};
    struct frame request;

    if (wire_receive(&link, storage, &request, &err) < 0)
        _exit(1);
    struct tree_target target = {frame_text(&request, "path"),
                                 frame_text(&request, "name"),
                                 true,
                                 OWNER_UNCHANGED,
                                 UINT64_MAX,
                                 UINT64_MAX};
    int result = request.type == FRAME_PUT ? tree_receive(&link, &target, &totals, &err)
                                           : tree_send(&link, target.path, &totals, &err);
    wire_begin(&answer, result < 0 ? FRAME_ERROR : FRAME_OK);
    wire_add_text(&answer, "message", err.message);
    wire_send(&link, &answer, &err);
    _exit(0);
}

static int copy(bool is_inward, const struct copy_request *request)
{
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    pid_t guest = fork();
    if (guest == 0) {
        close(ends[0]);
        serve(ends[1]);
    }
    close(ends[1]);
    struct wire_link link = {.fd = ends[0]};
    int result = (is_inward ? copy_to_guest : copy_from_guest)(&link, request, &totals, &err);
    close(ends[0]);
    waitpid(guest, NULL, 0);
    return result;
}

START_TEST(a_tree_arrives_as_it_left)
{
    umask(022);
    shell("mkdir -p src/empty 'src/a b/\xff'; cd src; : >none; seq 200000 >'a b/\xff/big';"
          "head -c 65536 'a b/\xff/big' >chunk; echo >tool; chmod 750 tool; ln -s /nowhere link;"
          "mkfifo pipe; touch -d @1000000000.5 tool empty; chmod 500 'a b'");

    ck_assert_msg(copy(_i, &(struct copy_request){"src", "new/dst"}) == 0, "%s", err.message);
    ck_assert_uint_eq(totals.entries, 9);
    ck_assert_uint_eq(totals.skipped, 1);
    ck_assert_uint_eq(totals.bytes, 1288895 + 65536 + 1);
    shell("list() { cd $1; find . -type l -printf '%p %l\n' -o ! -type p -printf '%p %m %T@\n'; };"
          "test \"$(list src | sort)\" = \"$(list new/dst | sort)\" && rm src/pipe &&"
          "diff -r --no-dereference src new/dst && chmod -R u+w .");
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

struct node {
    enum frame_type type;
    const char *name; /* For DATA, the bytes. */
    const char *key;
    const char *value;
};

static struct copy_request scripted = {"out", "safe/dst", .max_bytes = 100, .max_entries = 300};

/* Copies "out" to "safe/dst" from a guest that sends `nodes`, each `repeat` times, and no more. */
static int copy_from_script(const struct node *nodes, unsigned repeat, uint32_t idle_ms)
{

    struct wire_buffer frames = {0};
    int ends[2];

    for (unsigned i = 0; nodes[i / repeat].type; i++) {
        const struct node *node = &nodes[i / repeat];

        wire_begin(&frames, node->type);
        if (node->type == FRAME_DATA) {
            wire_add_bytes(&frames, node->name, strlen(node->name));
            continue;
        }
        wire_add_text(&frames, "name", node->name);
        wire_add_text(&frames, node->key, node->value);
        wire_add_number(&frames, "mode", 07777);
    }
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    ck_assert_int_eq(wire_send(&(struct wire_link){.fd = ends[1]}, &frames, &err), 0);
    wire_buffer_free(&frames);
    if (idle_ms == 0)
        shutdown(ends[1], SHUT_WR);
    return copy_from_guest(&(struct wire_link){ends[0], .idle_ms = idle_ms}, &scripted, &totals,
                           &err);
}

/* clang-format off */
#define TOP {FRAME_DIRECTORY, "../../victim"}
#define END {FRAME_LEAVE}, {FRAME_TREE_END}
/* clang-format on */

static const struct {
    struct node nodes[NODES_MAX + 1];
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
    shell("test -z \"$(find safe ! -type l -perm /7022 -o -name f)\"");
}

START_TEST(links_that_are_already_there_are_not_written_through)
{
    const struct node nodes[] = {TOP, {FRAME_FILE, "hard"}, {FRAME_FILE, "soft"}, END, {0}};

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

START_TEST(a_guest_that_stalls_costs_no_file)
{
    const struct node nodes[] = {{FRAME_FILE, "x", "size", "9"}, {FRAME_DATA, "half"}, {0}};

    shell("mkdir safe; echo precious >safe/dst");
    ck_assert_int_eq(copy_from_script(nodes, 1, 10), -1);
    assert_contains(err.message, "did not answer in time");
    shell("test \"$(ls -A safe) $(cat safe/dst)\" = 'dst precious'");
}

START_TEST(depth_and_count_are_bounded)
{
    ck_assert_int_eq(copy_from_script((struct node[]){{FRAME_DIRECTORY, "d"}, {0}}, 257, 0), -1);
    assert_contains(err.message, "nest too deeply");
    ck_assert_int_eq(
        copy_from_script((struct node[]){{FRAME_DIRECTORY, "d"}, {FRAME_FILE, "f"}, {0}}, 151, 0),
        -1);
    assert_contains(err.message, "limit of 300 files");
}

START_TEST(entries_count_against_the_limit_on_bytes)
{
    struct node nodes[1100] = {TOP};

    for (size_t i = 1; i < ARRAY_SIZE(nodes) - 1; i++)
        nodes[i] = (struct node){FRAME_SYMLINK, "link", "target", "x"};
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
    tcase_add_test(tests, a_guest_that_stalls_costs_no_file);
    tcase_add_test(tests, depth_and_count_are_bounded);
    tcase_add_test(tests, entries_count_against_the_limit_on_bytes);
}
