#include "host/common/public_error.h"

#include <string.h>

enum thimble_error_code error_code(const struct error *err)
{
    if ((int)err->kind > ERROR_CODE_BASE)
        return (enum thimble_error_code)((int)err->kind - ERROR_CODE_BASE);
    return err->kind == ERROR_HOST ? THIMBLE_ERROR_HOST : THIMBLE_ERROR_INVALID;
}

int error_export(const struct error *err, struct thimble_error *error)
{
    if (error) {
        error->code = (int)error_code(err);
        text_sanitize(error->message, sizeof(error->message), err->message, strlen(err->message));
    }
    return -1;
}

/* The length of the character at `text`, or 0 if it is a control character or malformed. */
static size_t printable_length(const uint8_t *text, size_t available)
{
    /* The least code point of each length; U+0080 to U+009F are controls too. */
    static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};

    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    if (text[0] < 0xc0 || text[0] > 0xf4)
        return 0;

    size_t length = 2 + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    uint32_t point = text[0] & (0x7fU >> length);
    if (length > available)
        return 0;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (text[i] & 0x3f);
    }
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < least[length] || point > 0x10ffff || surrogate ? 0 : length;
}

void text_sanitize(char *line, size_t size, const char *text, size_t length)
{
    size_t done = 0;

    while (done < length) {
        size_t step = printable_length((const uint8_t *)text + done, length - done);

        if (done + max_u64(step, 1) >= size)
            break;
        if (step > 0) {
            memcpy(line + done, text + done, step);
            done += step;
        } else {
            bool blank = text[done] == '\n' || text[done] == '\r' || text[done] == '\t';
            line[done++] = blank ? ' ' : '?';
        }
    }
    line[done] = '\0';
}

bool text_is_utf8(const char *text)
{
    for (size_t left = strlen(text), step; left > 0; text += step, left -= step) {
        step = (uint8_t)*text < 0x80 ? 1 : printable_length((const uint8_t *)text, left);
        if (step == 0)
            return false;
    }
    return true;
}
