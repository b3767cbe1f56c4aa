#include "protocol/chunks.h"

#include <endian.h>
#include <sys/socket.h>

#define LENGTH_BYTES sizeof(uint32_t)

ssize_t chunks_read(struct chunks *chunks, void *buffer, size_t size_bytes)
{
    for (;;) {
        if (chunks->in_length_bytes == LENGTH_BYTES) {
            chunks->in_length_bytes = 0;
            chunks->in_left = le32toh(chunks->in_length);
            chunks->has_ended = chunks->in_left == 0;
        }
        if (chunks->has_ended)
            return 0;

        struct iovec parts[] = {
            {buffer, min_u64(size_bytes, chunks->in_left)},
            {(char *)&chunks->in_length + chunks->in_length_bytes,
             LENGTH_BYTES - chunks->in_length_bytes},
        };
        struct msghdr message = {.msg_iov = parts,
                                 .msg_iovlen = size_bytes >= chunks->in_left ? 2 : 1};
        ssize_t got = recvmsg(chunks->fd, &message, 0);
        if (got == 0)
            errno = ECONNRESET;
        if (got <= 0)
            return -1;

        size_t length = min_u64((size_t)got, parts[0].iov_len);
        chunks->in_left -= (uint32_t)length;
        chunks->in_length_bytes += (uint8_t)((size_t)got - length);
        if (length > 0)
            return (ssize_t)length;
    }
}

static void begin_chunk(struct chunks *chunks, size_t length)
{
    chunks->out_left = (uint32_t)length;
    chunks->out_length = htole32(chunks->out_left);
    chunks->out_length_left = LENGTH_BYTES;
}

/* Returns how many of `bytes` went. */
static ssize_t send_chunk(struct chunks *chunks, const void *bytes, size_t length)
{
    struct iovec parts[] = {
        {(char *)&chunks->out_length + LENGTH_BYTES - chunks->out_length_left,
         chunks->out_length_left},
        {(void *)bytes, min_u64(length, chunks->out_left)},
    };
    ssize_t sent =
        sendmsg(chunks->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);

    if (sent < 0)
        return -1;

    size_t of_length = min_u64((size_t)sent, chunks->out_length_left);
    chunks->out_length_left -= (uint8_t)of_length;
    chunks->out_left -= (uint32_t)((size_t)sent - of_length);
    return sent - (ssize_t)of_length;
}

ssize_t chunks_write(struct chunks *chunks, const void *bytes, size_t length)
{
    ssize_t sent = 0;

    if (chunks->out_left == 0)
        begin_chunk(chunks, min_u64(length, CHUNK_DATA_BYTES));
    while (sent == 0)
        sent = send_chunk(chunks, bytes, length);
    return sent;
}

int chunks_finish(struct chunks *chunks)
{
    if (!chunks->is_finishing)
        begin_chunk(chunks, 0);
    chunks->is_finishing = true;
    while (chunks->out_length_left > 0) {
        if (send_chunk(chunks, NULL, 0) < 0)
            return -1;
    }
    return 0;
}
