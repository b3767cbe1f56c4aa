# The devices need the monitor's read() and write() to pass its filters. What they are compared with
# makes the plain calls, through syscall().
add_executable(io-native native.c native_disk.c native_net.c native_vsock.c pump.c
               ${PROJECT_SOURCE_DIR}/vmm/transfer_calls.c)
target_link_libraries(io-native PRIVATE device_driver vmm_jail)
add_executable(stream stream.c pump.c ${PROJECT_SOURCE_DIR}/tests/system/guest/endpoint.c)
target_link_libraries(stream PRIVATE base)
add_executable(visits visits.c ${PROJECT_SOURCE_DIR}/tests/system/guest/endpoint.c)
target_link_libraries(visits PRIVATE base)

foreach(target io-native stream visits)
    thimble_link_static(${target})
    set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
