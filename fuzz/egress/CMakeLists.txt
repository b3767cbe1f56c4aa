thimble_fuzzer(site-texts SOURCES fuzz_site_texts.c ${PROJECT_SOURCE_DIR}/guest/init/dns_question.c
               LIBRARIES egress WORDS host/common/site_rules.c host/egress/proxy.c)
thimble_fuzzer(site-streams SOURCES fuzz_site_streams.c LIBRARIES egress
               WORDS host/egress/http_head.c fuzz/egress/fuzz_site_streams.c)
