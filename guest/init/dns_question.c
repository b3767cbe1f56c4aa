#include "guest/init/dns_question.h"

#include <ctype.h>

#define LABEL_MAX_BYTES 63

bool dns_question_read(const uint8_t *bytes, size_t available, struct dns_question *question)
{
    char *name = question->name;
    size_t at = 0;

    for (; at < available && bytes[at] > 0; at += bytes[at] + 1U) {
        if (bytes[at] > LABEL_MAX_BYTES || at + bytes[at] >= min_u64(available, EGRESS_NAME_BYTES))
            return false;
        if (at > 0)
            *name++ = '.';
        for (size_t i = 1; i <= bytes[at]; i++)
            *name++ = (char)tolower(bytes[at + i]);
    }
    *name = '\0';
    question->length = at + 1 + 2 * sizeof(uint16_t);
    if (question->length > available)
        return false;
    question->type = (unsigned)bytes[at + 1] << 8 | bytes[at + 2];
    return true;
}
