#include "host/image/tool/acl.h"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>
#include <sys/stat.h>

#define GROUP_SHIFT 3

static mode_t limit_group(mode_t mode, unsigned rights)
{
    return mode & (~(mode_t)S_IRWXG | rights << GROUP_SHIFT);
}

/* As Linux stores it, and as Docker and umoci put it in a layer. */
static mode_t apply_attribute(mode_t mode, const char *value, size_t size_bytes)
{
    struct posix_acl_xattr_entry rule;

    for (size_t at = sizeof(struct posix_acl_xattr_header); at + sizeof(rule) <= size_bytes;
         at += sizeof(rule)) {
        memcpy(&rule, value + at, sizeof(rule));
        if (le16toh(rule.e_tag) == ACL_GROUP_OBJ || le16toh(rule.e_tag) == ACL_MASK)
            mode = limit_group(mode, le16toh(rule.e_perm));
    }
    return mode;
}

mode_t mode_without_acl(struct archive_entry *entry)
{
    mode_t mode = archive_entry_mode(entry);
    int type, rights, tag, id;
    const char *name;
    const void *value;
    size_t size_bytes;

    /* From an ACL in text, as `tar --acls` writes it, libarchive has taken all but the mask. */
    archive_entry_acl_reset(entry, ARCHIVE_ENTRY_ACL_TYPE_ACCESS);
    while (archive_entry_acl_next(entry, ARCHIVE_ENTRY_ACL_TYPE_ACCESS, &type, &rights, &tag, &id,
                                  &name) == 0) {
        if (tag == ARCHIVE_ENTRY_ACL_MASK)
            mode = limit_group(mode, (unsigned)rights);
    }
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size_bytes) == 0) {
        if (strcmp(name, "system.posix_acl_access") == 0)
            mode = apply_attribute(mode, value, size_bytes);
    }
    return mode;
}
