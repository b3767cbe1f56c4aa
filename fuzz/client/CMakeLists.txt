thimble_fuzzer(exec SOURCES fuzz_exec.c LIBRARIES client)
thimble_fuzzer(policy SOURCES fuzz_policy.c LIBRARIES client)
thimble_fuzzer(manifest SOURCES fuzz_manifest.c LIBRARIES keeper)
