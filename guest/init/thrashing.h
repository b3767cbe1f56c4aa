/*
 * Ends thrashing. With no swap, a guest whose memory is almost used up drops its programs' code and
 * reads it again at once. The kernel takes that for progress, and may kill nothing for hours.
 */
#pragma once

/* Call it once, after system_prepare(). On a kernel without PSI or SysRq it has no effect. */
void thrashing_watch(void);
