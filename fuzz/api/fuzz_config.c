/* An input is read as a configuration file, as a snapshot's machine, and as flags, one a line. */
#include "vmm/config/schema.h"

#include <assert.h>
#include <string.h>

#define WORDS_MAX 64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct config config, copy;
static struct error err;

static struct config *fresh(struct config *target)
{
    memset(target, 0, sizeof(*target));
    config_init(target);
    return target;
}

/* A machine that passes the checks is one that a snapshot brings back unchanged. */
static void save_and_load(void)
{
    static char first[ARENA_TEXT_BYTES_MAX], second[ARENA_TEXT_BYTES_MAX];

    if (config_finish(&config, &err) < 0 || config.restore.state_path[0])
        return;
    config.huge_pages = config.track_dirty_pages = false; /* These are the restorer's to say. */
    ssize_t length = config_save_machine(&config, first, sizeof(first), &err);
    if (length < 0)
        return;
    if (config_load_machine(fresh(&copy), first, (size_t)length, &err) < 0) {
        assert(!strstr(err.message, "damaged"));
        return;
    }
    ssize_t again = config_save_machine(&copy, second, sizeof(second), &err);
    assert(again == length && memcmp(first, second, (size_t)length) == 0);
}

static void read_as_flags(const char *data, size_t size)
{
    static char name[] = "thimble-vmm";
    char *words[WORDS_MAX + 1] = {name};
    AUTO_FREE char *text = strndup(data, size);
    char *rest = text;
    int count = 1;

    /* These would read a file, or print. */
    if (strstr(text, "config-file") || strstr(text, "-h") || strstr(text, "-version"))
        return;
    while (rest && count < WORDS_MAX)
        words[count++] = strsep(&rest, "\n");
    if (config_from_arguments(fresh(&config), count, words, &err) == 0)
        save_and_load();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA_SCOPE;
    const char *text = (const char *)data;

    log_set_level(LOG_OFF);
    if (schema_read_text(fresh(&config), text, size, &err) == 0)
        save_and_load();
    if (config_load_machine(fresh(&config), text, size, &err) == 0)
        save_and_load();
    read_as_flags(text, size);
    return 0;
}
