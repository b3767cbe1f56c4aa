#include "vmm/config/arena_json.h"

#include "base/json_text.h"

#include <stdalign.h>
#include <string.h>

/*
 * Jansson's parser does not survive a failed allocation, so this holds the worst that the limits
 * allow: 400 bytes for each value, and six times the text. It is below the size of a huge page.
 */
#define ARENA_BYTES (1792 * KIB)

#define UTF8_BYTES_MAX 4

/* Jansson's allocator takes no context. */
static struct {
    size_t used_bytes;
    bool exhausted;
    alignas(max_align_t) char bytes[ARENA_BYTES];
} arena;

static void *allocate(size_t size_bytes)
{
    if (!range_fits(arena.used_bytes, size_bytes, ARENA_BYTES)) {
        arena.exhausted = true;
        return NULL;
    }
    void *memory = arena.bytes + arena.used_bytes;
    arena.used_bytes += align_up(size_bytes, alignof(max_align_t));
    return memory;
}

static void keep_until_scope_ends(void *memory)
{
    (void)memory;
}

size_t arena_enter(void)
{
    if (arena.used_bytes == 0) {
        json_set_alloc_funcs(allocate, keep_until_scope_ends);
        /* Or Jansson would open /dev/urandom. Objects are too small to need a secret seed. */
        json_object_seed((size_t)monotonic_ns() | 1);
        arena.exhausted = false;
    }
    return arena.used_bytes;
}

void arena_leave(const size_t *mark)
{
    arena.used_bytes = *mark;
}

/* Jansson recurses and allocates as it reads, so this comes first. */
static int check_limits(const char *text, size_t length, struct error *err)
{
    unsigned depth = 0, values = 0;
    bool in_string = false;

    if (length > ARENA_TEXT_BYTES_MAX)
        return error_config(err, "the JSON is larger than the limit of %u bytes",
                            (unsigned)ARENA_TEXT_BYTES_MAX);
    for (size_t i = 0; i < length; i++) {
        char c = text[i];

        if (c == '"')
            in_string = !in_string;
        if (in_string) {
            i += c == '\\';
            continue;
        }
        bool opens = c == '{' || c == '[';
        if (opens && ++depth > ARENA_DEPTH_MAX)
            return error_config(err, "the JSON is nested deeper than the limit of %d levels",
                                ARENA_DEPTH_MAX);
        if ((c == '}' || c == ']') && depth > 0)
            depth--;
        if ((opens || c == ',') && ++values > ARENA_VALUES_MAX)
            return error_config(err, "the JSON has more than the limit of %d values",
                                ARENA_VALUES_MAX);
    }
    return 0;
}

json_t *arena_parse(const char *text, size_t length, struct error *err)
{
    json_error_t problem;

    if (json_text_prepare(&text, &length, err) < 0 || check_limits(text, length, err) < 0)
        return NULL;

    json_t *value = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &problem);
    if (!value)
        error_config(err, "bad JSON at line %d, column %d: %s; " JSON_SYNTAX_CURE, problem.line,
                     problem.column, problem.text);
    else if (!json_is_object(value))
        error_config(err, "the JSON must be an object, in braces");
    return json_is_object(value) ? value : NULL;
}

ssize_t arena_format(const json_t *value, char *buffer, size_t size)
{
    ARENA_SCOPE;
    size_t length = json_dumpb(value, buffer, size, JSON_COMPACT | JSON_ENSURE_ASCII);

    return arena.exhausted || length == 0 || length > size ? -1 : (ssize_t)length;
}

/* The length of the character at `text`, or 0 if Jansson would refuse it. */
static size_t character_length(const char *text)
{
    ARENA_SCOPE;

    for (size_t length = 1; length <= UTF8_BYTES_MAX && text[length - 1]; length++) {
        if (json_stringn(text, length))
            return length;
    }
    return 0;
}

json_t *arena_text(const char *text)
{
    json_t *string = json_string(text);
    size_t size = strlen(text) + 1;
    char *mended = string ? NULL : allocate(size);

    if (!mended)
        return string;
    memcpy(mended, text, size);
    for (char *next = mended; *next;) {
        size_t length = character_length(next);

        if (length == 0)
            *next++ = '?';
        next += length;
    }
    return json_string(mended);
}
