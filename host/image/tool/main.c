/* thimble-image. Its command line and output are stated in host/image/image.h. */
#include "base/units.h"
#include "host/common/file_helpers.h"
#include "host/common/keeper_protocol.h"
#include "host/image/image.h"
#include "host/image/tool/cache.h"
#include "host/image/tool/cloud_files.h"
#include "host/image/tool/draft.h"
#include "host/image/tool/named.h"
#include "host/image/tool/scratch.h"

#include <fcntl.h>
#include <getopt.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#define IMAGE_FILE_MODE 0644
/* What `thimble` exits with when it fails. */
#define EXIT_THIMBLE_FAILED 125

struct image_request {
    char **operands;
    bool wants_path;
    bool wants_descriptor;
    bool wants_text;
    bool is_thimble;
    bool is_strict;
    bool is_temporary;
    bool has_owner;
    const char *tag;
    const char *stdin_name;
    uint64_t age_ms;
    struct progress progress;
};

/* A path need not be UTF-8, and JSON must be. */
static json_t *json_text(const char *text)
{
    json_t *value = json_string(text ? text : "");

    return value ? value : json_null();
}

static json_t *json_list(const char **texts)
{
    json_t *list = json_array();

    for (; *texts; texts++)
        json_array_append_new(list, json_text(*texts));
    return list;
}

/* An image's settings are a stranger's text, so they are shown as JSON values. */
static void print_fields(json_t *fields)
{
    const char *key;
    json_t *value;

    json_object_foreach(fields, key, value)
    {
        if (json_is_integer(value) || json_string_length(value) > 0 || json_array_size(value) > 0) {
            printf("%-12s", key);
            json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
            putchar('\n');
        }
    }
}

/* Takes `fields`. */
static int print_result(const struct image_request *request, json_t *fields, struct error *err)
{
    if (!fields)
        return error_host(err, "out of memory");
    if (request->wants_text) {
        print_fields(fields);
    } else {
        json_dumpf(fields, stdout, 0);
        putchar('\n');
    }
    json_decref(fields);
    return 0;
}

static int send_image(int fd, const char *path, struct error *err)
{
    struct wire_buffer answer = {0};

    wire_begin(&answer, FRAME_OK);
    wire_add_text(&answer, "path", path);
    if (control_send(STDOUT_FILENO, &answer, &fd, 1, 0) < 0)
        return error_host(err, "cannot send the image: %m");
    return 0;
}

/* `path` is absolute. */
static int describe(const struct image_request *request, int fd, const char *path,
                    struct error *err)
{
    struct image image;

    if (request->wants_descriptor)
        return send_image(fd, path, err);
    if (request->wants_path) {
        puts(path);
        return 0;
    }
    int is_ready = image_read_open(fd, path, &image, err);
    if (is_ready <= 0)
        return is_ready < 0 ? -1 : error_host(err, "%s is damaged: remove it", path);
    json_t *description = json_pack(
        "{s:o, s:s, s:I, s:o, s:o, s:o, s:o, s:o, s:o*}", "path", json_text(path), "type",
        image.type, "size_bytes", (json_int_t)image.size_bytes, "env", json_list(image.env), "user",
        json_text(image.user), "workdir", json_text(image.workdir), "entrypoint",
        json_list(image.entrypoint), "cmd", json_list(image.cmd), "stop_signal",
        image.stop_signal ? json_integer(image.stop_signal) : NULL);
    image_free(&image);
    return print_result(request, description, err);
}

static int describe_file(const struct image_request *request, int fd, const char *path,
                         struct error *err)
{
    AUTO_FREE char *absolute = realpath(path, NULL);

    return absolute ? describe(request, fd, absolute, err)
                    : error_host(err, "cannot find %s: %m", path);
}

struct input {
    int fd;
    const char *name;
    bool is_ready;
    struct unpacker unpacker;
};

static void input_close(struct input *input)
{
    unpacker_close(&input->unpacker);
    close_fd(&input->fd);
}

#define AUTO_INPUT __attribute__((cleanup(input_close)))

