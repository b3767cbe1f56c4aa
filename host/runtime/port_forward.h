/*
 * For `kubectl port-forward`, containerd connects to 127.0.0.1 in the pod's network namespace on
 * the host. This takes those connections, whatever their port, to the same port in the guest.
 */
#pragma once

#include "host/runtime/runtime.h"

/* Starts a thread that serves the calling one's namespace until the process ends. */
int port_forward_start(thimble_guest *guest, struct error *err);
