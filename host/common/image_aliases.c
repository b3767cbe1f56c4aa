#include "host/common/image_aliases.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>

#define SYSTEM_FILE "/etc/containers/registries.conf"
#define USER_FILE   ".config/containers/registries.conf"
#define BLANKS      " \t\r\n"

struct alias_search {
    const char *wanted;
    bool is_in_a_table, is_in_aliases;
    struct image_reference found; /* It has a host only if there is an alias. */
};

struct toml_word {
    const char *text;
    int length;
};

static bool take_mark(const char **line, char mark)
{
    *line += strspn(*line, BLANKS);
    if (**line != mark)
        return false;
    ++*line;
    return true;
}

/* A bare key, or a text in either kind of quotes. No name of an image needs an escape. */
static struct toml_word take_word(const char **line)
{
    const char *end = take_mark(line, '"') ? "\"" : NULL;

    end = end ?: (take_mark(line, '\'') ? "'" : NULL);
    struct toml_word word = {*line, (int)strcspn(*line, end ?: BLANKS "=.]#")};
    *line += word.length;
    *line += end && **line;
    return word;
}

static bool word_is(struct toml_word word, const char *text)
{
    return strlen(text) == (size_t)word.length && memcmp(word.text, text, strlen(text)) == 0;
}

/* An empty one takes back the alias of an earlier file. */
static int take_alias(struct alias_search *search, struct toml_word value, struct error *err)
{
    char text[IMAGE_NAME_BYTES + 1];

    search->found.has_host = false;
    if (value.length == 0)
        return 0;
    snprintf(text, sizeof(text), "%.*s", value.length, value.text);
    if (image_reference_parse(text, &search->found, err) < 0)
        return -1;
    if (!search->found.has_host || search->found.version[0])
        return error_config(err, "write the alias \"%s\" as HOST/PATH, with no tag", text);
    return 0;
}

static int read_line(struct alias_search *search, const char *line, struct error *err)
{
    line += byte_order_mark_bytes(line);
    if (take_mark(&line, '[')) {
        search->is_in_a_table = true;
        search->is_in_aliases = word_is(take_word(&line), "aliases");
        return 0;
    }

    struct toml_word key = take_word(&line);
    if (!search->is_in_a_table && word_is(key, "aliases"))
        return error_config(err, "write the aliases one to a line, below a line \"[aliases]\"");
    if (!search->is_in_aliases || !word_is(key, search->wanted))
        return 0;
    if (!take_mark(&line, '=') || strstr(line, "\"\"\"") || strstr(line, "'''"))
        return error_config(err, "write an alias as \"NAME\" = \"HOST/PATH\"");
    return take_alias(search, take_word(&line), err);
}

static int read_file(struct alias_search *search, const char *path, struct error *err)
{
    FILE *file = fopen(path, "re");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    int result = 0;

    if (!file)
        return errno == ENOENT ? 0 : error_config(err, "cannot read %s: %m", path);
    search->is_in_a_table = search->is_in_aliases = false;
    for (unsigned number = 1; result == 0 && getline(&line, &capacity, file) > 0; number++) {
        if (read_line(search, line, err) < 0)
            result = error_prefix(err, "%s, line %u", path, number);
    }
    fclose(file);
    return result;
}

static int is_drop_in(const struct dirent *entry)
{
    return strcmp(strrchr(entry->d_name, '.') ?: "", ".conf") == 0;
}

static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int read_drop_ins(struct alias_search *search, const char *main_file, struct error *err)
{
    AUTO_FREE struct dirent **entries = NULL;
    char path[PATH_MAX];
    int result = path_format(path, err, "%s.d", main_file);
    int count = result < 0 ? 0 : scandir(path, &entries, is_drop_in, compare_names);

    for (int i = 0; i < count; i++) {
        result = result ?: path_format(path, err, "%s.d/%s", main_file, entries[i]->d_name);
        result = result ?: read_file(search, path, err);
        free(entries[i]);
    }
    return result;
}

/* A user's own file replaces the system's and its drop-ins. The last alias that is read wins. */
int image_aliases_apply(struct image_reference *reference, struct error *err)
{
    struct alias_search search = {reference->repository};
    char own[PATH_MAX];

    if (reference->has_host)
        return 0;
    if (path_format(own, err, "%s/" USER_FILE, secure_getenv("HOME") ?: "") < 0)
        return -1;

    bool has_own = access(own, F_OK) == 0;
    if (read_file(&search, has_own ? own : SYSTEM_FILE, err) < 0 ||
        (!has_own && read_drop_ins(&search, SYSTEM_FILE, err) < 0) ||
        read_drop_ins(&search, own, err) < 0)
        return -1;
    if (search.found.has_host) {
        memcpy(reference->repository, search.found.repository, sizeof(reference->repository));
        reference->has_host = true;
    }
    return 0;
}
