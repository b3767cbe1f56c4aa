/* For programs that stand between Thimble's code and what it calls. The monitor is not one. */
#pragma once

/* Defines what the linker's --wrap puts in place of a function, which stays as __real_NAME. */
#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)
