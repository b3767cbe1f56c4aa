/* Squashfs has no ACLs, so a file that had one needs a mode that gives nobody more. */
#pragma once

#include <archive_entry.h>

/* With an ACL, a mode's group bits are the ACL's mask. This puts the group's own rights there. */
mode_t mode_without_acl(struct archive_entry *entry);
