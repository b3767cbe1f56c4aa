add_library(image STATIC image.c)
target_link_libraries(image PUBLIC wire)

# Libraries go by name, so that a static program gets their archives. libarchive's own list has XML
# and more, which no reader of tar files needs.
pkg_check_modules(ARCHIVE REQUIRED libarchive liblz4 liblzma libzstd zlib)
add_library(archive_libraries INTERFACE)
target_include_directories(archive_libraries SYSTEM INTERFACE ${ARCHIVE_INCLUDE_DIRS})
target_link_libraries(archive_libraries INTERFACE ${ARCHIVE_LDFLAGS} bz2)

add_library(expander STATIC tool/expander.c)
target_link_libraries(expander PUBLIC base archive_libraries)

thimble_jails(unpack_jails tool/unpack_jail_spec.c unpack_archive_jail unpack_tree_jail)

pkg_check_modules(IMPORTER REQUIRED ext2fs com_err jansson nettle)
add_library(importer STATIC
    tool/acl.c
    tool/bundle.c
    tool/cache.c
    tool/choice.c
    tool/cloud_files.c
    tool/configuration.c
    tool/layered_image.c
    tool/cpu_${THIMBLE_ARCH}.c
    tool/digest.c
    tool/draft.c
    tool/feeder.c
    tool/folder.c
    tool/format_docker.c
    tool/format_oci.c
    tool/layer.c
    tool/named.c
    tool/node.c
    tool/progress.c
    tool/rootfs.c
    tool/scan.c
    tool/scratch.c
    tool/skopeo.c
    tool/skopeo_faults.c
    tool/source.c
    tool/spool.c
    tool/squash.c
    tool/squash_data.c
    tool/squash_table.c
    tool/store.c
    tool/unpack_child.c
    tool/unpacker.c
)
target_include_directories(importer SYSTEM PUBLIC ${IMPORTER_INCLUDE_DIRS})
target_link_libraries(importer PUBLIC image client_common expander unpack_jails ${IMPORTER_LDFLAGS})

add_executable(thimble-image tool/image_output.c tool/image_verbs.c tool/main.c)
target_link_libraries(thimble-image PRIVATE importer)
set_target_properties(thimble-image PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/thimble)
thimble_link_static(thimble-image)
