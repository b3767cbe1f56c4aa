cmake_minimum_required(VERSION 3.25)
project(thimble VERSION 0.2.0 LANGUAGES C DESCRIPTION "A minimal KVM virtual machine monitor")

include(GNUInstallDirs)
include(CTest)
include(scripts/cmake/compiler.cmake)
include(scripts/cmake/helpers.cmake)
find_package(PkgConfig REQUIRED)

foreach(folder base virtio devices boot jail vmm protocol guest host
               tools/bench tools/surface tools/trace tools/trace/replay
               sdk/node docs/examples scripts/packaging fuzz tests/unit tests/system tests/bench)
    add_subdirectory(${folder})
endforeach()
