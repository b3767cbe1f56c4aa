#include "host/egress/tls.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/param_build.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>

#define CURVE       "prime256v1"
#define POINT_BYTES 65
#define DAY_S       (24L * 3600)
/* A guest's clock may lag. */
#define BACKDATING_S (7 * DAY_S)
#define CA_LIFE_S    (3650 * DAY_S)
#define LEAF_LIFE_S  (365 * DAY_S)

static const unsigned char http1[] = "\x08http/1.1";

void tls_prepare(void)
{
    OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL);
}

static EVP_PKEY *derive_key(const char *seed)
{
    unsigned char digest[SHA256_DIGEST_LENGTH], point_bytes[POINT_BYTES];
    EC_GROUP *group = EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1);
    EC_POINT *point = group ? EC_POINT_new(group) : NULL;
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "EC", NULL);
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    OSSL_PARAM *parameters = NULL;
    EVP_PKEY *key = NULL;

    SHA256((const unsigned char *)seed, strlen(seed), digest);
    digest[0] &= 0x7f; /* So it is less than the group's order. */
    BIGNUM *scalar = BN_bin2bn(digest, sizeof(digest), NULL);
    if (point && context && builder && scalar &&
        EC_POINT_mul(group, point, scalar, NULL, NULL, NULL) &&
        EC_POINT_point2oct(group, point, POINT_CONVERSION_UNCOMPRESSED, point_bytes,
                           sizeof(point_bytes), NULL) &&
        OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME, CURVE, 0) &&
        OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_PRIV_KEY, scalar) &&
        OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY, point_bytes,
                                         sizeof(point_bytes)) &&
        (parameters = OSSL_PARAM_BLD_to_param(builder)) && EVP_PKEY_fromdata_init(context) > 0)
        EVP_PKEY_fromdata(context, &key, EVP_PKEY_KEYPAIR, parameters);
    OSSL_PARAM_free(parameters);
    OSSL_PARAM_BLD_free(builder);
    EVP_PKEY_CTX_free(context);
    BN_clear_free(scalar);
    EC_POINT_free(point);
    EC_GROUP_free(group);
    return key;
}

static bool extend(X509 *certificate, X509 *issuer, int kind, const char *value)
{
    X509V3_CTX context;

    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, kind, value);
    bool is_added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return is_added;
}

/* With no `name`, the CA's own. Strict clients, such as Python 3.13, want the keys' identifiers. */
static X509 *issue(const struct tls_keys *keys, const char *name)
{
    X509 *certificate = X509_new(), *issuer = name ? keys->ca : certificate;
    const char *title = name ? "Thimble relay" : "Thimble guest CA";
    char alternative[sizeof("DNS:") + EGRESS_NAME_BYTES];
    uint64_t serial = 0;

    snprintf(alternative, sizeof(alternative), "DNS:%s", name ? name : "");
    if (certificate && RAND_bytes((unsigned char *)&serial, sizeof(serial)) == 1 &&
        X509_set_version(certificate, X509_VERSION_3) &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
        X509_gmtime_adj(X509_getm_notBefore(certificate), -BACKDATING_S) &&
        X509_gmtime_adj(X509_getm_notAfter(certificate), name ? LEAF_LIFE_S : CA_LIFE_S) &&
        X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                   (const unsigned char *)title, -1, -1, 0) &&
        X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
        X509_set_pubkey(certificate, name ? keys->leaf_key : keys->ca_key) &&
        extend(certificate, issuer, NID_subject_key_identifier, "hash") &&
        extend(certificate, issuer, NID_authority_key_identifier, "keyid:always") &&
        extend(certificate, issuer, NID_basic_constraints,
               name ? "critical,CA:FALSE" : "critical,CA:TRUE,pathlen:0") &&
        extend(certificate, issuer, NID_key_usage,
               name ? "critical,digitalSignature" : "critical,keyCertSign,cRLSign") &&
        (!name || (extend(certificate, issuer, NID_ext_key_usage, "serverAuth") &&
                   extend(certificate, issuer, NID_subject_alt_name, alternative))) &&
        X509_sign(certificate, keys->ca_key, EVP_sha256()))
        return certificate;
    X509_free(certificate);
    return NULL;
}

static X509 *find_ca(struct tls_keys *keys)
{
    if (!keys->ca_key)
        keys->ca_key = derive_key(keys->seed);
    if (keys->ca_key && !keys->ca)
        keys->ca = issue(keys, NULL);
    return keys->ca;
}

static X509 *find_leaf(struct tls_keys *keys, const char *name)
{
    for (struct tls_leaf *leaf = keys->leaves; leaf < keys->leaves + TLS_LEAVES_MAX; leaf++) {
        if (leaf->certificate && strcmp(leaf->name, name) == 0 &&
            X509_cmp_current_time(X509_get0_notAfter(leaf->certificate)) > 0)
            return leaf->certificate;
    }
    if (!keys->leaf_key)
        keys->leaf_key = EVP_EC_gen(CURVE);
    if (!keys->leaf_key || !find_ca(keys))
        return NULL;

    struct tls_leaf *leaf = &keys->leaves[keys->next_leaf++ % TLS_LEAVES_MAX];
    X509_free(leaf->certificate);
    snprintf(leaf->name, sizeof(leaf->name), "%s", name);
    return leaf->certificate = issue(keys, name);
}

