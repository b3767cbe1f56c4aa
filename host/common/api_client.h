/* A client's side of the monitor's HTTP API, which is Firecracker's too. No I/O. Any thread. */
#pragma once

#include "base/error.h"

/* A request such as ("PATCH /vm", "{...}"), to be freed; NULL if memory ran out. */
char *api_format_request(const char *target, const char *body);

/*
 * Judges the bytes of an answer that have come so far. Returns 0 if more must come; 1 for a
 * success, whose body is then in *body unless that is NULL; or -1 with the monitor's message.
 */
int api_judge_answer(const char *answer, size_t length, const char **body, struct error *err);
