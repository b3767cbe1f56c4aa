pkg_check_modules(OPENSSL REQUIRED openssl)
pkg_check_modules(LLHTTP libllhttp)
if(LLHTTP_FOUND)
    add_library(llhttp INTERFACE)
    target_link_libraries(llhttp INTERFACE -lllhttp)
else()
    # Debian 12 has it only as source.
    find_path(LLHTTP_SOURCE_DIR llhttp.c PATHS /usr/share/llhttp NO_CMAKE_FIND_ROOT_PATH REQUIRED)
    find_path(LLHTTP_INCLUDE_DIR llhttp.h PATHS /usr/share/include/llhttp NO_CMAKE_FIND_ROOT_PATH REQUIRED)
    add_library(llhttp STATIC ${LLHTTP_SOURCE_DIR}/api.c ${LLHTTP_SOURCE_DIR}/http.c ${LLHTTP_SOURCE_DIR}/llhttp.c)
    target_include_directories(llhttp SYSTEM PUBLIC ${LLHTTP_INCLUDE_DIR})
    target_compile_options(llhttp PRIVATE -w)
endif()

thimble_jails(egress_jail egress_jail_spec.c egress_jail)

add_library(egress STATIC
    carry.c
    dial.c
    egress_report.c
    first_bytes.c
    http_filter.c
    http_head.c
    judge.c
    leg.c
    lookups.c
    passage.c
    proxy.c
    tls.c
)
# By name, so that a static program gets the archives.
target_link_libraries(egress PUBLIC client reactor relay llhttp egress_jail ${OPENSSL_STATIC_LDFLAGS})