/* The source is opened once, since a pipe can be read only once. */
static int input_open(struct input *input, struct image_request *request, struct error *err)
{
    bool is_stdin = strcmp(request->operands[0], "-") == 0;
    struct image image = {0};

    *input = (struct input){.unpacker = UNPACKER_NONE};
    input->name = is_stdin ? request->stdin_name : request->operands[0];
    input->fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                         : open(input->name, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (input->fd < 0)
        return error_config(err, "cannot open the image %s: %m", input->name);
    if (isatty(input->fd))
        return error_config(err, "%s is a terminal: name a file, or pipe an archive in",
                            input->name);
    if (unpacker_open(&input->unpacker, input->fd, input->name, request->tag, request->is_strict,
                      &request->progress, err) < 0)
        return error_prefix(err, "cannot import %s", input->name);

    int result =
        input->unpacker.looks_ready ? image_read_open(input->fd, input->name, &image, err) : 0;
    image_free(&image);
    input->is_ready = result == 1;
    lseek(input->fd, 0, SEEK_SET);
    return result;
}

/* Returns -1 unless `text` is no file, but the name of an image that is here. */
static int open_by_name(const char *text, char path[PATH_MAX])
{
    char name[IMAGE_NAME_BYTES];
    struct error unused;
    int fd = -1;

    if (access(text, F_OK) < 0 && image_name_resolve(text, name, &unused) == 0)
        image_name_open(name, &fd, path, &unused);
    return fd;
}

static int run_resolve(struct image_request *request, struct error *err)
{
    char cached[PATH_MAX];
    AUTO_CLOSE int named_fd = open_by_name(request->operands[0], cached);

    if (named_fd >= 0)
        return describe_file(request, named_fd, cached, err);

    AUTO_INPUT struct input input;
    if (input_open(&input, request, err) < 0)
        return -1;
    if (input.is_ready)
        return describe_file(request, input.fd, input.name, err);
    AUTO_CLOSE int fd = cache_resolve(&input.unpacker, cached, err);
    if (fd < 0)
        return error_prefix(err, "cannot import %s", input.name);
    progress_end(&request->progress);
    return describe(request, fd, cached, err);
}

static int convert(struct image_request *request, struct input *input, int draft, struct error *err)
{
    if (input->is_ready)
        return clone_file(input->fd, draft) < 0 ? error_host(err, "cannot copy %s: %m", input->name)
                                                : 0;
    if (unpacker_convert(&input->unpacker, draft, request->operands[1], err) < 0)
        return error_prefix(err, "cannot import %s", input->name);
    progress_end(&request->progress);
    return 0;
}

/* Operands in the wrong order must not cost an archive, nor a slip of the hand a workspace. */
static bool may_replace(const char *path)
{
    struct stat status;
    struct error unused;
    struct image image;

    if (lstat(path, &status) < 0 || (S_ISREG(status.st_mode) && status.st_size == 0))
        return true;
    bool is_ours = S_ISREG(status.st_mode) && image_read(path, &image, &unused) == 1;
    if (is_ours) {
        is_ours = strcmp(image.type, "squashfs") == 0;
        image_free(&image);
    }
    return is_ours;
}

static int run_import(struct image_request *request, struct error *err)
{
    const char *file = request->operands[1];
    AUTO_INPUT struct input input;

    if (input_open(&input, request, err) < 0)
        return -1;
    if (!may_replace(file))
        return error_config(err, "%s exists and is no imported image: choose another name", file);
    AUTO_CLOSE int draft = draft_create(file, err);
    if (draft < 0 || convert(request, &input, draft, err) < 0 ||
        draft_publish(draft, file, IMAGE_FILE_MODE, true, err) < 0)
        return -1;
    return describe_file(request, draft, file, err);
}

static int print_totals(const struct image_request *request, const struct prune_totals *totals,
                        struct error *err)
{
    return print_result(request,
                        json_pack("{s:I, s:I}", "removed", (json_int_t)totals->removed,
                                  "freed_bytes", (json_int_t)totals->freed_bytes),
                        err);
}

static int run_prune(struct image_request *request, struct error *err)
{
    struct prune_totals totals;

    if (cache_prune(request->age_ms, &totals, err) < 0 ||
        store_prune(request->age_ms, &totals, err) < 0)
        return -1;
    return print_totals(request, &totals, err);
}

static int run_remove(struct image_request *request, struct error *err)
{
    struct prune_totals totals;

    return named_remove(request->operands, &totals, err) < 0 ? -1
                                                             : print_totals(request, &totals, err);
}

static int run_list(struct image_request *request, struct error *err)
{
    json_auto_t *entries = named_list(err);

    if (!entries)
        return -1;
    if (!request->wants_text)
        return print_result(request, json_incref(entries), err);
    named_print_table(entries, !request->progress.is_enabled);
    return 0;
}

static int report_named(struct image_request *request, const struct named_image *image,
                        struct error *err)
{
    progress_end(&request->progress);
    return request->wants_descriptor ? send_image(image->fd, image->path, err)
                                     : print_result(request, json_incref(image->entry), err);
}

static int pull(struct image_request *request, bool if_missing, struct error *err)
{
    struct named_request named = {request->operands[0], request->is_strict, &request->progress};
    AUTO_NAMED_IMAGE struct named_image image = NAMED_IMAGE_NONE;

    return named_pull(&named, if_missing, &image, err) < 0 ? -1
                                                           : report_named(request, &image, err);
}

static int run_pull(struct image_request *request, struct error *err)
{
    return pull(request, false, err);
}

static int run_obtain(struct image_request *request, struct error *err)
{
    return pull(request, true, err);
}

static int run_commit(struct image_request *request, struct error *err)
{
    struct named_request named = {request->operands[0], request->is_strict, &request->progress};
    AUTO_NAMED_IMAGE struct named_image image = NAMED_IMAGE_NONE;

    if (named_commit(&named, STDIN_FILENO, IMAGE_TOOL_FD_BASE, &image, err) < 0)
        return -1;
    return report_named(request, &image, err);
}

static int run_seed(struct image_request *request, struct error *err)
{
    return cloud_make_seed(request->operands[0], request->operands[1], request->operands[2], err);
}

static int run_initrd(struct image_request *request, struct error *err)
{
    return cloud_make_initrd(request->operands[0], request->operands[1], err);
}

static int run_scratch(struct image_request *request, struct error *err)
{
    uint64_t size_bytes;

    if (parse_size(request->operands[1], &size_bytes, err) < 0)
        return -1;
    if (request->is_temporary)
        return scratch_create_temporary(request->operands[0], size_bytes, err);
    return scratch_create(request->operands[0], size_bytes, err);
}

static int refuse_arguments(struct error *err)
{
    return error_arguments(err,
                           "this program is for Thimble's own use: see `thimble image --help`");
}

static void follow_owner(struct image_request *request, const char *pid)
{
    request->has_owner = true;
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != strtol(pid, NULL, 10))
        _exit(EXIT_FAILURE);
}

