thimble_fuzzer(exec SOURCES fuzz_exec.c LIBRARIES client fuzz_common WORDS host/lib/exchange.c)
wrap_functions(fuzz-exec recv send)
thimble_fuzzer(policy SOURCES fuzz_policy.c LIBRARIES client WORDS host/lib/policy_file.c host/common/settings.c)
thimble_fuzzer(manifest SOURCES fuzz_manifest.c LIBRARIES keeper WORDS host/keeper/manifest.c)
thimble_fuzzer(detached SOURCES fuzz_detached.c LIBRARIES keeper
               WORDS host/lib/guest_detached.c host/keeper/activity.c)
thimble_fuzzer(migration SOURCES fuzz_migration.c LIBRARIES keeper
               WORDS host/migrate/offer.c host/keeper/manifest.c)
