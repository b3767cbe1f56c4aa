/* Signals as people and images name them. Any thread. */
#pragma once

/* "SIGQUIT", "quit", "3" or "SIGRTMIN+3". Returns 0 for what is no signal. */
int parse_signal(const char *text);
