/* Why the monitor ends. report.c has each one's name and exit code. */
#pragma once

enum ending {
    ENDING_NONE,
    ENDING_POWER_OFF,
    ENDING_REBOOT,
    ENDING_PANIC,
    ENDING_CRASH,
    ENDING_TIMEOUT,
    ENDING_STOPPED,
    ENDING_SECCOMP,
    ENDING_HOST_ERROR,
    ENDING_BAD_CONFIG,
    ENDING_BAD_ARGUMENTS,
};

#define EXIT_HOST_ERROR    1
#define EXIT_GUEST_FAILED  3
#define EXIT_TIMEOUT       124
#define EXIT_SECCOMP       148
#define EXIT_BAD_CONFIG    152
#define EXIT_BAD_ARGUMENTS 153
