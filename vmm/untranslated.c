/*
 * strerror() and %m look for a translation of their text. Debian 13's C library allocates memory
 * to do so, which the filters forbid. The linker sends that search here.
 */

char *__wrap___dcgettext(const char *domain, const char *text, int category);

char *__wrap___dcgettext(const char *domain, const char *text, int category)
{
    (void)domain;
    (void)category;
    return (char *)text;
}
