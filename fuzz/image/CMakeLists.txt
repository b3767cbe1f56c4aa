thimble_fuzzer(image SOURCES fuzz_image.c LIBRARIES importer RUNS 1000
               WORDS client/image/tool/choice.c client/image/tool/configuration.c
                     client/image/tool/container.c client/image/tool/format_docker.c
                     client/image/tool/format_oci.c)
