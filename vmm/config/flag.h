/*
 * A flag, or an option after a comma in one, as a spelling of a place in the JSON configuration.
 * Control thread only, inside an ARENA_SCOPE.
 */
#pragma once

#include "vmm/config/arena_json.h"

enum flag_value {
    FLAG_TRUE,  /* Takes no argument. */
    FLAG_EMPTY, /* Takes none either, and makes sure that an object is there. */
    FLAG_TEXT,
    FLAG_ITEM, /* A text for a list. */
    FLAG_NUMBER,
    FLAG_SIZE,
    FLAG_TIME,
    FLAG_JSON,
    FLAG_BYTE_RATE, /* A size or a number for each second, which becomes a token bucket. */
    FLAG_RATE,
};

/* Flags that bear on the program as a whole. */
enum flag_effect {
    FLAG_NO_EFFECT,
    FLAG_CONFIG_FILE,
    FLAG_HUGE_PAGES,
    FLAG_NO_API,
    FLAG_NO_SECCOMP,
    FLAG_VERSION,
    FLAG_HELP,
    FLAG_EFFECTS
};

struct config;

/* A table of these ends with a NULL name. */
struct flag {
    const char *name;
    const char *argument; /* Its name in the help, or NULL if there is none. */
    const char *help;
    const char *key; /* Keys of nested objects, joined by dots. */
    enum flag_value value;
    const struct flag *options;
    /* One of these stands in for `key`. */
    int (*handle)(struct config *config, const char *text, struct error *err);
    enum flag_effect effect;
    const char *refusal;
};

/* The flag that "NAME" or "NAME=…" names, or NULL. */
const struct flag *flag_find(const struct flag *flags, const char *text);
/* The name that "NAME" or "NAME=…" was likely meant to be, or NULL. */
const char *flag_nearest(const struct flag *flags, const char *text);

/* Puts the value of `text` at the flag's key. An earlier value stays; in a list it comes later. */
int flag_store(const struct flag *flag, const char *text, json_t *object, struct error *err);

/*
 * Stores the options at the right end of "HEAD[,OPTION]…" and returns the head. An empty option
 * ends the search, so that a head may itself end in what looks like one. Another comma in the head
 * is taken for a mistyped option, unless the head is a file that `exists`, or else unless no "="
 * follows it.
 */
const char *flag_peel(const struct flag *options, const char *text, bool exists, json_t *object,
                      struct error *err);

void flags_print(const struct flag *flags);
