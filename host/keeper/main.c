/* libthimble runs this program; see keeper.h. */
#include "host/keeper/keeper.h"

int main(void)
{
    return keeper_main();
}
