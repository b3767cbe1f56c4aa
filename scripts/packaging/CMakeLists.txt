# `cmake --install`, from which the archive is made, and the .deb. Every part finds the others relative to
# itself, so the folders below the prefix are fixed, but for the library's, and an installed tree can be moved.

configure_file(apparmor-setup ${PROJECT_BINARY_DIR}/libexec/thimble/apparmor-setup COPYONLY)

# Sanitized programs are for tests only. The manuals and notices come from running the programs and from
# the installed packages, so a package is made on its own architecture.
if(THIMBLE_SANITIZE OR CMAKE_CROSSCOMPILING)
    return()
endif()

include(CMakePackageConfigHelpers)
find_package(Python3 3.11 REQUIRED)
set(share ${PROJECT_BINARY_DIR}/share/thimble)
set(made ${CMAKE_CURRENT_BINARY_DIR})

install(CODE "
    if(NOT EXISTS \"${share}/vmlinux.config\")
        message(FATAL_ERROR \"The guest kernel is not built: run ./dev build, or build the target kernel\")
    endif()")
add_custom_target(kernel
    COMMAND bash -c [[source "$0/scripts/lib.sh" && stage_guest_files "$1"]]
            ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}
    USES_TERMINAL VERBATIM)

install(TARGETS thimble thimble-vmm thimble-runtime DESTINATION bin)
install(TARGETS thimble-image thimble-keeper thimble-egress thimble-relay thimble-share DESTINATION libexec/thimble)
install(PROGRAMS apparmor-setup DESTINATION libexec/thimble)
install(FILES ${share}/vmlinux ${share}/vmlinux.config ${share}/System.map ${share}/init.cpio
        ${share}/busybox.img ${share}/pod.img
        DESTINATION share/thimble)
# Only `./dev build --pods` and a release make these.
install(FILES ${share}/vmlinux-full ${share}/vmlinux-full.config DESTINATION share/thimble OPTIONAL)
install(DIRECTORY kubernetes DESTINATION share/thimble USE_SOURCE_PERMISSIONS)

# The library, for pkg-config and as thimble::thimble for CMake.
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/thimble)
# The archive brings its own Jansson, in a folder that only the library searches.
set_target_properties(libthimble PROPERTIES EXPORT_NAME thimble INSTALL_RPATH $ORIGIN/thimble)
install(TARGETS libthimble EXPORT thimble DESTINATION ${CMAKE_INSTALL_LIBDIR}
        INCLUDES DESTINATION include)
install(FILES ${PROJECT_SOURCE_DIR}/host/include/thimble.h DESTINATION include)
install(EXPORT thimble NAMESPACE thimble:: FILE thimble-config.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(thimble-config-version.cmake COMPATIBILITY SameMajorVersion)
file(RELATIVE_PATH pkgconfig_to_include /${CMAKE_INSTALL_LIBDIR}/pkgconfig /include)
configure_file(thimble.pc.in thimble.pc @ONLY)
install(FILES ${made}/thimble-config-version.cmake DESTINATION ${cmake_folder})
install(FILES ${made}/thimble.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

get_property(tools GLOBAL PROPERTY THIMBLE_TOOLS)
add_custom_command(OUTPUT manuals.stamp
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/make_manuals.py ${made}/share
            ${PROJECT_VERSION} $<TARGET_FILE:thimble> $<TARGET_FILE:thimble-vmm>
    COMMAND touch manuals.stamp
    DEPENDS make_manuals.py thimble thimble-vmm ${tools} VERBATIM)
# The tests' folders come after this one, so these are all installed.
get_property(programs GLOBAL PROPERTY THIMBLE_STATIC)
list(APPEND programs thimble-vmm-trace) # It takes over the link options of thimble-vmm.
list(TRANSFORM programs REPLACE .+ ${PROJECT_BINARY_DIR}/link-maps/\\0.map OUTPUT_VARIABLE maps)
add_custom_command(OUTPUT notices.stamp
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/make-notices.sh ${made}/share/doc/thimble ${maps}
    COMMAND touch notices.stamp
    DEPENDS make-notices.sh ${programs} guest-files VERBATIM)
add_custom_target(manuals ALL DEPENDS manuals.stamp notices.stamp)
install(DIRECTORY ${made}/share/ DESTINATION share)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/SECURITY.md
        DESTINATION share/doc/thimble)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION share/doc/thimble)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Thimble project" CACHE STRING "The .deb's maintainer")
set(CPACK_PACKAGE_DESCRIPTION
    "Runs untrusted commands in small virtual machines, from a shell or through
libthimble. It comes with a guest kernel and a BusyBox root.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "passt, skopeo")
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(scripts postinst prerm triggers)
list(TRANSFORM scripts PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/deb/ OUTPUT_VARIABLE CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
