# The page's style sheet, as the bytes of a C array.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS html_style.css)
file(READ html_style.css style HEX)
string(REGEX REPLACE "(..)" "0x\\1," style ${style})
file(CONFIGURE OUTPUT html_style.inc CONTENT "${style}\n")

add_library(surface STATIC
    arch/${THIMBLE_ARCH}.c
    check.c
    check_jail.c
    configure.c
    descriptors.c
    diff.c
    helper_report.c
    html_matrix.c
    html_page.c
    html_picture.c
    html_text.c
    model.c
    named_guest.c
    names.c
    process_report.c
    surface_print.c
    device_probe.c
    surface_report.c
    spec_report.c
)
target_include_directories(surface PRIVATE ${PROJECT_BINARY_DIR})
target_compile_definitions(surface PRIVATE SURFACE_ARCH="${THIMBLE_ARCH}")
target_link_libraries(surface PUBLIC vmm_machine vmm_confine egress_jail relay_jail share_jail unpack_jails api_client)
# See model.c.
target_link_options(surface INTERFACE -Wl,--wrap=ioctl,--wrap=io_uring_register_restrictions)

thimble_tool(surface SOURCES main.c LIBRARIES surface)
