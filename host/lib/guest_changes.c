/* thimble_diff(), thimble_diff_patch() and thimble_apply(), over all of a guest's overlay shares.
 */
#include "host/changes/changes.h"
#include "host/common/file_helpers.h"
#include "host/common/json_values.h"
#include "host/common/registry.h"
#include "host/lib/describe.h"
#include "host/lib/guest_copy.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

struct overlay {
    struct volume volume;
    struct changes changes;
};

struct review {
    thimble_guest *guest;
    char *storage;
    struct path_rules rules;
    int versions_fd;
    int directory_fd; /* The guest's own, so that nothing made there outlasts it. */
    size_t count;
    struct overlay overlays[SHARES_MAX];
};

static void review_free(struct review **pointer)
{
    struct review *review = *pointer;

    if (!review)
        return;
    for (size_t i = 0; i < review->count; i++) {
        changes_free(&review->overlays[i].changes);
        close_fd(&review->overlays[i].changes.spool_fd);
    }
    path_rules_free(&review->rules);
    close_fd(&review->versions_fd);
    close_fd(&review->directory_fd);
    free(review->storage);
    free(review);
}

#define AUTO_REVIEW __attribute__((cleanup(review_free)))

static int receive_layer(struct wire_link *link, const struct copy_request *request,
                         struct copy_totals *totals, struct error *err)
{
    (void)totals;
    return changes_receive(request->context, link, request->max_bytes, err);
}

static int add_overlay(struct review *review, const char *text, struct error *err)
{
    struct overlay *overlay = &review->overlays[review->count];
    struct changes *changes = &overlay->changes;

    if (parse_volume(text, &overlay->volume, err) < 0)
        return -1;
    if (overlay->volume.mode != SHARE_OVERLAY)
        return 0;
    review->count++;
    *changes = (struct changes){
        &overlay->volume, &review->rules, review->versions_fd,
        openat(review->directory_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR), -1};
    if (changes->spool_fd < 0) {
        error_set(err, ERROR_HOST, "%m");
        return blame_state_directory(err);
    }
    if (changes_open_top(changes, err) < 0)
        return -1;

    struct copy_request request = {overlay->volume.guest, "-", .context = changes};
    struct thimble_error error;
    if (copy_with_guest(review->guest, receive_layer, false, request, &error) < 0)
        return error_coded(err, error.code, "%s", error.message);
    return changes_compare(changes, err);
}

static int gather(struct review *review, struct error *err)
{
    struct wire_buffer request = {0};
    struct control_message answer;
    struct frame settings;

    control_begin(&request, CONTROL_SHARES);
    AUTO_CLOSE int answer_fd = guest_call(review->guest, &request, NEVER_NS, &answer, err);
    if (answer_fd < 0)
        return -1;

    AUTO_CLOSE int settings_fd = answer.fds[0];
    review->versions_fd = answer.fds[1];
    if (frame_from_file(settings_fd, CONTROL_SETTINGS, &settings, &review->storage, err) < 0 ||
        path_rules_read(&review->rules, &settings, err) < 0 ||
        (review->directory_fd = registry_open_guest(review->guest->name, err)) < 0)
        return -1;
    for (const char *text = NULL;
         review->count < SHARES_MAX && (text = frame_next(&settings, "volume", text));) {
        if (add_overlay(review, text, err) < 0)
            return -1;
    }
    if (review->count == 0)
        return error_config(err,
                            "guest %s has no overlay share, which is what keeps changes apart; "
                            "start it with -v HOST:GUEST:overlay",
                            review->guest->name);
    return 0;
}

static void guest_path_of(const struct overlay *overlay, const struct change *change,
                          char path[2 * PATH_MAX])
{
    bool is_file = overlay->changes.file_name != NULL;

    snprintf(path, (size_t)2 * PATH_MAX, "%s%s%s", overlay->volume.guest, is_file ? "" : "/",
             is_file ? "" : change->path);
}

/* `given` is a path in the guest, or one from the top of a share. */
static bool covers(const char *given, const struct overlay *overlay, const struct change *change)
{
    char whole[2 * PATH_MAX], folder[PATH_MAX];

    while (skip_prefix(given, "./"))
        given += strlen("./");
    snprintf(folder, sizeof(folder), "%s", strcmp(given, ".") == 0 ? "" : given);
    for (size_t length = strlen(folder); length > 0 && folder[length - 1] == '/';)
        folder[--length] = '\0';
    guest_path_of(overlay, change, whole);
    return !folder[0] || path_within(folder[0] == '/' ? whole : change->path, folder);
}

static bool covers_any(const char *given, const struct review *review)
{
    for (const struct overlay *overlay = review->overlays;
         overlay < review->overlays + review->count; overlay++) {
        for (size_t i = 0; i < overlay->changes.list.count; i++) {
            if (covers(given, overlay, &overlay->changes.list.items[i]))
                return true;
        }
    }
    return false;
}

static void keep_chosen(struct overlay *overlay, const char *const *paths)
{
    struct change_list *list = &overlay->changes.list;
    size_t kept = 0;

    for (size_t i = 0; i < list->count; i++) {
        const char *const *path = paths;

        while (*path && !covers(*path, overlay, &list->items[i]))
            path++;
        if (*path)
            list->items[kept++] = list->items[i];
        else
            free(list->items[i].path);
    }
    list->count = kept;
}

