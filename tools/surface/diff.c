/* Two reports are compared as sets of facts: one for each plain value, and each item of a list. */
#include "base/io.h"
#include "base/json_text.h"
#include "host/common/public_error.h"
#include "tools/surface/surface_report.h"

#include <fcntl.h>
#include <string.h>

#define REPORT_MAX_BYTES (8 * MIB)

json_t *report_load(const char *path, struct error *err)
{
    static char text[REPORT_MAX_BYTES + 1];
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read_full(fd, text, sizeof(text));
    json_error_t problem;

    if (length < 0) {
        error_config(err, "cannot read %s: %m; name a report from `thimble surface --json`", path);
        return NULL;
    }
    if ((size_t)length > REPORT_MAX_BYTES) {
        error_config(err, "%s is larger than the limit of %u MiB for a report", path,
                     (unsigned)(REPORT_MAX_BYTES / MIB));
        return NULL;
    }

    const char *start = text;
    size_t size_bytes = (size_t)length;
    if (json_text_prepare(&start, &size_bytes, err) < 0) {
        error_prefix(err, "%s", path);
        return NULL;
    }

    AUTO_JSON *report = json_loadb(start, size_bytes, JSON_REJECT_DUPLICATES, &problem);
    if (!report)
        error_config(err, "%s, line %d: %s; write reports with `thimble surface --json`", path,
                     problem.line, problem.text);
    else if (number_at(report, "format") != REPORT_FORMAT ||
             !json_is_object(json_object_get(report, "threads")))
        error_config(err, "%s is no report of format %d; write one with `thimble surface --json`",
                     path, REPORT_FORMAT);
    else
        return json_incref(report);
    return NULL;
}

/* Deeper objects than any report has are one fact each, which bounds the work on a bad file. */
#define DEPTH_MAX  4
#define PATH_BYTES 128

static void add_fact(json_t *facts, const char *path, const json_t *value)
{
    AUTO_JSON *exact = json_deep_copy(value);

    /* A reason that is reworded changes nothing for a guest. */
    json_object_del(exact, "reason");

    AUTO_FREE char *identity = json_dumps(exact, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY);
    AUTO_FREE char *text = value_text(exact);
    AUTO_JSON *key = json_sprintf("%s %s", path, identity);
    json_object_set_new(facts, json_string_value(key), json_sprintf("%s: %s", path, text));
}

static void gather(json_t *facts, const char *path, const json_t *value, unsigned depth)
{
    const char *key;
    json_t *member;

    if (json_is_array(value)) {
        for_each_item (item, value)
            add_fact(facts, path, item);
    } else if (json_is_object(value) && depth < DEPTH_MAX) {
        json_object_foreach((json_t *)value, key, member)
        {
            AUTO_JSON *joined = json_sprintf("%s%s%s", path, depth ? "." : "", key);
            char line[PATH_BYTES];

            text_sanitize(line, sizeof(line), json_string_value(joined),
                          json_string_length(joined));
            gather(facts, line, member, depth + 1);
        }
    } else {
        add_fact(facts, path, value);
    }
}

static json_t *only_in(json_t *facts, const json_t *others)
{
    json_t *list = json_array(), *text;
    const char *key;

    json_object_foreach(facts, key, text) if (!json_object_get(others, key))
        json_array_append(list, text);
    return list;
}

/* An older report does not describe the helpers or the other processes, which is no change. */
static json_t *comparable(const json_t *report, const json_t *other)
{
    json_t *copy = json_copy((json_t *)report);

    /* What `thimble surface NAME` found of one process is no part of the surface. */
    json_object_del(copy, "check");
    if (!json_object_get(other, "helpers"))
        json_object_del(copy, "helpers");
    if (!json_object_get(other, "processes"))
        json_object_del(copy, "processes");
    return copy;
}

json_t *report_diff(const json_t *old, const json_t *new)
{
    AUTO_JSON *before = json_object(), *after = json_object();
    AUTO_JSON *old_part = comparable(old, new), *new_part = comparable(new, old);

    gather(before, "", old_part, 0);
    gather(after, "", new_part, 0);
    return json_pack("{so so}", "added", only_in(after, before), "removed", only_in(before, after));
}
