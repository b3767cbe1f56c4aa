/*
 * thimble-tar in|out NAME PATH: `thimble cp` with a tar stream. It is a program of its own so that
 * `thimble` need not link libarchive.
 */
#include "host/cli/cp.h"
#include "host/copy/tar.h"
#include "host/lib/guest_copy.h"

#include <locale.h>
#include <string.h>

int main(int argc, char **argv)
{
    struct thimble_error error;
    int skipped = -1;

    if (argc != 4)
        return complain("this program is for Thimble's own use: see `thimble cp --help`");

    bool is_inward = strcmp(argv[1], "in") == 0;
    struct copy_request request = {.tar_fd = is_inward ? STDIN_FILENO : STDOUT_FILENO};
    if (isatty(request.tar_fd))
        return complain("- stands for a tar stream, and %s is a terminal; redirect it",
                        is_inward ? "stdin" : "stdout");
    *(is_inward ? &request.destination : &request.source) = argv[3];
    /*
     * In the "C" locale libarchive marks every name beyond ASCII as binary, which GNU tar warns of.
     * In any other it would normalize the names that it reads.
     */
    if (!is_inward)
        setlocale(LC_CTYPE, "C.UTF-8");

    thimble_guest *guest = thimble_open(argv[2], &error);
    if (guest)
        skipped = copy_with_guest(guest, is_inward ? copy_tar_to_guest : copy_tar_from_guest,
                                  is_inward, request, &error);
    thimble_close(guest);
    return report_copy(skipped, &error);
}
