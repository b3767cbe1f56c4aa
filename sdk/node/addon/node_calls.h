/*
 * libthimble's functions in one shape, so that the add-on can call any of them by name. Nothing
 * here knows Node, and any thread may run a call.
 */
#pragma once

#include <thimble.h>

#include <stdbool.h>
#include <sys/queue.h>

#define NODE_ARGUMENTS_MAX 5
#define NODE_NUMBERS_MAX   5

/* A function's parameters are a string of these. */
enum node_kind {
    NODE_GUEST = 'g',
    NODE_PROCESS = 'p',
    NODE_RECORD = 'r',
    NODE_ANY_HANDLE = 'h',
    NODE_NUMBER = 'n',
    NODE_TEXT = 't',
    NODE_TEXTS = 'l',  /* Options are such a list, of names and values by turns. */
    NODE_BUFFER = 'b', /* JavaScript's own memory, so only for a call on its thread. */
};

struct node_handle {
    LIST_ENTRY(node_handle) link;
    long long id;
    enum node_kind kind;
    void *pointer; /* NULL once it is closed. */
};
LIST_HEAD(node_handles, node_handle);

struct node_argument {
    struct node_handle *handle;
    int number;
    char *text;
    const char **texts; /* They lie in `text`, and end with NULL. */
    void *buffer;
    size_t size; /* The bytes of `buffer`, or how many `texts` there are. */
};

struct node_call {
    struct node_argument arguments[NODE_ARGUMENTS_MAX];
    int cancel_fd;

    struct thimble_error error;
    char *text;
    double numbers[NODE_NUMBERS_MAX];
    size_t number_count;
    struct node_handles opened;
};

struct node_function {
    const char *name;
    const char *parameters;
    int (*run)(struct node_call *call); /* Returns -1 and fills the call's error, or 0. */
};

/* NULL if there is none. */
const struct node_function *node_function_find(const char *name);

/* Returns -1. */
__attribute__((format(printf, 3, 4))) int node_call_fail(struct node_call *call, int code,
                                                         const char *format, ...);

/* Blocks if that ends a guest. */
void node_handle_close(struct node_handle *handle);
