/* libthimble runs this program; see keeper.h. */
#include "client/keeper/keeper.h"

int main(void)
{
    return keeper_main();
}
