# The language, warnings, hardening and sanitizers of every target.

set(THIMBLE_SANITIZE OFF CACHE STRING "With clang: ON (ASan, UBSan and the fuzzers), memory, thread or coverage")
option(THIMBLE_WERROR "Treat warnings as errors" ON)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# No NDEBUG: an assertion marks a bug of our own, and stopping is safer than going on.
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE THIMBLE_VERSION="${PROJECT_VERSION}")
add_compile_options(
    -Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wundef -Wstrict-prototypes -Wmissing-prototypes
    -Wimplicit-fallthrough -Wwrite-strings -Wno-missing-field-initializers
    -fstack-protector-strong -fstack-clash-protection -fno-strict-aliasing
    -ffunction-sections -fdata-sections -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_link_options(-Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections)
if(THIMBLE_WERROR)
    add_compile_options(-Werror)
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    set(THIMBLE_ARCH x86_64)
    add_compile_options(-fcf-protection=full)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
    set(THIMBLE_ARCH arm64)
    add_compile_options(-mbranch-protection=standard)
else()
    message(FATAL_ERROR "Thimble runs on x86-64 and arm64 hosts only, and this is ${CMAKE_SYSTEM_PROCESSOR}")
endif()

if(THIMBLE_SANITIZE)
    if(NOT CMAKE_C_COMPILER_ID STREQUAL "Clang")
        message(FATAL_ERROR "THIMBLE_SANITIZE needs clang: add -DCMAKE_C_COMPILER=clang")
    endif()
    set(CMAKE_C_FLAGS_RELEASE "-O1 -g1")
    set(sanitizers -fsanitize=address,undefined)
    if(THIMBLE_SANITIZE MATCHES "^(memory|thread)$")
        set(sanitizers -fsanitize=${THIMBLE_SANITIZE})
    elseif(THIMBLE_SANITIZE STREQUAL "coverage")
        set(sanitizers -fsanitize=address -fprofile-instr-generate -fcoverage-mapping)
    endif()
    add_compile_options(${sanitizers} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(${sanitizers})
    if(NOT THIMBLE_SANITIZE STREQUAL "thread")
        set(THIMBLE_FUZZERS ON)
        add_compile_options(-fsanitize=fuzzer-no-link)
    endif()
elseif(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
    add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
endif()
