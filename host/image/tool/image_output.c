#include "host/image/tool/image_output.h"

#include "host/common/keeper_protocol.h"
#include "host/image/image.h"

#include <stdio.h>

/* A path need not be UTF-8, and JSON must be. */
static json_t *text_or_null(const char *text)
{
    json_t *value = json_string(text ? text : "");

    return value ? value : json_null();
}

static json_t *json_list(const char **texts)
{
    json_t *list = json_array();

    for (; *texts; texts++)
        json_array_append_new(list, text_or_null(*texts));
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

int image_output_fields(const struct image_request *request, json_t *fields, struct error *err)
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

int image_output_descriptor(int fd, const char *path, struct error *err)
{
    struct wire_buffer answer = {0};

    wire_begin(&answer, FRAME_OK);
    wire_add_text(&answer, "path", path);
    if (control_send(STDOUT_FILENO, &answer, &fd, 1, 0) < 0)
        return error_host(err, "cannot send the image: %m");
    return 0;
}

int image_output_description(const struct image_request *request, int fd, const char *path,
                             struct error *err)
{
    struct image image;

    if (request->wants_descriptor)
        return image_output_descriptor(fd, path, err);
    if (request->wants_path) {
        puts(path);
        return 0;
    }
    int is_ready = image_read_open(fd, path, &image, err);
    if (is_ready <= 0)
        return is_ready < 0 ? -1 : error_host(err, "%s is damaged: remove it", path);
    json_t *description = json_pack(
        "{s:o, s:s, s:I, s:o, s:o, s:o, s:o, s:o, s:o*}", "path", text_or_null(path), "type",
        image.type, "size_bytes", (json_int_t)image.size_bytes, "env", json_list(image.env), "user",
        text_or_null(image.user), "workdir", text_or_null(image.workdir), "entrypoint",
        json_list(image.entrypoint), "cmd", json_list(image.cmd), "stop_signal",
        image.stop_signal ? json_integer(image.stop_signal) : NULL);
    image_free(&image);
    return image_output_fields(request, description, err);
}
