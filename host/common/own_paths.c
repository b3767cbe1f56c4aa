#include "host/common/own_paths.h"

#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* bin/, libexec/thimble/ and lib/TRIPLET/ lie at most this far below the prefix. */
#define PREFIX_DEPTH_MAX 2
#define PREFIX_MARK      "libexec/thimble/thimble-keeper"

int path_format(char path[PATH_MAX], struct error *err, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    if (length < 0 || length >= PATH_MAX)
        return error_config(err, "the path %.100s... is longer than the limit of %d bytes", path,
                            PATH_MAX - 1);
    return 0;
}

int path_absolute(const char *given, const char *base, char path[PATH_MAX], struct error *err)
{
    char directory[PATH_MAX];

    if (given[0] == '\0')
        return error_config(err, "the path is empty; name a file");
    if (given[0] == '/')
        return path_format(path, err, "%s", given);
    if (!base && !getcwd(directory, sizeof(directory)))
        return error_host(err, "cannot find the working directory: %m; use an absolute path");
    base = base ? base : directory;
    return path_format(path, err, "%s/%s", strcmp(base, "/") == 0 ? "" : base, given);
}

struct fd_path fd_path(int fd)
{
    struct fd_path path;

    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

/* The file that holds this code, or "". Only find_own_file() writes it, before any other runs. */
static char own_file[PATH_MAX];

static int match_own_object(struct dl_phdr_info *object, size_t size, void *name)
{
    uintptr_t address = (uintptr_t)own_file - object->dlpi_addr;

    (void)size;
    for (unsigned i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_memsz) {
            *(const char **)name = object->dlpi_name;
            return 1;
        }
    }
    return 0;
}

/* At load time, since a library's name may be relative to a working directory that changes. */
__attribute__((constructor)) static void find_own_file(void)
{
    const char *name = "";

    dl_iterate_phdr(match_own_object, (void *)&name);
    if (name[0] ? !realpath(name, own_file)
                : readlink("/proc/self/exe", own_file, sizeof(own_file) - 1) < 0)
        own_file[0] = '\0';
}

static bool cut_last_component(char *path)
{
    char *slash = strrchr(path, '/');

    if (slash)
        *slash = '\0';
    return slash != NULL;
}

int installed_path(const char *relative, char path[PATH_MAX], struct error *err)
{
    char prefix[PATH_MAX];

    if (!own_file[0])
        return error_host(err, "cannot tell where Thimble is installed; mount /proc");
    memcpy(prefix, own_file, strlen(own_file) + 1);
    cut_last_component(prefix);
    for (int depth = 0; depth < PREFIX_DEPTH_MAX && cut_last_component(prefix); depth++) {
        if (path_format(path, err, "%s/" PREFIX_MARK, prefix) < 0 || access(path, F_OK) < 0)
            continue;
        if (path_format(path, err, "%s/%s", prefix, relative) < 0)
            return -1;
        if (access(path, F_OK) < 0)
            return error_host(err, "cannot use %s: %m; build or install Thimble again", path);
        return 0;
    }
    return error_host(err, "cannot find " PREFIX_MARK " near %s; build or install Thimble again",
                      own_file);
}

int state_directory(char path[PATH_MAX], struct error *err)
{
    const char *chosen = secure_getenv("THIMBLE_STATE_DIR");
    const char *xdg = secure_getenv("XDG_STATE_HOME");
    const char *home = secure_getenv("HOME");

    if (chosen && chosen[0])
        return path_absolute(chosen, NULL, path, err);
    if (xdg && xdg[0] == '/')
        return path_format(path, err, "%s/thimble", xdg);
    if (home && home[0] == '/')
        return path_format(path, err, "%s/.local/state/thimble", home);
    return error_config(err,
                        "there is no place for Thimble's state; set THIMBLE_STATE_DIR or HOME");
}

int blame_state_directory(struct error *err)
{
    struct error cause = *err;
    char path[PATH_MAX];

    if (state_directory(path, err) < 0)
        return -1;
    return error_host(err,
                      "in the state directory %.300s: %.500s; make room there, or set "
                      "THIMBLE_STATE_DIR to a larger place",
                      path, cause.message);
}
