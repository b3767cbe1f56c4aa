thimble_jails(share_jail share_jail_spec.c share_jail pod_share_jail)

add_library(share STATIC
    answers.c
    hard_links.c
    heir.c
    id_table.c
    nodes.c
    place.c
    requests.c
    serve_attributes.c
    serve_files.c
    serve_listing.c
    serve_names.c
    share_jail.c
    share_link.c
)
target_link_libraries(share PUBLIC client reactor share_jail)
