if(NOT THIMBLE_FUZZERS)
    return()
endif()

# Only the code under test guides the fuzzers.
add_compile_options(-fno-sanitize=fuzzer-no-link)
if(THIMBLE_SANITIZE STREQUAL "memory")
    add_compile_definitions(THIMBLE_MSAN)
endif()

# Writes NAME.dict beside the program, from the short string literals of the given sources.
function(write_dictionary name)
    set(words)
    foreach(source ${ARGN})
        file(READ ${PROJECT_SOURCE_DIR}/${source} text)
        string(REGEX MATCHALL "\"[-A-Za-z0-9_/:]+\"" found "${text}")
        list(APPEND words ${found})
    endforeach()
    list(REMOVE_DUPLICATES words)
    list(JOIN words "\n" text)
    file(WRITE ${PROJECT_BINARY_DIR}/fuzz/fuzz-${name}.dict "\"\\x00\"\n${text}\n")
endfunction()

# thimble_fuzzer(NAME SOURCES file... LIBRARIES target... [WORDS file...] [RUNS count]): a libFuzzer
# program, fuzz-NAME. Its test replays its seeds and then makes a short seeded pass.
function(thimble_fuzzer name)
    cmake_parse_arguments(ARG "" "RUNS" "SOURCES;LIBRARIES;WORDS" ${ARGN})
    if(NOT ARG_RUNS)
        set(ARG_RUNS 3000)
    endif()
    add_executable(fuzz-${name} ${ARG_SOURCES})
    target_link_libraries(fuzz-${name} PRIVATE ${ARG_LIBRARIES})
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
    set_target_properties(fuzz-${name} PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
    write_dictionary(${name} ${ARG_WORDS})
    add_test(NAME fuzz-${name} COMMAND sh -c [[
        corpus=$(mktemp -d) && trap 'rm -rf "$corpus"' EXIT &&
        "$2" "$3" "$corpus" && "$0" -seed=1 -runs="$1" -reload=0 -print_funcs=0 -timeout=120 -dict="$0.dict" "$corpus"
        ]] $<TARGET_FILE:fuzz-${name}> ${ARG_RUNS} ${PROJECT_SOURCE_DIR}/fuzz/unpack-seeds.sh ${name})
    set_tests_properties(fuzz-${name} PROPERTIES LABELS fuzz TIMEOUT 600)
endfunction()

# One folder of targets for each folder of source.
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list ${lists})
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
endforeach()
