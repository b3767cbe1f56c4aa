thimble_fuzzer(image SOURCES fuzz_image.c LIBRARIES importer RUNS 1000
               WORDS host/image/tool/choice.c host/image/tool/configuration.c
                     host/image/tool/layered_image.c host/image/tool/format_docker.c
                     host/image/tool/format_oci.c)
