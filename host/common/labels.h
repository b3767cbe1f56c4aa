/* --label: notes on a guest, by which guests are selected. The guest sees none. Any thread. */
#pragma once

#include "host/common/values.h"
#include "protocol/wire.h"

#define LABELS_MAX      64
#define LABEL_MAX_BYTES 1024

/* KEY or KEY=VALUE, as a label or as a filter. */
int label_check(const char *text, struct error *err);

/* A bare KEY gets an empty value, so that each label that is kept has an '='. */
int value_label(struct value *value, struct error *err);

/* Adds a parent's labels to its fork's options, but for those whose keys are among `given`. */
void labels_inherit(struct wire_buffer *buffer, const struct frame *parent,
                    const struct frame *given);
