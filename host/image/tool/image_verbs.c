#include "host/image/tool/image_verbs.h"

#include "base/units.h"
#include "host/common/file_helpers.h"
#include "host/image/image.h"
#include "host/image/tool/cache.h"
#include "host/image/tool/cloud_files.h"
#include "host/image/tool/draft.h"
#include "host/image/tool/image_output.h"
#include "host/image/tool/named.h"
#include "host/image/tool/scratch.h"

#include <fcntl.h>
#include <string.h>

#define IMAGE_FILE_MODE 0644

static int describe_file(const struct image_request *request, int fd, const char *path,
                         struct error *err)
{
    AUTO_FREE char *absolute = realpath(path, NULL);

    return absolute ? image_output_description(request, fd, absolute, err)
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
    return image_output_description(request, fd, cached, err);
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
    return image_output_fields(request,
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
        return image_output_fields(request, json_incref(entries), err);
    named_print_table(entries, !request->progress.is_enabled);
    return 0;
}

static int report_named(struct image_request *request, const struct named_image *image,
                        struct error *err)
{
    progress_end(&request->progress);
    return request->wants_descriptor ? image_output_descriptor(image->fd, image->path, err)
                                     : image_output_fields(request, json_incref(image->entry), err);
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

const struct image_verb *image_verb_find(const char *name, int operand_count)
{
    static const struct image_verb verbs[] = {
        {"resolve", 1, run_resolve}, {"import", 2, run_import}, {"prune", 0, run_prune},
        {"scratch", 2, run_scratch}, {"pull", 1, run_pull},     {"obtain", 1, run_obtain},
        {"commit", 1, run_commit},   {"ls", 0, run_list},       {"rm", 1, run_remove, true},
        {"seed", 3, run_seed},       {"initrd", 2, run_initrd},
    };

    for (const struct image_verb *verb = verbs; verb < verbs + ARRAY_SIZE(verbs); verb++) {
        int surplus = operand_count - verb->operand_count;

        if (strcmp(name, verb->name) == 0 && (surplus == 0 || (surplus > 0 && verb->takes_more)))
            return verb;
    }
    return NULL;
}
