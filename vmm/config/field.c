#include "vmm/config/field.h"

#include "base/nearest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define CHOICES_TEXT_BYTES 160

static void store_unsigned(void *member, size_t size, uint64_t value)
{
    if (size == sizeof(uint8_t))
        *(uint8_t *)member = (uint8_t)value;
    else if (size == sizeof(uint32_t))
        *(uint32_t *)member = (uint32_t)value;
    else
        *(uint64_t *)member = value;
}

static uint64_t load_unsigned(const void *member, size_t size)
{
    if (size == sizeof(uint8_t))
        return *(const uint8_t *)member;
    return size == sizeof(uint32_t) ? *(const uint32_t *)member : *(const uint64_t *)member;
}

static bool is_blank(const json_t *value)
{
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        return json_object_size(value) == 0;
    case JSON_ARRAY:
        return json_array_size(value) == 0;
    case JSON_STRING:
        return json_string_length(value) == 0;
    case JSON_INTEGER:
        return json_integer_value(value) == 0;
    default:
        return json_is_false(value);
    }
}

static int read_bool(const struct field_input *in, struct error *err)
{
    if (!json_is_boolean(in->value))
        return error_config(err, "must be true or false, without quotes");
    *(bool *)in->member = json_is_true(in->value);
    return 0;
}

static json_t *write_bool(const struct field *field, const void *member)
{
    (void)field;
    return json_boolean(*(const bool *)member);
}

int field_input_number(const struct field_input *in, uint64_t *number, struct error *err)
{
    const struct field *field = in->field;

    /* A negative number becomes larger than any `most`. */
    *number = (uint64_t)json_integer_value(in->value);
    if (!json_is_integer(in->value) || *number < field->least || *number > field->most)
        return error_config(err, "must be a whole number from %" PRIu64 " to %" PRIu64 "%s",
                            field->least, field->most,
                            json_is_string(in->value) ? ", without quotes"
                            : json_is_real(in->value) ? ", without a point"
                                                      : "");
    return 0;
}

static int read_number(const struct field_input *in, struct error *err)
{
    uint64_t number;

    if (field_input_number(in, &number, err) < 0)
        return -1;
    store_unsigned(in->member, in->field->size, number);
    return 0;
}

static json_t *write_number(const struct field *field, const void *member)
{
    return json_integer((json_int_t)load_unsigned(member, field->size));
}

const char *field_input_text(const struct field_input *in, size_t size, struct error *err)
{
    size_t length = json_string_length(in->value);

    if (!json_is_string(in->value))
        error_config(err, "must be a string, in quotes");
    else if (length >= size)
        error_config(err, "has %zu bytes and the limit is %zu; shorten it", length, size - 1);
    else if (length == 0 && (in->field->flags & (FIELD_REQUIRED | FIELD_FILLED)))
        error_config(err, "must not be empty");
    else
        return json_string_value(in->value);
    return NULL;
}

static int read_text(const struct field_input *in, struct error *err)
{
    const char *text = field_input_text(in, in->field->size, err);

    if (!text)
        return -1;
    memcpy(in->member, text, strlen(text) + 1);
    return 0;
}

static json_t *write_text(const struct field *field, const void *member)
{
    (void)field;
    return arena_text(member);
}

static int read_id(const struct field_input *in, struct error *err)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    const char *id = in->member;

    if (read_text(in, err) < 0)
        return -1;
    if (id[strspn(id, allowed)])
        return error_config(err, "may hold only ASCII letters, digits, \"_\", \"-\" and \".\"");
    return 0;
}

static int read_choice(const struct field_input *in, struct error *err)
{
    const char *text = json_string_value(in->value);
    char offered[CHOICES_TEXT_BYTES] = "";

    for (const struct choice *choice = in->field->choices; choice->name; choice++) {
        size_t used = strlen(offered);

        if (text && strcasecmp(text, choice->name) == 0) {
            if (choice->refusal)
                return error_config(err, "%s", choice->refusal);
            if (in->field->size > 0)
                store_unsigned(in->member, in->field->size, choice->value);
            return 0;
        }
        if (!choice->refusal)
            snprintf(offered + used, sizeof(offered) - used, "%s\"%s\"", used ? ", " : "",
                     choice->name);
    }
    if (!text)
        return error_config(err, "must be one of %s", offered);
    return error_config(err, "must be one of %s, not \"%.80s\"", offered, text);
}

static json_t *write_choice(const struct field *field, const void *member)
{
    const struct choice *choice = field->choices;

    while (choice->name && choice->value != load_unsigned(member, field->size))
        choice++;
    return json_string(choice->name);
}

static int read_object(const struct field_input *in, struct error *err)
{
    return fields_read(in->field->fields, in->value, in->member, in->mode, err);
}

static json_t *write_object(const struct field *field, const void *member)
{
    const char *bytes = member;
    size_t zeros = 0;

    while (zeros < field->size && bytes[zeros] == 0)
        zeros++;
    if (field->size > 0 && zeros == field->size)
        return NULL;
    return fields_write(field->fields, member);
}

static unsigned *list_count(const struct field *field, const void *member)
{
    return (unsigned *)((char *)member - field->offset + field->count_offset);
}

