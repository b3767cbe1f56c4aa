thimble_fuzzer(exec SOURCES fuzz_exec.c LIBRARIES client fuzz_common WORDS client/lib/exchange.c)
wrap_functions(fuzz-exec recv send)
thimble_fuzzer(policy SOURCES fuzz_policy.c LIBRARIES client WORDS client/lib/policy.c client/common/settings.c)
thimble_fuzzer(manifest SOURCES fuzz_manifest.c LIBRARIES keeper WORDS client/keeper/manifest.c)
