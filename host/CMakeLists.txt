add_subdirectory(copy)
add_subdirectory(image)

pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
find_package(Threads REQUIRED)

# By name, so that a static program gets the archive and the shared library the shared one.
add_library(jansson_by_name INTERFACE)
target_include_directories(jansson_by_name INTERFACE ${JANSSON_INCLUDE_DIRS})
target_link_libraries(jansson_by_name INTERFACE ${JANSSON_LDFLAGS})

# What the library, the keeper and the importer share.
add_library(client_common OBJECT
    common/keeper_protocol.c
    common/endings.c
    common/env_file.c
    common/public_error.c
    common/file_helpers.c
    common/greeting.c
    common/image_aliases.c
    common/image_names.c
    common/image_reference.c
    common/json_values.c
    common/labels.c
    common/own_paths.c
    common/path_rules.c
    common/published_port.c
    common/record_files.c
    common/registry.c
    common/settings.c
    common/signal_names.c
    common/site_rules.c
    common/sleeper_files.c
    common/spawn.c
    common/values.c
    common/versions.c
    common/volume.c
)
target_link_libraries(client_common PUBLIC base wire jansson_by_name)

add_library(client_objects OBJECT
    changes/change_list.c
    changes/changes_apply.c
    changes/changes_compare.c
    changes/changes_patch.c
    changes/changes_receive.c
    lib/command_spec.c
    lib/describe.c
    lib/guest_changes.c
    lib/guest_config.c
    lib/cancel.c
    lib/guest_copy.c
    lib/guest_detached.c
    lib/guest_fork.c
    lib/exchange.c
    lib/guest.c
    lib/image_calls.c
    lib/list.c
    lib/migration_transport.c
    lib/policy_file.c
    lib/notes.c
    lib/record_reader.c
    lib/guest_process.c
    lib/guest_rules.c
    lib/stop_each.c
    lib/stream_relay.c
    lib/guest_start.c
    lib/guest_migrate.c
    lib/guest_trim.c
    lib/revival.c
)
target_link_libraries(client_objects PUBLIC base wire copy jansson_by_name Threads::Threads)

add_library(libthimble SHARED)
target_link_libraries(libthimble PRIVATE client_objects client_common)
target_include_directories(libthimble INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_options(libthimble PRIVATE
    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/lib/exports.map)
set_target_properties(libthimble PROPERTIES OUTPUT_NAME thimble VERSION ${PROJECT_VERSION} SOVERSION 0)
add_dependencies(libthimble thimble-keeper thimble-image)

# The same with its inner functions in reach, for the command, the tests and the fuzzers.
add_library(client STATIC)
target_link_libraries(client PUBLIC client_objects client_common)

add_library(api_client STATIC common/api_client.c)
target_link_libraries(api_client PUBLIC client)

add_library(reactor STATIC common/reactor.c)
target_link_libraries(reactor PUBLIC base)

add_library(keeper STATIC
    keeper/activity.c
    keeper/agent.c
    keeper/argument_list.c
    keeper/clients.c
    keeper/clock_steps.c
    keeper/clone.c
    keeper/connection_event.c
    keeper/disks.c
    keeper/egress_events.c
    keeper/egress_process.c
    keeper/forwards.c
    keeper/guest_plan.c
    keeper/guest_reports.c
    keeper/guest_views.c
    keeper/huge_pages.c
    keeper/image_tool.c
    keeper/job.c
    keeper/job_calls.c
    keeper/json.c
    keeper/keeper.c
    keeper/keeper_process.c
    keeper/kept_options.c
    keeper/life.c
    keeper/link_plan.c
    keeper/manifest.c
    keeper/meter.c
    keeper/monitor_arguments.c
    keeper/monitor_calls.c
    keeper/monitor_memory.c
    keeper/monitor_process.c
    keeper/passt.c
    keeper/record.c
    keeper/record_store.c
    keeper/relay_process.c
    keeper/report_pipe.c
    keeper/resolvers.c
    keeper/share_plan.c
    keeper/share_process.c
    keeper/sleeper.c
    keeper/sleeper_disks.c
    keeper/snapshot_job.c
    keeper/steps_migrate.c
    keeper/steps_save.c
    keeper/steps_start.c
    keeper/steps_stop.c
    keeper/storage.c
    keeper/tail.c
    keeper/talk.c
    keeper/template_builder.c
    keeper/template_cache.c
    keeper/trim.c
    keeper/trim_job.c
    keeper/written.c
    migrate/arrival.c
    migrate/arrival_files.c
    migrate/convergence.c
    migrate/departure.c
    migrate/disk_scan.c
    migrate/intake.c
    migrate/known_images.c
    migrate/migration_stream.c
    migrate/offer.c
    migrate/rounds_sender.c
)
target_link_libraries(keeper PUBLIC api_client client image reactor nettle)

thimble_jails(relay_jail relay/relay_jail_spec.c relay_jail)
add_library(relay STATIC relay/splice.c relay/tally.c)
target_link_libraries(relay PUBLIC client reactor relay_jail)

add_subdirectory(egress)
add_subdirectory(runtime)
add_subdirectory(share)

foreach(program egress keeper relay share)
    add_executable(thimble-${program} ${program}/main.c)
    target_link_libraries(thimble-${program} PRIVATE ${program})
    set_target_properties(thimble-${program} PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/thimble)
    thimble_link_static(thimble-${program})
endforeach()
add_dependencies(thimble-keeper thimble-egress thimble-relay thimble-share)

# Command lines and complaints, for `thimble` and the programs in tools/.
add_library(cli STATIC cli/complain.c cli/docker.c cli/flags.c cli/host_file.c)
target_link_libraries(cli PUBLIC api_client client)

add_executable(thimble
    cli/attach.c
    cli/commit.c
    cli/changes_commands.c
    cli/cp.c
    cli/detached_commands.c
    cli/doctor.c
    cli/doctor_facts.c
    cli/doctor_guest.c
    cli/doctor_host.c
    cli/doctor_self_test.c
    cli/events_command.c
    cli/json_show.c
    cli/image_command.c
    cli/inspect.c
    cli/ls.c
    cli/main.c
    cli/manage.c
    cli/merge.c
    cli/migrate_command.c
    cli/ports.c
    cli/policy_command.c
    cli/run_commands.c
    cli/selection.c
    cli/stop.c
    cli/tool.c
    cli/trim_command.c
)
target_link_libraries(thimble PRIVATE cli image)
thimble_link_static(thimble)
add_dependencies(thimble thimble-keeper thimble-image thimble-tar guest-files)
