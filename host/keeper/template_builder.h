/* Makes a template, in a process that outlives the keeper and belongs to no guest. */
#pragma once

#include "host/keeper/template_cache.h"

/* Does nothing unless the template is wanted and no other builder is at work. Never waits. */
void template_build(struct template *template, const struct guest_plan *plan);
