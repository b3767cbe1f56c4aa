/* A report for a monitor's flags, and the model that the latest came from. */
#pragma once

#include "tests/unit/unit.h"
#include "tools/surface/configure.h"
#include "tools/surface/surface_report.h"

#define REPORT(...) make_report((const char *[]){"thimble-vmm", __VA_ARGS__, NULL})

static struct model model;

static inline json_t *make_report(const char **argv)
{
    static struct config config;
    struct error err;

    if (model.stand_in)
        model_destroy(&model);
    memset(&config, 0, sizeof(config));
    setenv("TMPDIR", ".", 1);
    ck_assert_msg(configure_from_flags(&config, (char **)argv, &err) == 0, "%s", err.message);
    json_set_alloc_funcs(malloc, free);
    ck_assert_msg(model_create(&model, &config, &err) == 0, "%s", err.message);

    json_t *report = report_make(&model, &err);
    ck_assert_msg(report, "%s", err.message);
    return report;
}
