/* What `thimble replay` prints. */
#pragma once

#include "tools/trace/replay/player.h"

void report_records(const struct trace *trace, int device, bool json);
/* `first` is the play that diverged earliest, or NULL. */
void report_plays(const struct trace *trace, const struct play *plays, unsigned count,
                  const struct play *first, bool json);
