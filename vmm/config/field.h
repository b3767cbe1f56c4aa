/*
 * Tables that say how a struct is spelled in JSON. One table serves to check, read and write it.
 * Control thread only, inside an ARENA_SCOPE.
 */
#pragma once

#include "vmm/config/arena_json.h"

enum field_flag {
    FIELD_REQUIRED = 1 << 0,
    FIELD_RESET = 1 << 1, /* Becomes zero when FIELDS_PUT leaves it out. Others stay as they are. */
    FIELD_LIVE = 1 << 2,  /* May change under a running guest. */
    FIELD_SPARSE = 1 << 3, /* Written only if it was given, or else if it is not blank. */
    FIELD_INPUT = 1 << 4,  /* Never written. */
    FIELD_FILLED = 1 << 5, /* A text that may be left out, but not be empty. */
};

enum fields_mode {
    FIELDS_PUT,
    FIELDS_PATCH, /* Nothing is required. */
    FIELDS_LIVE,  /* Nothing is required, and only FIELD_LIVE is allowed. */
};

struct field;

/* One value on its way into the struct at `base`. */
struct field_input {
    const struct field *field;
    json_t *value;
    void *base, *member;
    enum fields_mode mode;
};

struct field_type {
    int (*read)(const struct field_input *in, struct error *err);
    /* Returns NULL to leave the field out. */
    json_t *(*write)(const struct field *field, const void *member);
};

/* Letter case does not matter. The first name of a value is the one written. */
struct choice {
    const char *name;
    unsigned value;
    const char *refusal; /* If set, the name is known but not offered, and this says why. */
};

/* A table of these, or of choices, ends with a NULL name. */
struct field {
    const char *name;
    const struct field_type *type;
    size_t offset, size;
    unsigned flags;
    uint64_t least, most; /* A number's range; the most elements of a list. */
    size_t given;         /* One more than the offset of a bool to set, or 0. */
    size_t count_offset;  /* Of a list's unsigned count. */
    union {
        const struct choice *choices;
        const struct field *fields;  /* An object's. */
        const struct field *element; /* A list's. */
        const char *refusal;         /* A missing feature's. */
    };
};

#define MEMBER(type, member) .offset = offsetof(type, member), .size = sizeof(((type *)0)->member)
#define GIVEN(type, member)  .given = (offsetof(type, member) + 1)
#define LIST_OF(type, array, count)                                                                \
    MEMBER(type, array), .count_offset = offsetof(type, count),                                    \
        .most = ARRAY_SIZE(((type *)0)->array)

extern const struct field_type field_bool;
extern const struct field_type field_number; /* Unsigned, of any width. */
extern const struct field_type field_text;   /* In an array. If required, it is not empty. */
extern const struct field_type field_id;     /* A text that is safe in a URL and a file name. */
extern const struct field_type field_choice; /* In a bool or an enum. */
extern const struct field_type
    field_object;                          /* With no MEMBER, its fields lie in the same struct. */
extern const struct field_type field_list; /* Reading appends. */
extern const struct field_type field_json; /* Any object, kept as text in an array. */
extern const struct field_type field_missing; /* A feature that can only be left off. */

/* A null counts as left out. On failure the struct may be partly changed. */
int fields_read(const struct field *fields, json_t *object, void *base, enum fields_mode mode,
                struct error *err);
json_t *fields_write(const struct field *fields, const void *base);

/* The same for one field. Errors do not carry its name. */
int field_read(const struct field *field, json_t *value, void *base, enum fields_mode mode,
               struct error *err);
json_t *field_write(const struct field *field, const void *base);

const struct field *fields_find(const struct field *fields, const char *name);

/* For other types to build on: the value as a string of fewer than `size` bytes, or NULL. */
const char *field_input_text(const struct field_input *in, size_t size, struct error *err);
int field_input_number(const struct field_input *in, uint64_t *number, struct error *err);

/* The member of this name, or NULL if it is left out or null. */
json_t *object_member(const json_t *object, const char *name);