static int parse_options(int argc, char **argv, struct image_request *request, struct error *err)
{
    static const struct option options[] = {
        {"progress", no_argument, NULL, 'g'},
        {"path", no_argument, NULL, 'p'},
        {"send", no_argument, NULL, 's'},
        {"text", no_argument, NULL, 'x'},
        {"as-thimble", no_argument, NULL, 'a'},
        {"strict", no_argument, NULL, 'j'},
        {"tag", required_argument, NULL, 't'},
        {"stdin-name", required_argument, NULL, 'n'},
        {"older-than", required_argument, NULL, 'o'},
        {"temporary", no_argument, NULL, 'm'},
        {"owner", required_argument, NULL, 'w'},
        {0},
    };
    int option;

    opterr = 0;
    while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
        if (option == 'g')
            request->progress.is_enabled = true;
        else if (option == 'p')
            request->wants_path = true;
        else if (option == 's')
            request->wants_descriptor = true;
        else if (option == 'x')
            request->wants_text = true;
        else if (option == 'a')
            request->is_thimble = true;
        else if (option == 'j')
            request->is_strict = true;
        else if (option == 't')
            request->tag = optarg;
        else if (option == 'n')
            request->stdin_name = optarg;
        else if (option == 'm')
            request->is_temporary = true;
        else if (option == 'w')
            follow_owner(request, optarg);
        else if (option != 'o')
            return refuse_arguments(err);
        else if (parse_time(optarg, &request->age_ms, err) < 0)
            return -1;
    }
    return 0;
}

static int run(int argc, char **argv, struct image_request *request, struct error *err)
{
    static const struct {
        const char *name;
        int operand_count;
        int (*run)(struct image_request *request, struct error *err);
        bool takes_more;
    } subcommands[] = {
        {"resolve", 1, run_resolve}, {"import", 2, run_import}, {"prune", 0, run_prune},
        {"scratch", 2, run_scratch}, {"pull", 1, run_pull},     {"obtain", 1, run_obtain},
        {"commit", 1, run_commit},   {"ls", 0, run_list},       {"rm", 1, run_remove, true},
        {"seed", 3, run_seed},       {"initrd", 2, run_initrd},
    };

    if (parse_options(argc, argv, request, err) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(subcommands); i++) {
        int surplus = argc - optind - 1 - subcommands[i].operand_count;

        if (surplus < 0 || (surplus > 0 && !subcommands[i].takes_more) ||
            strcmp(argv[optind], subcommands[i].name) != 0)
            continue;
        request->operands = argv + optind + 1;
        if (subcommands[i].run(request, err) < 0)
            return -1;
        return fflush(stdout) != 0 ? error_host(err, "cannot write the result: %m") : 0;
    }
    return refuse_arguments(err);
}

/* The locale stays "C", in which libarchive leaves the bytes of every name as they are. */
int main(int argc, char **argv)
{
    struct image_request request = {.stdin_name = "/dev/stdin"};
    struct error err;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    int result = run(argc, argv, &request, &err);
    progress_end(&request.progress);
    if (request.has_owner)
        control_answer(IMAGE_TOOL_FD_VERDICT, result < 0 ? &err : NULL);
    if (result == 0 || request.has_owner)
        return result == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    wire_make_printable(&err);
    fprintf(stderr, "%s%s\n", request.is_thimble ? "thimble: " : "", err.message);
    return request.is_thimble ? EXIT_THIMBLE_FAILED : EXIT_FAILURE;
}
