/* Writes little-endian table fields, and the little AML that the DSDT needs (ACPI 6.5, 20.2). */
#pragma once

#include "base/guest_memory.h"

enum aml_opcode {
    AML_SCOPE = 0x10,
    AML_BUFFER = 0x11,
    AML_PACKAGE = 0x12,
    AML_METHOD = 0x14,
    AML_ARG0 = 0x68,
    AML_NOTIFY = 0x86,
    AML_EQUAL = 0x93,
    AML_IF = 0xa0,
};

/* The room is sized for the largest machine; running out of it is a bug. */
struct aml {
    uint8_t *data;
    size_t size, length;
};

void aml_bytes(struct aml *aml, const void *bytes, size_t length);
/* The low `width` bytes of `value`. */
void aml_field(struct aml *aml, uint64_t value, size_t width);
/* Characters with no terminator: a name, or a signature. */
void aml_chars(struct aml *aml, const char *text);

void aml_integer(struct aml *aml, uint32_t value);
/* Name(NAME, ...): its value follows. */
void aml_name(struct aml *aml, const char *name);
void aml_name_text(struct aml *aml, const char *name, const char *text);
void aml_name_integer(struct aml *aml, const char *name, uint32_t value);
void aml_name_pair(struct aml *aml, const char *name, uint32_t first, uint32_t second);

/* Objects that carry their length. Each returns a mark for aml_close(). */
size_t aml_open(struct aml *aml, enum aml_opcode opcode);
size_t aml_open_device(struct aml *aml, const char *name, const char *hardware_id);
void aml_close(struct aml *aml, size_t mark);

/* _CRS: a register window unless `size_bytes` is 0, and rising edges on `pins`. */
void aml_resources(struct aml *aml, gpa_t base, uint32_t size_bytes, const unsigned *pins,
                   size_t pin_count);
