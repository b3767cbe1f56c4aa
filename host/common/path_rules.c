#include "host/common/path_rules.h"

#include "host/common/file_helpers.h"
#include "host/common/values.h"

#include <fnmatch.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>

#define PATTERN_MAX_BYTES 1024
#define WORD_BITS         64

static bool awaits(const struct path_state *state, size_t index)
{
    return state->awaited[index / WORD_BITS] & BIT(index % WORD_BITS);
}

/* Any number of names may be none. */
static void await(const struct path_rules *rules, struct path_state *state, size_t index)
{
    do
        state->awaited[index / WORD_BITS] |= BIT(index % WORD_BITS);
    while (!rules->parts[index++].glob);
}

/*
 * Spells a name as the file systems that ignore letter case do: these are the characters that
 * Unicode folds to ASCII, and FAT drops the dots and spaces at the end. The result is no longer.
 */
static void fold(char *folded, const char *name, size_t length)
{
    static const char *const letters[][2] = {
        {"\u017f", "s"},   {"\u212a", "k"},  {"\u00df", "ss"}, {"\u1e9e", "ss"},
        {"\ufb00", "ff"},  {"\ufb01", "fi"}, {"\ufb02", "fl"}, {"\ufb03", "ffi"},
        {"\ufb04", "ffl"}, {"\ufb05", "st"}, {"\ufb06", "st"},
    };
    const char *end = name + length;

    while (end > name + 1 && (end[-1] == '.' || end[-1] == ' '))
        end--;
    while (name < end) {
        size_t i = *name & 0x80 ? 0 : ARRAY_SIZE(letters);

        while (i < ARRAY_SIZE(letters) && !skip_prefix(name, letters[i][0]))
            i++;
        if (i == ARRAY_SIZE(letters)) {
            *folded++ = *name++;
            continue;
        }
        folded = stpcpy(folded, letters[i][1]);
        name += strlen(letters[i][0]);
    }
    *folded = '\0';
}

static int add_part(struct path_rules *rules, const char *glob, enum path_guard guard,
                    struct error *err)
{
    if (rules->count == PATH_RULE_PARTS_MAX)
        return error_config(err,
                            "the patterns of --hide and --protect have more than %d names in all; "
                            "give fewer",
                            PATH_RULE_PARTS_MAX);

    struct path_rule_part *part = &rules->parts[rules->count++];
    *part = (struct path_rule_part){.guard = guard};
    if (strcmp(glob, "**") == 0)
        return 0;
    if (!(part->glob = malloc(strlen(glob) + 1)))
        return error_memory(err);
    fold(part->glob, glob, strlen(glob));
    return 0;
}

int path_rules_add(struct path_rules *rules, const char *pattern, enum path_guard guard,
                   struct error *err)
{
    bool starts_at_top = skip_prefix(pattern, "./") != NULL;
    char copy[PATTERN_MAX_BYTES + 1], *rest = copy;
    size_t first = rules->count;

    if (!memccpy(copy, pattern, '\0', sizeof(copy)))
        return error_config(err, "\"%.30s...\" is longer than the limit of %d bytes; shorten it",
                            pattern, PATTERN_MAX_BYTES);
    if (pattern[0] == '!')
        return error_config(err,
                            "\"%s\" cannot take back another pattern; name only what is to be "
                            "guarded, or write \\! for that character",
                            pattern);
    if (pattern[0] != '/' && !starts_at_top && add_part(rules, "**", guard, err) < 0)
        return -1;
    for (const char *name; (name = strsep(&rest, "/"));) {
        if (strcmp(name, "..") == 0)
            return error_config(err, "\"%s\" has \"..\"; write it without", pattern);
        if (name[0] && strcmp(name, ".") != 0 && add_part(rules, name, guard, err) < 0)
            return -1;
    }
    /* A guard holds for all that is below in any case. */
    while (rules->count > first && !rules->parts[rules->count - 1].glob)
        rules->count--;
    if (rules->count == first)
        return error_config(err, "\"%s\" names no path; write one such as .env or .git/hooks",
                            pattern);
    rules->parts[rules->count - 1].is_last = true;
    await(rules, starts_at_top ? &rules->at_top : &rules->at_root, first);
    return 0;
}

int path_rules_read(struct path_rules *rules, const struct frame *frame, struct error *err)
{
    for (enum path_guard guard = PATH_PROTECTED; guard <= PATH_HIDDEN; guard++) {
        const char *key = guard == PATH_HIDDEN ? "hide" : "protect";

        for (const char *text = NULL; (text = frame_next(frame, key, text));) {
            if (path_rules_add(rules, text, guard, err) < 0)
                return -1;
        }
    }
    return 0;
}

void path_rules_free(struct path_rules *rules)
{
    while (rules->count > 0)
        free(rules->parts[--rules->count].glob);
}

static void step(const struct path_rules *rules, struct path_state *state, const char *name)
{
    struct path_state next = {.guard = state->guard};

    for (size_t i = 0; i < rules->count; i++) {
        const struct path_rule_part *part = &rules->parts[i];

        if (!awaits(state, i) || (part->glob && fnmatch(part->glob, name, FNM_CASEFOLD) != 0))
            continue;
        if (part->is_last)
            next.guard = part->guard > next.guard ? part->guard : next.guard;
        else
            await(rules, &next, part->glob ? i + 1 : i);
        next.leads_to_protected |= part->glob && part->guard == PATH_PROTECTED;
    }
    *state = next;
}

void path_rules_walk(const struct path_rules *rules, struct path_state *state, const char *path)
{
    char name[PATH_MAX];

    for (size_t length; rules->count > 0 && *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        fold(name, path, min_u64(length, sizeof(name) - 1));
        step(rules, state, name);
    }
}

struct path_state path_rules_enter(const struct path_rules *rules, const char *guest_path)
{
    struct path_state state = rules->at_root;

    path_rules_walk(rules, &state, guest_path + 1);
    for (size_t i = 0; i < ARRAY_SIZE(state.awaited); i++)
        state.awaited[i] |= rules->at_top.awaited[i];
    state.guard = PATH_OPEN;
    return state;
}

bool path_states_agree(const struct path_state *a, const struct path_state *b)
{
    return memcmp(a->awaited, b->awaited, sizeof(a->awaited)) == 0;
}

static bool spells_exactly(int directory_fd)
{
    static const long types[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC,
                                 OVERLAYFS_SUPER_MAGIC};
    struct statfs system = {0};
    int flags = 0;

    fstatfs(directory_fd, &system);
    for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
        if (system.f_type == types[i])
            return ioctl(directory_fd, FS_IOC_GETFLAGS, &flags) < 0 || !(flags & FS_CASEFOLD_FL);
    }
    return false;
}

/* Such spellings are another case or form of a character beyond ASCII, and FAT's NAME~1. */
bool path_is_alias(int directory_fd, const char *name)
{
    const char *character = name, *entry = NULL;

    while (*character && *character != '~' && !(*character & 0x80))
        character++;
    if (!*character)
        return false;

    DIR *listing = list_directory(directory_fd);
    if (!listing)
        return true;

    bool is_exact = spells_exactly(dirfd(listing));
    while (!is_exact && (entry = next_entry(listing)))
        is_exact = strcmp(entry, name) == 0;
    closedir(listing);
    return !is_exact;
}
