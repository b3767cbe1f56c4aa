# lib/thimble.node, beside the library. Its headers come from npm, so only build.sh builds it.
add_library(thimble-node MODULE EXCLUDE_FROM_ALL addon/node_addon.c addon/node_calls.c)
target_compile_definitions(thimble-node PRIVATE NAPI_VERSION=8)
target_include_directories(thimble-node SYSTEM PRIVATE node_modules/node-api-headers/include)
target_link_libraries(thimble-node PRIVATE libthimble)
# Node unloads an add-on when the last worker that used it ends.
target_link_options(thimble-node PRIVATE -Wl,-z,nodelete)
set_target_properties(thimble-node PROPERTIES OUTPUT_NAME thimble PREFIX "" SUFFIX .node
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
