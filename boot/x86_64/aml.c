#include "boot/x86_64/aml.h"

#include <assert.h>
#include <string.h>

enum {
    OP_ZERO = 0x00,
    OP_ONE = 0x01,
    OP_NAME = 0x08,
    OP_BYTE = 0x0a,
    OP_DWORD = 0x0c,
    OP_STRING = 0x0d
};
enum {
    OP_EXTENDED = 0x5b,
    OP_EXTENDED_DEVICE = 0x82
};

/* Every length takes the three-byte form, so that it can be filled in afterwards. */
#define LENGTH_BYTES 3

/* Resource descriptors: section 6.4. */
#define MEMORY32_TAG            0x86
#define MEMORY32_BODY_BYTES     9
#define MEMORY32_WRITABLE       0x01
#define INTERRUPT_TAG           0x89
#define INTERRUPT_BODY_BYTES    6
#define INTERRUPT_CONSUMER_EDGE 0x03
#define DESCRIPTOR_HEAD_BYTES   3
#define END_TAG                 0x79
#define END_BYTES               2

void aml_bytes(struct aml *aml, const void *bytes, size_t length)
{
    assert(range_fits(aml->length, length, aml->size));
    memcpy(aml->data + aml->length, bytes, length);
    aml->length += length;
}

void aml_field(struct aml *aml, uint64_t value, size_t width)
{
    aml_bytes(aml, &value, width);
}

void aml_chars(struct aml *aml, const char *text)
{
    aml_bytes(aml, text, strlen(text));
}

void aml_integer(struct aml *aml, uint32_t value)
{
    if (value <= 1) {
        aml_field(aml, value ? OP_ONE : OP_ZERO, 1);
        return;
    }
    aml_field(aml, value <= UINT8_MAX ? OP_BYTE : OP_DWORD, 1);
    aml_field(aml, value, value <= UINT8_MAX ? 1 : 4);
}

void aml_name(struct aml *aml, const char *name)
{
    aml_field(aml, OP_NAME, 1);
    aml_chars(aml, name);
}

void aml_name_text(struct aml *aml, const char *name, const char *text)
{
    aml_name(aml, name);
    aml_field(aml, OP_STRING, 1);
    aml_bytes(aml, text, strlen(text) + 1);
}

void aml_name_integer(struct aml *aml, const char *name, uint32_t value)
{
    aml_name(aml, name);
    aml_integer(aml, value);
}

void aml_name_pair(struct aml *aml, const char *name, uint32_t first, uint32_t second)
{
    aml_name(aml, name);
    size_t package = aml_open(aml, AML_PACKAGE);
    aml_field(aml, 2, 1);
    aml_integer(aml, first);
    aml_integer(aml, second);
    aml_close(aml, package);
}

static size_t open_length(struct aml *aml)
{
    aml_field(aml, 0, LENGTH_BYTES);
    return aml->length - LENGTH_BYTES;
}

size_t aml_open(struct aml *aml, enum aml_opcode opcode)
{
    aml_field(aml, opcode, 1);
    return open_length(aml);
}

size_t aml_open_device(struct aml *aml, const char *name, const char *hardware_id)
{
    aml_field(aml, OP_EXTENDED, 1);
    aml_field(aml, OP_EXTENDED_DEVICE, 1);
    size_t mark = open_length(aml);
    aml_chars(aml, name);
    aml_name_text(aml, "_HID", hardware_id);
    return mark;
}

void aml_close(struct aml *aml, size_t mark)
{
    size_t length = aml->length - mark;

    aml->data[mark] = (LENGTH_BYTES - 1) << 6 | (length & 0x0f);
    aml->data[mark + 1] = (uint8_t)(length >> 4);
    aml->data[mark + 2] = (uint8_t)(length >> 12);
}

void aml_resources(struct aml *aml, gpa_t base, uint32_t size_bytes, const unsigned *pins,
                   size_t pin_count)
{
    size_t length = (size_bytes ? DESCRIPTOR_HEAD_BYTES + MEMORY32_BODY_BYTES : 0) +
                    pin_count * (DESCRIPTOR_HEAD_BYTES + INTERRUPT_BODY_BYTES) + END_BYTES;

    aml_name(aml, "_CRS");
    size_t buffer = aml_open(aml, AML_BUFFER);
    aml_integer(aml, (uint32_t)length);
    if (size_bytes) {
        aml_field(aml, MEMORY32_TAG, 1);
        aml_field(aml, MEMORY32_BODY_BYTES, 2);
        aml_field(aml, MEMORY32_WRITABLE, 1);
        aml_field(aml, base.value, 4);
        aml_field(aml, size_bytes, 4);
    }
    for (size_t i = 0; i < pin_count; i++) {
        aml_field(aml, INTERRUPT_TAG, 1);
        aml_field(aml, INTERRUPT_BODY_BYTES, 2);
        aml_field(aml, INTERRUPT_CONSUMER_EDGE, 1);
        aml_field(aml, 1, 1); /* The number of pins. */
        aml_field(aml, pins[i], 4);
    }
    aml_field(aml, END_TAG, END_BYTES); /* With a zero checksum, which means none. */
    aml_close(aml, buffer);
}
