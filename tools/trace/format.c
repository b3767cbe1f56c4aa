#include "tools/trace/format.h"

const struct record_kind record_kinds[RECORD_TYPES] = {
    [RECORD_END] = {"end", 0, BYTES_NONE, {"ending", "status"}},

    [RECORD_DEVICE] = {"device", 0, BYTES_INPUT, {"kind", "number"}},
    [RECORD_LOAD] = {"load", 0, BYTES_INPUT},
    [RECORD_READ] = {"read", 0, BYTES_NONE, {"cpu", "offset", "length", "value"}},
    [RECORD_WRITE] = {"write", 0, BYTES_NONE, {"cpu", "offset", "length", "value"}},
    [RECORD_RESUME] = {"resume"},
    [RECORD_TURN] = {"turn"},
    [RECORD_REQUEST] = {"request", 0, BYTES_NONE, {"state"}},
    [RECORD_RESIZE] = {"resize", 0, BYTES_NONE, {"columns", "rows"}},
    [RECORD_LIMIT] = {"limit", 0, BYTES_INPUT},
    [RECORD_SWAP] = {"swap", 0, BYTES_NONE, {"read_only"}},

    [RECORD_WAIT] = {"wait"},
    [RECORD_FETCH] = {"fetch", 2, BYTES_INPUT, {"address", "place"}},
    [RECORD_STORE] = {"store", 2, BYTES_OUTPUT, {"address", "place"}},
    [RECORD_CHAIN] = {"chain", 4, BYTES_INPUT, {"queue", "head", "readable", "writable"}},
    [RECORD_UNPOP] = {"unpop", 2, BYTES_NONE, {"queue", "head"}},
    [RECORD_INTERRUPT] = {"interrupt", 1, BYTES_NONE, {"causes"}},
    [RECORD_FAULT] = {"fault", 0, BYTES_OUTPUT},

    [RECORD_SENT] = {"sent", 0, BYTES_OUTPUT},
    [RECORD_PASSED] = {"passed", 1, BYTES_INPUT, {"address"}},
    [RECORD_RECEIVED] = {"received", 1, BYTES_INPUT, {"address"}},
    [RECORD_CLOCK] = {"clock", 0, BYTES_NONE, {"time_ns"}},
    [RECORD_WATCH] = {"watch", 3, BYTES_NONE, {"fd", "operation", "events", "result"}},
    [RECORD_POLL] = {"poll", 0, BYTES_NONE, {"count"}},
    [RECORD_EVENT] = {"event", 0, BYTES_NONE, {"fd", "events"}},
    [RECORD_OPEN] = {"open", 0, BYTES_NONE, {"result"}},
    [RECORD_CLOSE] = {"close", 1, BYTES_NONE, {"fd"}},
    [RECORD_CONTROL] = {"control", 3, BYTES_NONE, {"fd", "request", "argument", "result"}},
    [RECORD_ACCEPT] = {"accept", 1, BYTES_NONE, {"fd", "result"}},
    [RECORD_CONNECT] = {"connect", 2, BYTES_NONE, {"fd", "port", "result"}},
    [RECORD_SHUTDOWN] = {"shutdown", 2, BYTES_NONE, {"fd", "how", "result"}},
    [RECORD_READV] = {"readv", 2, BYTES_NONE, {"fd", "length", "result"}},
    [RECORD_WRITEV] = {"writev", 2, BYTES_NONE, {"fd", "length", "result"}},
    [RECORD_PREADV] = {"preadv", 3, BYTES_NONE, {"fd", "length", "offset", "result"}},
    [RECORD_PWRITEV] = {"pwritev", 3, BYTES_NONE, {"fd", "length", "offset", "result"}},
    [RECORD_SYNC] = {"sync", 1, BYTES_NONE, {"fd", "result"}},
    [RECORD_FALLOCATE] = {"fallocate", 4, BYTES_NONE, {"fd", "mode", "offset", "length", "result"}},
    [RECORD_DISK] = {"disk", 0, BYTES_NONE, {"files", "size", "alignment", "block_device"}},
    [RECORD_ENGINE] = {"engine", 0, BYTES_NONE, {"ring"}},
    [RECORD_SUBMIT] = {"submit", 5, BYTES_NONE, {"job", "opcode", "file", "offset", "length"}},
    [RECORD_REAP] = {"reap", 0, BYTES_NONE, {"count"}},
    [RECORD_COMPLETION] = {"completion", 0, BYTES_NONE, {"job", "result"}},
    [RECORD_ADDRESSES] = {"addresses", 0, BYTES_NONE, {"count"}},
};

unsigned record_value_count(enum record_type type)
{
    unsigned count = 0;

    while (count < RECORD_VALUES_MAX && record_kinds[type].values[count])
        count++;
    return count;
}

/* The sign moves to the lowest bit; then seven bits go in each byte, the low ones first. */
static uint8_t *put_number(uint8_t *next, int64_t number)
{
    uint64_t bits = number < 0 ? ~((uint64_t)number << 1) : (uint64_t)number << 1;

    for (; bits >= 0x80; bits >>= 7)
        *next++ = (uint8_t)bits | 0x80;
    *next++ = (uint8_t)bits;
    return next;
}

static enum record_flaw take_number(int64_t *number, const uint8_t *data, size_t size_bytes,
                                    size_t *position)
{
    uint64_t bits = 0;

    for (unsigned shift = 0; shift < 64; shift += 7) {
        if (*position == size_bytes)
            return RECORD_CUT_SHORT;

        uint8_t byte = data[(*position)++];
        bits |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            *number = (int64_t)(bits & 1 ? ~(bits >> 1) : bits >> 1);
            return RECORD_SOUND;
        }
    }
    return RECORD_MALFORMED;
}

size_t record_encode(const struct record *record, uint8_t head[RECORD_HEAD_MAX_BYTES])
{
    uint8_t *next = head;

    *next++ = record->type;
    *next++ = record->device;
    for (unsigned i = 0, count = record_value_count(record->type); i < count; i++)
        next = put_number(next, record->values[i]);
    if (record_kinds[record->type].bytes != BYTES_NONE)
        next = put_number(next, (int64_t)record->length);
    return next - head;
}

enum record_flaw record_decode(struct record *record, const uint8_t *data, size_t size_bytes,
                               size_t *position)
{
    enum record_flaw flaw = RECORD_SOUND;
    size_t next = *position;
    int64_t length = 0;

    if (!range_fits(next, 2, size_bytes))
        return RECORD_CUT_SHORT;
    if (data[next] >= RECORD_TYPES || data[next + 1] >= TRACE_DEVICES_MAX)
        return RECORD_MALFORMED;
    *record = (struct record){.type = data[next], .device = data[next + 1]};
    next += 2;

    for (unsigned i = 0, count = record_value_count(record->type); i < count && !flaw; i++)
        flaw = take_number(&record->values[i], data, size_bytes, &next);
    if (!flaw && record_kinds[record->type].bytes != BYTES_NONE)
        flaw = take_number(&length, data, size_bytes, &next);
    if (flaw)
        return flaw;
    if (!range_fits(next, length, size_bytes))
        return length < 0 ? RECORD_MALFORMED : RECORD_CUT_SHORT;
    record->bytes = (uint8_t *)data + next;
    record->length = length;
    *position = next + length;
    return RECORD_SOUND;
}
