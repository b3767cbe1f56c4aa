/*
 * TLS, through OpenSSL: reading the name in a guest's ClientHello, ending its TLS under the guest's
 * own CA, and speaking to the real server.
 */
#pragma once

#include "host/common/site_rules.h"

#include <openssl/ssl.h>

#define TLS_LEAVES_MAX 32

/* Set the first three members and zero the rest. All else is made when it is first needed. */
struct tls_keys {
    const char *seed;  /* The CA's key follows from it, so that a fork has the same. */
    FILE *roots;       /* The certificates that the host trusts, as PEM; or NULL. */
    bool passes_roots; /* The user chose those, so the guest is to trust them too. */

    EVP_PKEY *ca_key, *leaf_key;
    X509 *ca;
    SSL_CTX *as_reader, *as_server, *as_client;
    struct tls_leaf {
        char name[EGRESS_NAME_BYTES];
        X509 *certificate;
    } leaves[TLS_LEAVES_MAX];
    unsigned next_leaf;
};

/* Before the jail: keeps OpenSSL from reading any file later. */
void tls_prepare(void);

/* What the guest is to trust, as PEM. Release it with BIO_free(). NULL on failure. */
BIO *tls_certificates(struct tls_keys *keys, bool with_ca);

enum hello_result {
    HELLO_INCOMPLETE,
    HELLO_MALFORMED,
    HELLO_READ,
};

/* `name` is empty if the ClientHello has none. */
enum hello_result tls_read_hello(struct tls_keys *keys, const void *bytes, size_t length,
                                 char name[EGRESS_NAME_BYTES]);

/* These return NULL on failure. `name` must outlast the result. */
SSL *tls_towards_guest(struct tls_keys *keys, const char *name);
SSL *tls_towards_server(struct tls_keys *keys, const char *name);
