add_library(image STATIC image.c search.c)
target_link_libraries(image PUBLIC wire)

pkg_check_modules(IMAGE_TOOL REQUIRED IMPORTED_TARGET GLOBAL libarchive jansson nettle)
add_executable(thimble-image
    tool/cache.c
    tool/container.c
    tool/digest.c
    tool/draft.c
    tool/layer.c
    tool/main.c
    tool/program.c
    tool/progress.c
    tool/rootfs.c
    tool/scratch.c
    tool/source.c
    tool/spool.c
    tool/squash.c
)
target_link_libraries(thimble-image PRIVATE image client_common PkgConfig::IMAGE_TOOL)
set_target_properties(thimble-image PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/thimble)
