#include "host/image/tool/choice.h"

#include "host/common/values.h"
#include "host/image/tool/bundle.h"
#include "host/image/tool/cpu.h"

#include <stdio.h>
#include <string.h>

#define NAME_MAX_BYTES 512

static bool fits(const char *stated, const char *wanted)
{
    return !stated || !*stated || strcmp(stated, wanted) == 0;
}

int platform_rank(const json_t *platform)
{
    if (!fits(text_at(platform, "os"), "linux") ||
        !fits(text_at(platform, "architecture"), cpu_architecture))
        return RANK_FOREIGN;
    for (int i = 0; i < cpu_variant_count(); i++) {
        if (fits(text_at(platform, "variant"), cpu_variants[i]))
            return RANK_BASELINE + i;
    }
    return RANK_BEYOND_CPU;
}

/* Docker's default registry, and its "library/", may be left out. */
static const char *without_defaults(const char *name)
{
    name = skip_prefix(name, "docker.io/") ?: name;
    name = skip_prefix(name, "index.docker.io/") ?: name;
    name = skip_prefix(name, "registry-1.docker.io/") ?: name;
    return skip_prefix(name, "library/") ?: name;
}

/* So may ":latest". A colon before the last slash is a registry's port. */
static bool spell_out(const char *name, char full[NAME_MAX_BYTES])
{
    bool has_tag = strchr(strrchr(name, '/') ?: name, ':');

    return snprintf(full, NAME_MAX_BYTES, "%s%s", name, has_tag ? "" : ":latest") < NAME_MAX_BYTES;
}

static enum tag_match match_name(const char *name, const char *tag)
{
    char written[NAME_MAX_BYTES], wanted[NAME_MAX_BYTES];

    if (!name || !spell_out(name, written) || !spell_out(tag, wanted))
        return TAG_DIFFERS;
    if (strcmp(without_defaults(written), without_defaults(wanted)) == 0)
        return TAG_SAME;
    for (const char *slash = written; (slash = strchr(slash, '/'));) {
        if (strcmp(++slash, wanted) == 0)
            return TAG_ENDS_ALIKE;
    }
    return TAG_DIFFERS;
}

enum tag_match choice_match(struct image_choice *choice, const json_t *names)
{
    enum tag_match best = choice->tag ? TAG_DIFFERS : TAG_SAME;

    for (size_t i = 0; best != TAG_SAME && i < json_array_size(names); i++) {
        enum tag_match match = match_name(json_string_value(json_array_get(names, i)), choice->tag);

        best = match > best ? match : best;
    }
    choice->has_seen_tag |= best != TAG_DIFFERS;
    return best;
}

void candidate_free(struct candidate *candidate)
{
    json_decref(candidate->configuration);
    json_decref(candidate->layers);
    *candidate = (struct candidate){0};
}

void choice_offer(struct image_choice *choice, const struct candidate *image, const json_t *names)
{
    json_t *name = json_array_get(names, 0) ?: json_null();
    enum tag_match match = choice_match(choice, names);

    if (!image->configuration || match < choice->best_match)
        return;
    if (match > choice->best_match) {
        choice->has_rival = false;
    } else {
        if (json_equal(image->configuration, choice->best.configuration) &&
            json_equal(image->layers, choice->best.layers))
            return;
        choice->has_rival |= !json_equal(name, choice->best_name);
        choice->has_tie |= image->rank == choice->best.rank;
        if (image->rank <= choice->best.rank)
            return;
    }
    choice_free(choice);
    choice->best = (struct candidate){json_incref(image->configuration), json_incref(image->layers),
                                      image->rank};
    choice->best_name = json_incref(name);
    choice->best_match = match;
    choice->has_tie = false;
}

void choice_pass_platform(struct image_choice *choice, const json_t *platform)
{
    const char *variant = text_at(platform, "variant");
    bool is_foreign = platform_rank(platform) == RANK_FOREIGN;

    if (is_foreign && !*choice->passed_over.message)
        error_set(&choice->passed_over, ERROR_CONFIG,
                  "it is for %.40s/%.40s, and this host needs linux/%s",
                  text_at(platform, "os") ?: "linux", text_at(platform, "architecture") ?: "any",
                  cpu_architecture);
    else if (!is_foreign)
        error_set(&choice->passed_over, ERROR_CONFIG,
                  "it is for %s/%.40s, and this host's CPU runs no more than %s/%s",
                  cpu_architecture, variant, cpu_architecture,
                  cpu_variants[cpu_variant_count() - 1]);
}

int choice_conclude(const struct image_choice *choice, struct error *err)
{
    if (choice->has_rival || choice->has_tie)
        return error_config(err, "it holds several images: choose one with "
                                 "`thimble image import --tag TAG`, by its full name");
    if (choice->best.configuration)
        return 0;
    if (choice->tag && !choice->has_seen_tag)
        return error_config(err, "it has no image tagged %.300s", choice->tag);
    if (*choice->passed_over.message)
        return error_config(err, "%s", choice->passed_over.message);
    return error_config(err, "it has no image for linux/%s", cpu_architecture);
}

void choice_free(struct image_choice *choice)
{
    candidate_free(&choice->best);
    json_decref(choice->best_name);
    choice->best_name = NULL;
}
