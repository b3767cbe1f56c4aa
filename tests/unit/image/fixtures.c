#include "tests/unit/image/fixtures.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/wait.h>

#define TEXT_BYTES (64 * KIB)
#define TEXTS_MAX  256

/* Texts last until so many more have been made. */
static char *new_text(void)
{
    static char texts[TEXTS_MAX][TEXT_BYTES];
    static unsigned count;

    return texts[count++ % TEXTS_MAX];
}

char *text_of(const char *format, ...)
{
    char *text = new_text();
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, TEXT_BYTES, format, arguments);
    va_end(arguments);
    return text;
}

__attribute__((format(printf, 2, 0))) static const char *run(int expected, const char *format,
                                                             va_list arguments)
{
    char command[TEXT_BYTES];
    char *output = new_text();

    vsnprintf(command, sizeof(command), format, arguments);
    ck_assert_int_eq(setenv("COMMAND", command, true), 0);
    ck_assert_int_eq(setenv("IMAGE_TOOL", IMAGE_TOOL, true), 0);
    /* NOLINTNEXTLINE(cert-env33-c): the tests' own commands */
    FILE *shell = popen("exec 2>&1; export THIMBLE_STATE_DIR=$PWD/state PATH=$PATH:/sbin:/usr/sbin;"
                        "image() { \"$IMAGE_TOOL\" \"$@\"; }; set -e; eval \"$COMMAND\"",
                        "r");
    ck_assert_ptr_nonnull(shell);
    size_t length = fread(output, 1, TEXT_BYTES - 1, shell);
    output[length - (length > 0 && output[length - 1] == '\n')] = '\0';
    int status = pclose(shell);
    ck_assert_msg(WIFEXITED(status) && WEXITSTATUS(status) == expected,
                  "%.500s ended with %#x: %.1500s", command, status, output);
    return output;
}

const char *succeed(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    const char *output = run(0, format, arguments);
    va_end(arguments);
    return output;
}

const char *fail_with_1(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    const char *output = run(1, format, arguments);
    va_end(arguments);
    return output;
}

static mode_t mode_of(const struct member *member)
{
    if (member->mode & S_IFMT)
        return member->mode;
    if (member->symlink)
        return S_IFLNK | 0777;
    if (member->text || member->hardlink)
        return S_IFREG | (member->mode ?: 0644);
    return S_IFDIR | (member->mode ?: 0755);
}

void write_tar(const char *path, const struct member *members)
{
    struct archive *archive = archive_write_new();

    archive_write_set_format_pax_restricted(archive);
    archive_write_set_options(archive, "hdrcharset=BINARY");
    ck_assert_int_eq(archive_write_open_filename(archive, path), ARCHIVE_OK);
    for (const struct member *member = members; member->name; member++) {
        struct archive_entry *entry = archive_entry_new();
        size_t length = member->text ? strlen(member->text) : 0;

        archive_entry_copy_pathname(entry, member->name);
        archive_entry_set_mode(entry, mode_of(member));
        archive_entry_set_uid(entry, member->uid);
        archive_entry_set_gid(entry, member->uid);
        /* The number must win over a name that the host knows. */
        archive_entry_set_uname(entry, "daemon");
        archive_entry_set_mtime(entry, member->mtime_s, 0);
        archive_entry_set_size(entry, (la_int64_t)length);
        if (member->acl)
            archive_entry_acl_from_text(entry, member->acl, ARCHIVE_ENTRY_ACL_TYPE_ACCESS);
        if (member->symlink)
            archive_entry_copy_symlink(entry, member->symlink);
        if (member->hardlink)
            archive_entry_copy_hardlink(entry, member->hardlink);
        ck_assert_int_ge(archive_write_header(archive, entry), ARCHIVE_WARN);
        if (length > 0)
            ck_assert_int_eq(archive_write_data(archive, member->text, length), length);
        archive_entry_free(entry);
    }
    ck_assert_int_eq(archive_write_free(archive), ARCHIVE_OK);
}

static const char *hash_of(const char *path)
{
    return succeed("sha256sum %s | cut -c1-64", path);
}

/* Moves the file "blob" into the layout. */
static char *store_blob(const char *directory, const char *extra)
{
    const char *hash = hash_of("blob");

    succeed("mkdir -p %s/blobs/sha256; mv blob %s/blobs/sha256/%s", directory, directory, hash);
    return text_of("{\"digest\": \"sha256:%s\"%s%s}", hash, *extra ? ", " : "", extra);
}

char *with_members(const char *descriptor, const char *members)
{
    return text_of("{%s, %s", members, descriptor + 1);
}

char *write_oci_blob(const char *directory, const char *json, const char *extra)
{
    succeed("printf %%s '%s' >blob", json);
    return store_blob(directory, extra);
}

static const char *configuration_of(const struct sample_image *image, const char *digests)
{
    const char *host = succeed("uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/'");

    return text_of("{\"os\": \"linux\", \"architecture\": \"%s\", \"config\": %s, "
                   "\"rootfs\": {\"diff_ids\": [%s]}}",
                   image->architecture ?: host, image->settings ?: "{}", digests);
}

char *write_oci_image(const char *directory, const struct sample_image *image)
{
    const char *layers = "";

    for (unsigned i = 0; image->layers[i]; i++) {
        write_tar("layer", image->layers[i]);
        succeed("gzip -n <layer >blob");
        layers = text_of("%s%s%s", layers, i > 0 ? ", " : "", store_blob(directory, ""));
    }
    const char *configuration = write_oci_blob(directory, configuration_of(image, ""), "");
    return write_oci_blob(directory,
                          text_of("{\"config\": %s, \"layers\": [%s]}", configuration, layers), "");
}

void write_oci_index(const char *directory, const char *descriptors)
{
    succeed("cd %s; echo '{}' >oci-layout; echo '{\"manifests\": [%s]}' >index.json", directory,
            descriptors);
}

void write_oci(const char *directory, const struct sample_image *image)
{
    write_oci_index(directory, write_oci_image(directory, image));
}

void write_docker(const char *directory, const struct sample_image *image)
{
    const char *layers = "";
    const char *digests = "";

    for (unsigned i = 0; image->layers[i]; i++) {
        const char *path = text_of("%s/%u/layer.tar", directory, i);
        const char *comma = i > 0 ? ", " : "";

        succeed("mkdir -p %s/%u", directory, i);
        write_tar(path, image->layers[i]);
        layers = text_of("%s%s\"%u/layer.tar\"", layers, comma, i);
        digests = text_of("%s%s\"sha256:%s\"", digests, comma, hash_of(path));
    }
    succeed("printf %%s '%s' >blob", configuration_of(image, digests));
    const char *hash = hash_of("blob");
    succeed(
        "mv blob %s/%s.json; echo '[{\"Config\": \"%s.json\", \"RepoTags\": [\"host/team/app:1\"], "
        "\"Layers\": [%s]}]' >%s/manifest.json",
        directory, hash, hash, layers, directory);
}

const char *imported_names(const char *source)
{
    return succeed("image import %s out.img >/dev/null; unsquashfs -lln out.img | "
                   "LC_ALL=C sed -n 's|.* squashfs-root/||p' | paste -sd ' '",
                   source);
}

const char *imported_text(const char *path)
{
    return succeed("unsquashfs -no-wildcards -cat out.img '%s'", path);
}

const char *imported_attributes(const char *path)
{
    return succeed("unsquashfs -lln out.img | grep ' squashfs-root/%s$' | cut -d ' ' -f 1,2", path);
}
