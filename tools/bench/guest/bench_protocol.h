/* What `thimble bench` and its init say on the console, the one device that every monitor has. */
#pragma once

/* Both are short, since a UART costs an exit for each byte. */
#define INIT_FIRST_LINE "#up"
#define INIT_REPLY      "#ok"

/* A request is one letter and a newline. All but the last end with INIT_REPLY. */
enum init_request {
    INIT_PING = 'p',
    INIT_DESCRIBE = 'd', /* Prints INIT_RELEASE and INIT_CMDLINE. */
    INIT_MARK = 'm',     /* Puts INIT_MARK_TEXT in the kernel's log. */
    INIT_LOG = 'l',      /* Prints the marks and the log's milestones, as INIT_RECORD. */
    INIT_UNBIND = 'u',   /* Unbinds the generation ID's driver; if it can, prints INIT_UNBOUND. */
    INIT_QUIT = 'q',
};

#define INIT_UNBOUND "#unbound"
#define INIT_RELEASE "#release "
#define INIT_CMDLINE "#cmdline "
/* Then microseconds on the kernel's clock, a space and the message. */
#define INIT_RECORD "#log "

#define INIT_MARK_TEXT "thimble-bench: mark"
/* How Linux's messages begin. */
#define LOG_RUN_INIT       "Run /"
#define LOG_INITCALL_BEGIN "calling  "
#define LOG_INITCALL_END   "initcall "
