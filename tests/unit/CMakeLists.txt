pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)
add_library(unit_main STATIC unit.c)
target_link_libraries(unit_main PUBLIC PkgConfig::CHECK)

# One folder of tests for each folder of source.
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list ${lists})
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
endforeach()
