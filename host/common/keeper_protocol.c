#include "host/common/keeper_protocol.h"

#include "base/io.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(CONTROL_FDS_MAX * sizeof(int))];
};

void control_begin(struct wire_buffer *buffer, enum control_type type)
{
    wire_begin(buffer, (enum frame_type)type);
}

void control_begin_end(struct wire_buffer *buffer, const struct thimble_end *end)
{
    control_begin(buffer, CONTROL_END);
    wire_add_number(buffer, "reason", (uint64_t)end->reason);
    wire_add_text(buffer, "message", end->message);
}

void control_read_end(const struct frame *frame, struct thimble_end *end)
{
    const char *text = frame_text(frame, "message");

    end->reason = (int)frame_number(frame, "reason", THIMBLE_END_ERROR);
    text_sanitize(end->message, sizeof(end->message), text, text ? strlen(text) : 0);
}

int control_send(int fd, struct wire_buffer *buffer, const int *fds, size_t fd_count, int flags)
{
    struct iovec content = {buffer->data, buffer->length};
    struct msghdr message = {.msg_iov = &content, .msg_iovlen = 1};
    union rights rights = {0};
    ssize_t sent = -1;

    if (fd_count > 0) {
        rights.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(fd_count * sizeof(int)),
                                         .cmsg_level = SOL_SOCKET,
                                         .cmsg_type = SCM_RIGHTS};
        memcpy(rights.space + CMSG_LEN(0), fds, fd_count * sizeof(int));
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
    }
    errno = ENOMEM;
    if (!buffer->failed)
        sent = TEMP_FAILURE_RETRY(sendmsg(fd, &message, flags | MSG_NOSIGNAL));
    wire_buffer_free(buffer);
    return sent < 0 ? -1 : 0;
}

void control_close_fds(struct control_message *message)
{
    for (size_t i = 0; i < CONTROL_FDS_MAX; i++)
        close_fd(&message->fds[i]);
}

int control_receive(int fd, struct control_message *message, int flags)
{
    struct iovec content = {message->storage, sizeof(message->storage)};
    union rights rights = {0};
    struct msghdr header = {.msg_iov = &content,
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = sizeof(rights)};
    struct error ignored;
    ssize_t length;

    memset(message->fds, -1, sizeof(message->fds));
    /* A peer that closed with requests unread shows as one reset, ahead of what it had sent. */
    do {
        length = recvmsg(fd, &header, flags | MSG_CMSG_CLOEXEC);
    } while (length < 0 && (errno == EINTR || errno == ECONNRESET));
    if (length <= 0)
        return (int)length;

    if (header.msg_controllen >= CMSG_LEN(0) && rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(message->fds, rights.space + CMSG_LEN(0),
               min_u64(rights.header.cmsg_len - CMSG_LEN(0), sizeof(message->fds)));
    errno = header.msg_flags & MSG_CTRUNC ? EMFILE : EPROTO;
    if ((header.msg_flags & MSG_CTRUNC) ||
        wire_parse(message->storage, (size_t)length, CONTROL_MESSAGE_BYTES, &message->frame,
                   &ignored) != length) {
        control_close_fds(message);
        return -1;
    }
    return 1;
}

void control_answer(int fd, const struct error *err)
{
    struct wire_buffer answer = {0};

    wire_begin(&answer, err ? FRAME_ERROR : FRAME_OK);
    if (err) {
        wire_add_number(&answer, "code", error_code(err));
        wire_add_text(&answer, "message", err->message);
    }
    control_send(fd, &answer, NULL, 0, MSG_DONTWAIT);
}

int control_check_answer(const struct frame *answer, struct error *err)
{
    const char *message = frame_text(answer, "message");

    if (answer->type == FRAME_OK)
        return 0;
    return error_coded(err, frame_number(answer, "code", THIMBLE_ERROR_HOST), "%s",
                       message ? message : "the guest's keeper gave no reason");
}

int frame_to_file(const struct wire_buffer *buffer, struct error *err)
{
    if (buffer->failed)
        return error_config(err, "the options are over the limit of %u bytes, or memory ran out",
                            FRAME_REQUEST_MAX_BYTES);

    AUTO_CLOSE int fd = memfd_create("thimble", MFD_CLOEXEC);
    if (fd < 0 || write_full(fd, buffer->data, buffer->length) < 0)
        return error_host(err, "cannot make a file in memory: %m");
    return take_fd(&fd);
}

int frame_from_file(int fd, enum control_type type, struct frame *frame, char **storage,
                    struct error *err)
{
    struct stat info;

    *storage = NULL;
    if (fstat(fd, &info) < 0)
        return error_host(err, "cannot read the options: %m");
    size_t size =
        min_u64((uint64_t)info.st_size, sizeof(struct frame_header) + FRAME_REQUEST_MAX_BYTES);
    *storage = malloc(size + 1);
    if (!*storage)
        return error_memory(err);

    ssize_t length = pread_full(fd, *storage, size, 0);
    if (length < 0)
        return error_host(err, "cannot read the options: %m");
    if (wire_parse(*storage, (size_t)length, FRAME_REQUEST_MAX_BYTES, frame, err) != info.st_size ||
        (int)frame->type != (int)type)
        return error_config(err, "the saved options are damaged");
    return 0;
}
