/* Talks to a launched monitor on its socket, LAUNCH_API. */
#pragma once

#include "tools/bench/launch.h"

/* Call before the monitor starts, if api_send() will not wait for its guest. */
int api_watch(struct launch *launch, struct error *err);

/* Connects at the first call, as soon as the socket is there. */
int api_send(struct launch *launch, const char *text, struct error *err);

/* Sends an HTTP request such as "PUT /vm". */
int api_send_request(struct launch *launch, const char *target, const char *body,
                     struct error *err);

/* Reads until the answer holds `success`, or a JSON object that holds `failure`. */
int api_expect(struct launch *launch, const char *success, const char *failure, struct error *err);

/* A driver's save() for Firecracker's API, which is Thimble's too. */
int api_save(struct launch *launch, struct error *err);
