#include "host/common/signal_names.h"

#include "base/util.h"

#include <signal.h>
#include <string.h>
#include <strings.h>

/* As Docker numbers them, whatever the C library. */
#define REAL_TIME_FIRST 34
#define REAL_TIME_LAST  64

static const char *skip_word(const char *text, const char *word)
{
    return strncasecmp(text, word, strlen(word)) == 0 ? text + strlen(word) : NULL;
}

/* `base` plus the number in `text`, which may be empty. Returns 0 if that is no signal. */
static int signal_near(int base, const char *text)
{
    char *end;
    long offset = strtol(text, &end, 10);

    return *end || offset <= -base || offset > REAL_TIME_LAST - base ? 0 : base + (int)offset;
}

int parse_signal(const char *text)
{
    static const struct {
        const char *name;
        int number;
    } aliases[] = {{"CLD", SIGCHLD}, {"IO", SIGIO}, {"IOT", SIGABRT}};
    const char *name = skip_word(text, "SIG") ?: text;
    const char *offset;

    for (int number = 1; number < REAL_TIME_FIRST; number++) {
        if (sigabbrev_np(number) && strcasecmp(name, sigabbrev_np(number)) == 0)
            return number;
    }
    for (size_t i = 0; i < ARRAY_SIZE(aliases); i++) {
        if (strcasecmp(name, aliases[i].name) == 0)
            return aliases[i].number;
    }
    if ((offset = skip_word(name, "RTMIN")))
        return signal_near(REAL_TIME_FIRST, offset);
    if ((offset = skip_word(name, "RTMAX")))
        return signal_near(REAL_TIME_LAST, offset);
    return signal_near(0, text);
}
