#include "tests/unit/config/fixture.h"

#include "base/sparse.h"

#include <stdio.h>

struct error failure;

struct config *config_of(const char *const *words)
{
    struct config *config = sparse_alloc(sizeof(*config));
    int count = 0;

    while (words[count])
        count++;
    return config_from_arguments(config, count, (char **)words, &failure) == 0 ? config : NULL;
}

const char *json_file(const char *text)
{
    FILE *file = fopen("config.json", "w");

    ck_assert_ptr_nonnull(file);
    for (; *text; text++)
        fputc(*text == '\'' ? '"' : *text, file);
    fclose(file);
    return "config.json";
}

struct config *accepted(struct config *config)
{
    ck_assert_msg(config != NULL, "refused: %s", failure.message);
    return config;
}
