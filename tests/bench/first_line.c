/* The least that an init can be: it prints one line, and waits. */
#include <unistd.h>

int main(void)
{
    static const char line[] = "init: first line\n";
    if (write(STDOUT_FILENO, line, sizeof line - 1) < 0)
        return 1;
    for (;;)
        pause();
}
