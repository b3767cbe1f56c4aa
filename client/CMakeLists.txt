add_subdirectory(copy)
add_subdirectory(image)

pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
find_package(Threads REQUIRED)

# What the library and the keeper share.
add_library(client_common OBJECT
    common/control.c
    common/endings.c
    common/error.c
    common/files.c
    common/paths.c
    common/registry.c
    common/settings.c
    common/spawn.c
    common/values.c
)
target_link_libraries(client_common PUBLIC base wire)

add_library(client_objects OBJECT
    lib/command.c
    lib/config.c
    lib/copy.c
    lib/exchange.c
    lib/guest.c
    lib/list.c
    lib/policy.c
    lib/process.c
    lib/relay.c
    lib/start.c
)
target_link_libraries(client_objects PUBLIC base wire copy Threads::Threads)
# By name, so that a static program gets the archive and the shared library the shared one.
target_include_directories(client_objects PUBLIC ${JANSSON_INCLUDE_DIRS})
target_link_libraries(client_objects PUBLIC ${JANSSON_LDFLAGS})

add_library(libthimble SHARED)
target_link_libraries(libthimble PRIVATE client_objects client_common)
target_include_directories(libthimble INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_options(libthimble PRIVATE
    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/lib/exports.map)
set_target_properties(libthimble PROPERTIES OUTPUT_NAME thimble VERSION ${PROJECT_VERSION} SOVERSION 0)
add_dependencies(libthimble thimble-keeper)

# The same with its inner functions in reach, for the command, the tests and the fuzzers.
add_library(client STATIC)
target_link_libraries(client PUBLIC client_objects client_common)

add_library(keeper STATIC
    keeper/agent.c
    keeper/api.c
    keeper/arguments.c
    keeper/clients.c
    keeper/clone.c
    keeper/disks.c
    keeper/forward.c
    keeper/huge_pages.c
    keeper/json.c
    keeper/keeper.c
    keeper/lifecycle.c
    keeper/manifest.c
    keeper/monitor.c
    keeper/network.c
    keeper/record.c
    keeper/resolvers.c
    keeper/snapshot.c
    keeper/splice.c
    keeper/storage.c
    keeper/tail.c
    keeper/written.c
)
target_link_libraries(keeper PUBLIC client image)

add_executable(thimble-keeper keeper/main.c)
target_link_libraries(thimble-keeper PRIVATE keeper)
set_target_properties(thimble-keeper PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/thimble)
thimble_link_static(thimble-keeper)

# Command lines and complaints, for `thimble` and the programs in tools/.
add_library(cli STATIC cli/complain.c cli/docker.c cli/flags.c)
target_link_libraries(cli PUBLIC client)

add_executable(thimble
    cli/attach.c
    cli/cp.c
    cli/doctor.c
    cli/image.c
    cli/ls.c
    cli/main.c
    cli/manage.c
    cli/merge.c
    cli/run.c
    cli/tool.c
)
target_link_libraries(thimble PRIVATE cli image)
thimble_link_static(thimble)
add_dependencies(thimble thimble-keeper thimble-image thimble-tar guest-files)
