/*
 * Runs skopeo, which does all that needs the network. It gets the user's environment, and so finds
 * the user's logins, certificates and mirrors. It checks each blob's digest, and unpacks none.
 */
#pragma once

#include "host/image/tool/store.h"

/*
 * Makes the store's `work` an OCI layout of the full name `name`, except that the blobs are in the
 * store's own folder. Those that are there already are not fetched. `id` is the manifest's. If a
 * signal asks this process to end meanwhile, it closes the store and then does.
 */
int skopeo_fetch(struct image_store *store, const char *name, struct progress *progress,
                 char id[STORE_ID_BYTES], struct error *err);
