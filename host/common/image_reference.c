#include "host/common/image_reference.h"

#include <stdio.h>
#include <string.h>

#define DIGITS        "0123456789"
#define LOWER         "abcdefghijklmnopqrstuvwxyz" DIGITS
#define UPPER         "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define TAG_MAX_BYTES 128

bool image_has_digits(const char *text)
{
    return strspn(text, DIGITS "abcdef") >= IMAGE_DIGEST_DIGITS;
}

static bool is_digest(const char *text)
{
    const char *digits = skip_prefix(text, IMAGE_DIGEST_PREFIX);

    return digits && image_has_digits(digits) && !digits[IMAGE_DIGEST_DIGITS];
}

static bool is_tag(const char *text)
{
    size_t length = strspn(text, LOWER UPPER "_.-");

    return !text[length] && length > 0 && length <= TAG_MAX_BYTES && !strchr(".-", text[0]);
}

/* Whether HOST[:PORT] is all that comes before the first slash. */
static bool starts_with_host(const char *text)
{
    const char *end = text + strspn(text, LOWER UPPER ".-");

    if (end == text || strchr(".-", text[0]) || strchr(".-", end[-1]))
        return false;
    if (*end == ':' && strspn(end + 1, DIGITS) > 0)
        end += 1 + strspn(end + 1, DIGITS);
    return *end == '/';
}

/* Words, with a slash, a dot, one or two underscores or any number of dashes between them. */
static bool is_path(const char *text)
{
    for (size_t length; (length = strspn(text, LOWER)) > 0;) {
        text += length;
        if (!*text)
            return true;
        if (*text == '-')
            text += strspn(text, "-");
        else if (skip_prefix(text, "__"))
            text += strlen("__");
        else if (strchr("/._", *text))
            text++;
    }
    return false;
}

/* Returns what is wrong with it, or NULL. */
static const char *split(struct image_reference *reference)
{
    char *repository = reference->repository;
    char *at = strchr(repository, '@');

    if (strstr(repository, "://"))
        return "leave out the part up to \"://\"";
    if (repository[0] == '/' || repository[0] == '.')
        return "give a file or a directory to --rootfs";
    if (at && !is_digest(at + 1))
        return "a digest is \"" IMAGE_DIGEST_PREFIX "\" and 64 hexadecimal digits in lower case";
    if (at) {
        memcpy(reference->version, at, strlen(at) + 1);
        *at = '\0';
    }

    char *colon = strchr(strrchr(repository, '/') ?: repository, ':');
    if (colon && !is_tag(colon + 1))
        return "a tag has up to 128 letters, digits and \"_.-\"";
    if (colon && !at)
        memcpy(reference->version, colon, strlen(colon) + 1);
    if (colon)
        *colon = '\0';

    const char *slash = strchr(repository, '/');
    reference->has_host = slash && (repository + strcspn(repository, ".:" UPPER) < slash ||
                                    skip_prefix(repository, "localhost/"));
    if (reference->has_host && !starts_with_host(repository))
        return "write a registry as HOST or HOST:PORT";
    if (!is_path(reference->has_host ? slash + 1 : repository))
        return "write it in lower case, as in python:3.12 or HOST/team/app:1";
    return NULL;
}

static int too_long(const char *text, struct error *err)
{
    return error_config(err, "the image name %.60s... is longer than the limit of %d bytes", text,
                        IMAGE_NAME_BYTES - 1);
}

int image_reference_parse(const char *text, struct image_reference *reference, struct error *err)
{
    *reference = (struct image_reference){0};
    if (strlen(text) >= IMAGE_NAME_BYTES)
        return too_long(text, err);
    memcpy(reference->repository, text, strlen(text));

    const char *fault = split(reference);
    return fault ? error_config(err, "\"%s\" is not the name of an image; %s", text, fault) : 0;
}

int image_reference_spell(const struct image_reference *reference, char name[IMAGE_NAME_BYTES],
                          struct error *err)
{
    const char *repository = reference->repository;
    const char *path = reference->has_host
                           ? skip_prefix(repository, IMAGE_DEFAULT_HOST)
                                 ?: skip_prefix(repository, "index." IMAGE_DEFAULT_HOST)
                           : repository;

    int length =
        snprintf(name, IMAGE_NAME_BYTES, "%s%s%s%s", path ? IMAGE_DEFAULT_HOST : "",
                 path && !strchr(path, '/') ? IMAGE_DEFAULT_FOLDER : "", path ?: repository,
                 reference->version[0] ? reference->version : ":latest");
    return length < IMAGE_NAME_BYTES ? 0 : too_long(name, err);
}

int value_image(struct value *value, struct error *err)
{
    struct image_reference reference;

    return image_reference_parse(value->text, &reference, err);
}

int value_pull(struct value *value, struct error *err)
{
    static const char *const choices[] = {"missing", "always", "never"};

    for (size_t i = 0; i < ARRAY_SIZE(choices); i++) {
        if (strcmp(value->text, choices[i]) == 0)
            return 0;
    }
    return error_config(err, "\"%.100s\" is not a choice; use missing, always or never",
                        value->text);
}
