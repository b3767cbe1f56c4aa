/*
 * The cache of templates: snapshots of a booted kernel and its init, which know nothing yet of any
 * root, variable or secret. Nothing rests on one, so what goes wrong here only means a cold boot.
 *
 *     lock             held by the one builder at a time
 *     thimble-draft/   where that works
 *     NAME/            state, memory, and seal: the key, and what shows that the two are unchanged
 *     NAME.failed      has the time at which that template last failed
 */
#pragma once

#include "host/keeper/guest_plan.h"

#define TEMPLATE_DIR_VARIABLE "THIMBLE_TEMPLATE_DIR"
#define TEMPLATE_DRAFT        "thimble-draft"

struct template
{
    int cache_fd;     /* -1 if this guest can have no template. */
    int directory_fd; /* -1 if there is none yet. */
    bool is_wanted;   /* One should be built. */
    char *key;        /* All that shapes it, as text. */
    char name[sizeof("template-ffffffff")];
};

void template_init(struct template *template);
/* Returns whether there is a sound one for this plan, which is then open. */
bool template_find(struct template *template, const struct guest_plan *plan, int registry_fd);
/* For one that did not work, where a boot did. */
void template_discard(struct template *template);
void template_close(struct template *template);

/* The rest is for the builder. */

/* Returns a descriptor that holds the lock, or -1 if there is nothing to do or another holds it. */
int template_lock(struct template *template);
/* About what the template of a guest with that much memory takes. */
uint64_t template_usual_bytes(uint64_t memory_bytes);
/* Removes the least used ones as far as is needed. Returns whether a new one has room. */
bool template_make_room(const struct template *template, uint64_t memory_bytes);
/* Moves the directory at `path`, which holds what the monitor saved, into its place. */
int template_publish(const struct template *template, const char *path);
/* Puts off the next attempt. */
void template_note_failure(const struct template *template);
