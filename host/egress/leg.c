#include "host/egress/leg.h"

#include <openssl/err.h>
#include <sys/socket.h>

static ssize_t read_plain(struct leg *leg, void *buffer, size_t size_bytes)
{
    if (leg->first_byte >= 0) {
        *(uint8_t *)buffer = (uint8_t)leg->first_byte;
        leg->first_byte = -1;
        return 1;
    }

    ssize_t length = leg->is_guest ? chunks_read(&leg->chunks, buffer, size_bytes)
                                   : recv(leg->watch.fd, buffer, size_bytes, 0);
    leg->is_at_end = length == 0;
    return length;
}

static ssize_t write_plain(struct leg *leg, const void *bytes, size_t length)
{
    return leg->is_guest ? chunks_write(&leg->chunks, bytes, length)
                         : send(leg->watch.fd, bytes, length, MSG_NOSIGNAL);
}

static int note_wait(BIO *bio, ssize_t result, int direction)
{
    BIO_clear_retry_flags(bio);
    if (result < 0 && errno == EAGAIN)
        BIO_set_flags(bio, BIO_FLAGS_SHOULD_RETRY | direction);
    return (int)result;
}

static int bio_read(BIO *bio, char *buffer, int size_bytes)
{
    return note_wait(bio, read_plain(BIO_get_data(bio), buffer, (size_t)size_bytes),
                     BIO_FLAGS_READ);
}

static int bio_write(BIO *bio, const char *bytes, int length)
{
    return note_wait(bio, write_plain(BIO_get_data(bio), bytes, (size_t)length), BIO_FLAGS_WRITE);
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

bool leg_start_tls(struct leg *leg, SSL *tls)
{
    static BIO_METHOD *method;

    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "leg"))) {
        BIO_meth_set_read(method, bio_read);
        BIO_meth_set_write(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
    leg->tls = tls;

    BIO *bio = tls && method ? BIO_new(method) : NULL;
    if (!bio)
        return false;
    BIO_set_data(bio, leg);
    SSL_set_bio(tls, bio, bio);
    return true;
}

/* The BIO never says that it is at its end, so OpenSSL can still write after one with no alert. */
static ssize_t tls_outcome(struct leg *leg, int result, bool is_read)
{
    int cause = errno, kind = SSL_get_error(leg->tls, result);
    long verdict = SSL_get_verify_result(leg->tls);

    if (result > 0)
        return result;
    if (is_read && (kind == SSL_ERROR_ZERO_RETURN || (kind == SSL_ERROR_SYSCALL && leg->is_at_end &&
                                                      SSL_is_init_finished(leg->tls)))) {
        leg->was_cut = kind != SSL_ERROR_ZERO_RETURN;
        return 0;
    }
    if (kind == SSL_ERROR_SSL)
        leg->failure = verdict != X509_V_OK ? X509_verify_cert_error_string(verdict)
                                            : ERR_reason_error_string(ERR_peek_error());
    errno = kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE ? EAGAIN
            : kind == SSL_ERROR_SSL                                     ? EPROTO
            : leg->is_at_end || cause == EAGAIN                         ? ECONNRESET
                                                                        : cause;
    return -1;
}

ssize_t leg_read(struct leg *leg, void *buffer, size_t size_bytes)
{
    if (!leg->tls)
        return read_plain(leg, buffer, size_bytes);
    ERR_clear_error();
    return tls_outcome(leg, SSL_read(leg->tls, buffer, (int)size_bytes), true);
}

ssize_t leg_write(struct leg *leg, const void *bytes, size_t length)
{
    if (!leg->tls)
        return write_plain(leg, bytes, length);
    ERR_clear_error();
    return tls_outcome(leg, SSL_write(leg->tls, bytes, (int)length), false);
}

int leg_finish(struct leg *leg, bool is_cut)
{
    if (leg->tls && !is_cut && SSL_is_init_finished(leg->tls) && !leg->chunks.is_finishing) {
        ERR_clear_error();
        int result = SSL_shutdown(leg->tls);

        if (result < 0 && SSL_get_error(leg->tls, result) == SSL_ERROR_WANT_WRITE) {
            errno = EAGAIN;
            return -1;
        }
    }
    return leg->is_guest ? chunks_finish(&leg->chunks) : shutdown(leg->watch.fd, SHUT_WR);
}

void leg_close(struct leg *leg, struct reactor *reactor, bool is_reset)
{
    if (is_reset && !leg->is_guest && leg->watch.fd >= 0)
        setsockopt(leg->watch.fd, SOL_SOCKET, SO_LINGER, &(struct linger){true, 0},
                   sizeof(struct linger));
    SSL_free(leg->tls);
    leg->tls = NULL;
    reactor_close(reactor, &leg->watch);
}
