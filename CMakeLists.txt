cmake_minimum_required(VERSION 3.25)
project(thimble VERSION 0.1.0 LANGUAGES C DESCRIPTION "A minimal KVM virtual machine monitor")

include(GNUInstallDirs)
include(CTest)
include(cmake/compiler.cmake)
include(cmake/helpers.cmake)
find_package(PkgConfig REQUIRED)

foreach(folder base virtio devices boot jail vmm trace protocol guest host tools/bench tools/replay tools/surface examples
               packaging fuzz tests/unit tests/system tests/bench)
    if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
        add_subdirectory(${folder})
    endif()
endforeach()
