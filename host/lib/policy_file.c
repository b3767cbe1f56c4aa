/* A policy file: a JSON object whose keys are the options of settings.h. */
#include "base/json_text.h"
#include "host/lib/guest_config.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

#define POLICY_VERSION 1

struct policy {
    struct wire_buffer *buffer;
    const char *base;
};

/* A number or a truth value as a flag would spell it; NULL for what is no single value. */
static const char *scalar_text(const json_t *value, char *number, size_t size)
{
    if (json_is_boolean(value))
        return json_is_true(value) ? "true" : "false";
    if (json_is_integer(value)) {
        snprintf(number, size, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        return number;
    }
    if (json_is_real(value)) {
        /* Jansson, unlike printf, writes a point whatever the caller's locale. */
        size_t length =
            json_dumpb(value, number, size - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));

        length = min_u64(length, size - 1);
        if (length > 2 && memcmp(number + length - 2, ".0", 2) == 0)
            length -= 2;
        number[length] = '\0';
        return number;
    }
    return json_string_value(value);
}

/* JSON keeps only the value of such a number: 3.10 would become 3.1, and 1e3 would become 1000. */
static int refuse_fraction(const char *name, struct error *err)
{
    return error_config(err,
                        "%.100s: a number with a point or an exponent loses its spelling; put it "
                        "in quotes",
                        name);
}

static int add_scalar(const struct policy *policy, const struct thimble_option *option,
                      const json_t *value, struct error *err)
{
    char number[32];
    const char *text = scalar_text(value, number, sizeof(number));

    if (!text || (json_is_boolean(value) && option->value))
        return error_config(err, "%s: give %s", option->name,
                            option->value ? option->value : "true or false");
    if (json_is_real(value) && settings_is_text(option))
        return refuse_fraction(option->name, err);
    return settings_add(policy->buffer, option, text, policy->base, err);
}

static int add_variables(const struct policy *policy, const struct thimble_option *option,
                         json_t *variables, struct error *err)
{
    const char *name;
    json_t *value;

    json_object_foreach(variables, name, value)
    {
        char number[32];
        const char *text = scalar_text(value, number, sizeof(number));
        AUTO_FREE char *entry = NULL;

        if (!text || strchr(name, '='))
            return error_config(err, "%s: \"%.100s\" must be a name with one value", option->name,
                                name);
        if (json_is_real(value)) {
            refuse_fraction(name, err);
            return error_prefix(err, "%s", option->name);
        }
        if (asprintf(&entry, "%s=%s", name, text) < 0) {
            entry = NULL;
            return error_memory(err);
        }
        if (settings_add(policy->buffer, option, entry, NULL, err) < 0)
            return -1;
    }
    return 0;
}

static int add_member(const struct policy *policy, const char *key, json_t *value,
                      struct error *err)
{
    if (strcmp(key, "version") == 0) {
        if (json_number_value(value) != POLICY_VERSION)
            return error_config(err, "version: this release reads only the number %d",
                                POLICY_VERSION);
        return 0;
    }

    const struct thimble_option *option = settings_find(key, err);
    if (!option)
        return -1;
    if (json_is_null(value))
        return 0;
    if (json_is_object(value) && (strcmp(key, "env") == 0 || strcmp(key, "label") == 0))
        return add_variables(policy, option, value, err);
    if (!json_is_array(value) || !settings_is_list(option))
        return add_scalar(policy, option, value, err);
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (add_scalar(policy, option, json_array_get(value, i), err) < 0)
            return -1;
    }
    return 0;
}

static int add_members(const struct policy *policy, json_t *root, struct error *err)
{
    const char *key;
    json_t *value;

    if (!json_is_object(root))
        return error_config(err, "it must be one object, such as {\"memory\": \"512M\"}");
    json_object_foreach(root, key, value)
    {
        if (add_member(policy, key, value, err) < 0)
            return -1;
    }
    return 0;
}

int policy_parse(const char *text, size_t length, const char *base, struct wire_buffer *buffer,
                 struct error *err)
{
    json_error_t syntax;

    if (json_text_prepare(&text, &length, err) < 0)
        return -1;

    json_t *root = json_loadb(text, length, JSON_REJECT_DUPLICATES, &syntax);
    if (!root)
        return error_config(err, "line %d, column %d: %s; " JSON_SYNTAX_CURE, syntax.line,
                            syntax.column, syntax.text);
    int result = add_members(&(struct policy){buffer, base}, root, err);
    json_decref(root);
    return result;
}