/* Sets *made also when it fails. */
static int review_guest(thimble_guest *guest, const char *const *paths, struct review **made,
                        struct error *err)
{
    struct review *review = *made = calloc(1, sizeof(*review));

    if (!review)
        return error_memory(err);
    review->guest = guest;
    review->versions_fd = review->directory_fd = -1;
    if (gather(review, err) < 0)
        return -1;
    for (size_t i = 0; paths && paths[0] && i < review->count; i++)
        keep_chosen(&review->overlays[i], paths);
    return 0;
}

static char *describe_changes(const struct review *review, struct thimble_error *error)
{
    static const char *const kinds[] = {
        [CHANGE_ADDED] = "added", [CHANGE_MODIFIED] = "modified", [CHANGE_DELETED] = "deleted"};
    json_t *all = json_array();
    char path[2 * PATH_MAX];
    struct error err;

    for (const struct overlay *overlay = review->overlays;
         overlay < review->overlays + review->count; overlay++) {
        for (size_t i = 0; i < overlay->changes.list.count; i++) {
            const struct change *change = &overlay->changes.list.items[i];
            const char *type = S_ISLNK(change->mode) ? "link" : "file";

            guest_path_of(overlay, change, path);
            json_array_append_new(
                all, json_pack("{so so ss ss sb sb}", "path", json_text(path), "share",
                               json_text(overlay->volume.guest), "change", kinds[change->kind],
                               "type", S_ISDIR(change->mode) ? "folder" : type, "conflict",
                               change->conflicts, "guarded", change->is_guarded));
        }
    }
    error_memory(&err);
    return export_json(all, &err, error);
}

char *thimble_diff(thimble_guest *guest, const char *const *paths, struct thimble_error *error)
{
    AUTO_REVIEW struct review *review = NULL;
    struct error err;

    if (review_guest(guest, paths, &review, &err) == 0)
        return describe_changes(review, error);
    error_export(&err, error);
    return NULL;
}

static int write_patch(const struct review *review, int fd, struct error *err)
{
    const struct overlay *changed = NULL;
    char scratch[PATH_MAX];

    for (const struct overlay *overlay = review->overlays;
         overlay < review->overlays + review->count; overlay++) {
        if (changed && overlay->changes.list.count > 0)
            return error_config(err, "a patch is for one share; name %s or %s",
                                changed->volume.guest, overlay->volume.guest);
        changed = overlay->changes.list.count > 0 ? overlay : changed;
    }
    if (!changed)
        return 0;
    snprintf(scratch, sizeof(scratch), "%s/patch-XXXXXX", fd_path(review->directory_fd).text);
    if (!mkdtemp(scratch)) {
        error_set(err, ERROR_HOST, "%m");
        return blame_state_directory(err);
    }

    AUTO_CLOSE int scratch_fd = open_directory(AT_FDCWD, scratch);
    int result = changes_write_patch(&changed->changes, scratch_fd, fd, err);
    remove_tree(AT_FDCWD, scratch);
    return result;
}

int thimble_diff_patch(thimble_guest *guest, const char *const *paths, int fd,
                       struct thimble_error *error)
{
    AUTO_REVIEW struct review *review = NULL;
    struct error err;

    int result = review_guest(guest, paths, &review, &err) < 0 ? -1 : write_patch(review, fd, &err);
    return result < 0 ? error_export(&err, error) : result;
}

static int refuse_conflicts(const struct review *review, struct error *err)
{
    char first[2 * PATH_MAX];
    size_t count = 0;

    for (const struct overlay *overlay = review->overlays;
         overlay < review->overlays + review->count; overlay++) {
        for (size_t i = 0; i < overlay->changes.list.count; i++) {
            if (overlay->changes.list.items[i].conflicts && count++ == 0)
                guest_path_of(overlay, &overlay->changes.list.items[i], first);
        }
    }
    if (count == 0)
        return 0;
    return error_busy(err,
                      "nothing was applied, because %.500s has changed on the host too (%zu in "
                      "all; `thimble diff` marks them); name other paths, or add --force to "
                      "replace the host's version",
                      first, count);
}

static int apply_all(const struct review *review, const char *const *paths, unsigned flags,
                     struct error *err)
{
    if (flags & ~THIMBLE_APPLY_FORCE)
        return error_config(err, "unknown flags %#x", flags);
    for (; paths && *paths; paths++) {
        if (!covers_any(*paths, review))
            return error_config(err,
                                "nothing was applied, because there is no change at %.500s; "
                                "`thimble diff` lists the paths",
                                *paths);
    }
    if (!(flags & THIMBLE_APPLY_FORCE) && refuse_conflicts(review, err) < 0)
        return -1;
    for (size_t i = 0; i < review->count; i++) {
        if (changes_apply(&review->overlays[i].changes, err) < 0)
            return -1;
    }
    return 0;
}

char *thimble_apply(thimble_guest *guest, const char *const *paths, unsigned flags,
                    struct thimble_error *error)
{
    AUTO_REVIEW struct review *review = NULL;
    struct error err;

    if (review_guest(guest, paths, &review, &err) == 0 &&
        apply_all(review, paths, flags, &err) == 0)
        return describe_changes(review, error);
    error_export(&err, error);
    return NULL;
}
