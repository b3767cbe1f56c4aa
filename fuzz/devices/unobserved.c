/* Where the compiler's reports of loads and stores go in a program that has no referee. */

#define IGNORE(access)                                                                             \
    void __sanitizer_cov_##access(void);                                                           \
    void __sanitizer_cov_##access(void)                                                            \
    {                                                                                              \
    }

/* clang-format off */
IGNORE(load1) IGNORE(load2) IGNORE(load4) IGNORE(load8) IGNORE(load16)
IGNORE(store1) IGNORE(store2) IGNORE(store4) IGNORE(store8) IGNORE(store16)