static int read_list(const struct field_input *in, struct error *err)
{
    const struct field *field = in->field;
    unsigned *count = list_count(field, in->member);
    struct field element = *field->element;

    if (!json_is_array(in->value))
        return error_config(err, "must be a list, in square brackets");
    if (*count + json_array_size(in->value) > field->most)
        return error_config(err, "the limit is %" PRIu64 "; give fewer", field->most);

    element.size = field->size / field->most;
    for (size_t i = 0; i < json_array_size(in->value); i++, ++*count) {
        element.offset = field->offset + *count * element.size;
        if (field_read(&element, json_array_get(in->value, i), in->base, FIELDS_PUT, err) < 0)
            return json_array_size(in->value) > 1 ? error_prefix(err, "item %zu", i + 1) : -1;
    }
    return 0;
}

static json_t *write_list(const struct field *field, const void *member)
{
    json_t *list = json_array();

    for (unsigned i = 0; i < *list_count(field, member); i++) {
        const char *item = (const char *)member + i * (field->size / field->most);

        json_array_append_new(list, field_write(field->element, item));
    }
    return list;
}

static int read_json(const struct field_input *in, struct error *err)
{
    char *text = in->member;

    if (!json_is_object(in->value))
        return error_config(err, "must be an object, in braces");
    ssize_t length = arena_format(in->value, text, in->field->size - 1);
    text[length < 0 ? 0 : length] = '\0';
    if (length < 0)
        return error_config(err, "is over the limit of %zu bytes; shorten it", in->field->size - 1);
    return 0;
}

static json_t *write_json(const struct field *field, const void *member)
{
    struct error err;

    (void)field;
    return *(const char *)member ? arena_parse(member, strlen(member), &err) : NULL;
}

static int read_missing(const struct field_input *in, struct error *err)
{
    const char *text = json_string_value(in->value);

    /* An empty object turns a device on, with its defaults. */
    if ((is_blank(in->value) && !json_is_object(in->value)) || (text && strcmp(text, "None") == 0))
        return 0;
    return error_config(err, "%s", in->field->refusal);
}

const struct field_type field_bool = {read_bool, write_bool};
const struct field_type field_number = {read_number, write_number};
const struct field_type field_text = {read_text, write_text};
const struct field_type field_id = {read_id, write_text};
const struct field_type field_choice = {read_choice, write_choice};
const struct field_type field_object = {read_object, write_object};
const struct field_type field_list = {read_list, write_list};
const struct field_type field_json = {read_json, write_json};
const struct field_type field_missing = {read_missing, NULL};

json_t *object_member(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);

    return json_is_null(value) ? NULL : value;
}

const struct field *fields_find(const struct field *fields, const char *name)
{
    for (const struct field *field = fields; field->name; field++) {
        if (strcmp(field->name, name) == 0)
            return field;
    }
    return NULL;
}

static int check_keys(const struct field *fields, json_t *object, struct error *err)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        struct nearest nearest = {.typed = json_object_iter_key(at)};

        if (fields_find(fields, nearest.typed))
            continue;
        for (const struct field *field = fields; field->name; field++) {
            if (field->type != &field_missing)
                nearest_offer(&nearest, field->name);
        }
        if (!nearest_is_near(&nearest))
            return error_config(err, "unknown key \"%.80s\"; leave it out", nearest.typed);
        return error_config(err, "unknown key \"%.80s\"; the nearest valid one is \"%s\"",
                            nearest.typed, nearest.name);
    }
    return 0;
}

int field_read(const struct field *field, json_t *value, void *base, enum fields_mode mode,
               struct error *err)
{
    const struct field_input in = {field, value, base, (char *)base + field->offset, mode};

    if (field->given)
        *(bool *)((char *)base + field->given - 1) = true;
    return field->type->read(&in, err);
}

int fields_read(const struct field *fields, json_t *object, void *base, enum fields_mode mode,
                struct error *err)
{
    if (!json_is_object(object))
        return error_config(err, "must be an object, in braces");
    if (check_keys(fields, object, err) < 0)
        return -1;

    for (const struct field *field = fields; field->name; field++) {
        json_t *value = object_member(object, field->name);

        if (!value && mode == FIELDS_PUT && (field->flags & FIELD_REQUIRED))
            return error_config(err, "\"%s\" is missing; add it", field->name);
        if (!value && mode == FIELDS_PUT && (field->flags & FIELD_RESET))
            memset((char *)base + field->offset, 0, field->type == &field_text ? 1 : field->size);
        if (!value)
            continue;
        if (mode == FIELDS_LIVE && !(field->flags & FIELD_LIVE))
            return error_config(err, "\"%s\" cannot be patched; set it with PUT before the start",
                                field->name);
        if (field_read(field, value, base, mode == FIELDS_LIVE ? FIELDS_PUT : mode, err) < 0)
            return error_prefix(err, "%s", field->name);
    }
    return 0;
}

json_t *field_write(const struct field *field, const void *base)
{
    bool sparse = field->flags & FIELD_SPARSE;

    if (!field->type->write || (field->flags & FIELD_INPUT))
        return NULL;
    if (sparse && field->given && !*(const bool *)((const char *)base + field->given - 1))
        return NULL;

    json_t *value = field->type->write(field, (const char *)base + field->offset);
    return value && sparse && !field->given && is_blank(value) ? NULL : value;
}

json_t *fields_write(const struct field *fields, const void *base)
{
    json_t *object = json_object();

    for (const struct field *field = fields; field->name; field++)
        json_object_set_new_nocheck(object, field->name, field_write(field, base));
    return object;
}
