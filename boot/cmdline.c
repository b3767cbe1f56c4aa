#include "boot/cmdline.h"

#include "base/log.h"

#include <ctype.h>
#include <string.h>

struct word {
    const char *text;
    size_t length;
};

struct line {
    char *text;
    size_t size;
    size_t length; /* Goes on counting past `size`. */
};

/* Arguments that assume legacy hardware. A pattern that ends in '*' is a prefix. */
static const struct legacy_argument {
    const char *pattern;
    const char *reason;
} legacy_arguments[] = {
    {"console=ttyS*", "there is no serial port; the console is hvc0"},
    {"console=ttyAMA*", "there is no serial port; the console is hvc0"},
    {"console=uart*", "there is no serial port; the console is hvc0"},
    {"reboot=*", "the machine has its own reset register"},
    {"noapic", "devices interrupt through the I/O APIC"},
    {"nolapic", "devices interrupt through the local APIC"},
    {"acpi=off", "a stock kernel finds its devices through ACPI"},
    {"acpi=noirq", "a stock kernel finds its interrupts through ACPI"},
};

/* Splits as the kernel does: at white space outside double quotes. Empty at the end. */
static struct word next_word(const char **rest)
{
    const char *start = *rest;
    bool quoted = false;

    while (isspace((unsigned char)*start))
        start++;
    const char *end = start;
    for (; *end && (quoted || !isspace((unsigned char)*end)); end++)
        quoted ^= *end == '"';
    *rest = end;
    return (struct word){start, (size_t)(end - start)};
}

static bool matches(struct word word, const char *pattern)
{
    size_t length = strlen(pattern);

    if (pattern[length - 1] == '*')
        return strncmp(word.text, pattern, length - 1) == 0;
    return word.length == length && memcmp(word.text, pattern, length) == 0;
}

/* The kernel's arguments end at "--"; what follows is init's. */
static bool is_kernel_argument(struct word word)
{
    return word.length > 0 && !matches(word, "--");
}

static bool has_argument(const char *rest, const char *pattern)
{
    for (struct word word; is_kernel_argument(word = next_word(&rest));)
        if (matches(word, pattern))
            return true;
    return false;
}

static void append(struct line *line, const char *text, size_t length)
{
    if (range_fits(line->length, length, line->size))
        memcpy(line->text + line->length, text, length);
    line->length += length;
}

static void add_word(struct line *line, struct word word)
{
    if (line->length > 0 && word.length > 0)
        append(line, " ", 1);
    append(line, word.text, word.length);
}

static void add(struct line *line, const char *text)
{
    add_word(line, (struct word){text, strlen(text)});
}

/* These come first, so that the user's arguments override them. */
static void add_machine_arguments(struct line *line, const struct cmdline_request *request,
                                  const struct cmdline_platform *platform)
{
    const char *user = request->user;
    bool sets_log_level = has_argument(user, "loglevel=*") || has_argument(user, "debug") ||
                          has_argument(user, "ignore_loglevel") || has_argument(user, "quiet");

    add(line, platform->always);
    if (request->console)
        add(line, "console=hvc0");
    if (request->early_console)
        add(line, platform->early_console);
    else if (!sets_log_level)
        add(line, "quiet");
    if (request->root && !has_argument(user, "root=*")) {
        add(line, "root=");
        append(line, request->root, strlen(request->root));
        add(line, request->root_read_only ? "ro" : "rw");
    }
}

static bool drop_if_legacy(struct word word)
{
    for (size_t i = 0; i < ARRAY_SIZE(legacy_arguments); i++) {
        if (matches(word, legacy_arguments[i].pattern)) {
            log_warning("kernel argument %.*s is left out: %s", (int)word.length, word.text,
                        legacy_arguments[i].reason);
            return true;
        }
    }
    return false;
}

int cmdline_build(const struct cmdline_request *request, const struct cmdline_platform *platform,
                  char *text, size_t size, struct error *err)
{
    struct line line = {text, size, 0};
    const char *rest = request->user;
    struct word word;

    add_machine_arguments(&line, request, platform);
    size_t own_length = line.length;
    while (is_kernel_argument(word = next_word(&rest)))
        if (!drop_if_legacy(word))
            add_word(&line, word);
    add(&line, word.text);

    if (line.length >= size)
        return error_config(err,
                            "the kernel command line has %zu bytes (%zu of them the monitor's) and "
                            "this kernel's limit is %zu; pass long data on a disk or over vsock",
                            line.length, own_length, size - 1);
    text[line.length] = '\0';
    return 0;
}
