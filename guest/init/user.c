#include "guest/init/user.h"

#include <grp.h>
#include <pwd.h>
#include <string.h>

static bool parse_id(const char *text, uint32_t *id)
{
    char *end;
    unsigned long value = strtoul(text, &end, 10);

    *id = (uint32_t)value;
    return *text >= '0' && *text <= '9' && !*end && value < UINT32_MAX;
}

static int find_group(const char *name, gid_t *gid, struct error *err)
{
    if (parse_id(name, gid))
        return 0;
    const struct group *entry = getgrnam(name);
    if (!entry && strcmp(name, "root") != 0)
        return error_config(err, "the guest's /etc/group has no \"%s\": give a number", name);
    *gid = entry ? entry->gr_gid : 0;
    return 0;
}

int user_find(const char *text, struct user *user, struct error *err)
{
    *user = (struct user){.home = "/root", .group_count = 1};
    if (!text || !*text)
        return 0;

    AUTO_FREE char *name = strndup(text, strcspn(text, ":"));
    if (!name)
        return error_host(err, "cannot look up a user: %m");
    const char *group = text[strlen(name)] ? text + strlen(name) + 1 : "";
    uid_t uid;
    bool is_number = parse_id(name, &uid);
    const struct passwd *entry = is_number ? getpwuid(uid) : getpwnam(name);

    if (entry) {
        user->owner = (struct owner){entry->pw_uid, entry->pw_gid};
        user->home = *entry->pw_dir ? entry->pw_dir : "/";
    } else if (is_number && uid != 0) {
        user->owner.uid = uid;
        user->home = "/";
    } else if (!is_number && *name && strcmp(name, "root") != 0) {
        return error_config(err, "the guest's /etc/passwd has no \"%s\": give a number", name);
    }
    if (*group && find_group(group, &user->owner.gid, err) < 0)
        return -1;
    user->groups[0] = user->owner.gid;
    if (entry && !*group) {
        user->group_count = USER_GROUPS_MAX;
        if (getgrouplist(entry->pw_name, entry->pw_gid, user->groups, &user->group_count) < 0)
            return error_config(err, "\"%s\" is in more than %d groups", name, USER_GROUPS_MAX);
    }
    return 0;
}