/* Only the certificates: the file may hold a private key too. */
BIO *tls_certificates(struct tls_keys *keys, bool with_ca)
{
    BIO *text = BIO_new(BIO_s_mem());
    char *kind, *header;
    unsigned char *bytes;
    long length;

    if (!text || (with_ca && (!find_ca(keys) || !PEM_write_bio_X509(text, keys->ca)))) {
        BIO_free(text);
        return NULL;
    }
    if (keys->passes_roots)
        fseek(keys->roots, 0, SEEK_SET);
    while (keys->passes_roots && PEM_read(keys->roots, &kind, &header, &bytes, &length)) {
        if (strcmp(kind, PEM_STRING_X509) == 0)
            PEM_write_bio(text, kind, "", bytes, length);
        OPENSSL_free(kind);
        OPENSSL_free(header);
        OPENSSL_clear_free(bytes, (size_t)length);
    }
    return text;
}

struct hello_reading {
    enum hello_result result;
    char *name;
};

static int note_name(SSL *tls, int *alert, void *unused)
{
    struct hello_reading *reading = SSL_get_app_data(tls);
    const char *name = SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name);

    (void)alert, (void)unused;
    reading->name[0] = '\0';
    reading->result =
        !name || site_name_tidy(name, strlen(name), reading->name) ? HELLO_READ : HELLO_MALFORMED;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* OpenSSL plays a server of any version, up to the moment at which it has the name. */
enum hello_result tls_read_hello(struct tls_keys *keys, const void *bytes, size_t length,
                                 char name[EGRESS_NAME_BYTES])
{
    struct hello_reading reading = {HELLO_MALFORMED, name};

    if (!keys->as_reader && (keys->as_reader = SSL_CTX_new(TLS_server_method()))) {
        SSL_CTX_set_security_level(keys->as_reader, 0);
        SSL_CTX_set_options(keys->as_reader, SSL_OP_NO_TICKET);
        SSL_CTX_set_tlsext_servername_callback(keys->as_reader, note_name);
    }

    SSL *tls = keys->as_reader ? SSL_new(keys->as_reader) : NULL;
    if (!tls)
        return HELLO_MALFORMED;
    SSL_set_bio(tls, BIO_new_mem_buf(bytes, (int)length), BIO_new(BIO_s_null()));
    BIO_set_mem_eof_return(SSL_get_rbio(tls), -1);
    SSL_set_app_data(tls, &reading);
    ERR_clear_error();
    if (SSL_get_error(tls, SSL_accept(tls)) == SSL_ERROR_WANT_READ)
        reading.result = HELLO_INCOMPLETE;
    SSL_free(tls);
    return reading.result;
}

static int check_name(SSL *tls, int *alert, void *unused)
{
    const char *given = SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name);
    char name[EGRESS_NAME_BYTES];

    (void)unused;
    *alert = SSL_AD_UNRECOGNIZED_NAME;
    return given && site_name_tidy(given, strlen(given), name) &&
                   strcmp(name, SSL_get_app_data(tls)) == 0
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int choose_http1(SSL *tls, const unsigned char **chosen, unsigned char *length,
                        const unsigned char *offered, unsigned offered_bytes, void *unused)
{
    (void)tls, (void)unused;
    return SSL_select_next_proto((unsigned char **)chosen, length, http1, sizeof(http1) - 1,
                                 offered, offered_bytes) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context)
        return NULL;
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    return context;
}

SSL *tls_towards_guest(struct tls_keys *keys, const char *name)
{
    if (!keys->as_server && (keys->as_server = new_context(TLS_server_method()))) {
        SSL_CTX_set_tlsext_servername_callback(keys->as_server, check_name);
        SSL_CTX_set_alpn_select_cb(keys->as_server, choose_http1, NULL);
    }

    X509 *leaf = find_leaf(keys, name);
    SSL *tls = leaf && keys->as_server ? SSL_new(keys->as_server) : NULL;
    if (tls && SSL_use_cert_and_key(tls, leaf, keys->leaf_key, NULL, 1) &&
        SSL_set_app_data(tls, (char *)name)) {
        SSL_set_accept_state(tls);
        return tls;
    }
    SSL_free(tls);
    return NULL;
}

static void load_roots(SSL_CTX *context, FILE *roots)
{
    fseek(roots, 0, SEEK_SET);
    for (X509 *root; (root = PEM_read_X509_AUX(roots, NULL, NULL, NULL)); X509_free(root))
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root);
}

SSL *tls_towards_server(struct tls_keys *keys, const char *name)
{
    if (!keys->as_client && (keys->as_client = new_context(TLS_client_method()))) {
        SSL_CTX_set_verify(keys->as_client, SSL_VERIFY_PEER, NULL);
        SSL_CTX_set_alpn_protos(keys->as_client, http1, sizeof(http1) - 1);
        if (keys->roots)
            load_roots(keys->as_client, keys->roots);
    }

    SSL *tls = keys->as_client ? SSL_new(keys->as_client) : NULL;
    if (tls && SSL_set_tlsext_host_name(tls, name) && SSL_set1_host(tls, name)) {
        SSL_set_hostflags(tls, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                   X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
        SSL_set_connect_state(tls);
        return tls;
    }
    SSL_free(tls);
    return NULL;
}
