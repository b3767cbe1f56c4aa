#include "boot/boot_machine.h"
#include "tests/system/rogue/rogue.h"

#include <limits.h>
#include <linux/virtio_blk.h>

#define VICTIMS       3
#define STORM_ROUNDS  (2 * VICTIMS)
#define MEDDLINGS_MAX 64
#define SECTOR_BYTES  512

static struct device victims[VICTIMS], good_disk, console;
static _Atomic unsigned arrivals, storms_over, sectors_used;
static atomic_flag console_busy, disk_busy;

static void lock(atomic_flag *flag)
{
    WAIT_UNTIL(!atomic_flag_test_and_set(flag));
}

static void say(const char *text)
{
    uint32_t length = 0;

    while (text[length])
        length++;
    lock(&console_busy);
    describe(&console, 0, text, length, 0);
    transact(&console);
    atomic_flag_clear(&console_busy);
}

void fail(const char *what)
{
    say(what);
    for (;;)
        platform_write(PLATFORM_PANIC, PLATFORM_PANIC_VALUE);
}

/* Waits for the other CPU. */
static void meet(void)
{
    unsigned both = (arrivals++ | 1) + 1;

    WAIT_UNTIL(arrivals >= both);
}

static void transfer_sector(uint32_t type, uint64_t sector)
{
    static struct virtio_blk_outhdr header;
    static uint8_t status;

    header = (struct virtio_blk_outhdr){.type = type, .sector = sector};
    status = VIRTIO_BLK_S_IOERR;
    describe(&good_disk, 0, &header, sizeof(header), VRING_DESC_F_NEXT);
    describe(&good_disk, 1, good_disk.buffer, SECTOR_BYTES,
             VRING_DESC_F_NEXT | (type == VIRTIO_BLK_T_IN ? VRING_DESC_F_WRITE : 0));
    describe(&good_disk, 2, &status, sizeof(status), VRING_DESC_F_WRITE);
    transact(&good_disk);
    if (status != VIRTIO_BLK_S_OK)
        fail("the good disk failed a request");
}

/* Fills the next sector with its number plus one, reads it back, and prints a dot. */
static void use_good_devices(void)
{
    volatile uint8_t *data = good_disk.buffer;

    lock(&disk_busy);
    uint8_t sector = sectors_used++;
    for (unsigned i = 0; i < SECTOR_BYTES; i++)
        data[i] = sector + 1;
    transfer_sector(VIRTIO_BLK_T_OUT, sector);
    for (unsigned i = 0; i < SECTOR_BYTES; i++)
        data[i] = 0;
    transfer_sector(VIRTIO_BLK_T_IN, sector);
    for (unsigned i = 0; i < SECTOR_BYTES; i++) {
        if (data[i] != sector + 1)
            fail("the good disk gave back other bytes");
    }
    atomic_flag_clear(&disk_busy);
    say(".");
}

static void set_up(void)
{
    good_disk.slot = 1;
    for (unsigned i = 1; i < VICTIMS; i++) {
        victims[i].slot = i + 1;
        victims[i].queue = 1;
    }
    console.slot = VICTIMS + 1;
    console.queue = 1;
    start_device(&good_disk, 0, layout_of(&good_disk));
    start_device(&console, 0, layout_of(&console));
}

/* Each victim suffers each offence once, while another suffers too. */
static void commit_offences(unsigned cpu)
{
    for (unsigned next = cpu; next < align_up(VICTIMS * offence_count, 2); next += 2) {
        if (next < VICTIMS * offence_count)
            offend(&victims[next % VICTIMS], next / VICTIMS);
        if (next / 2 % 3 == cpu)
            use_good_devices();
        meet();
    }
}

/* Both CPUs on one victim. The one that drives it uses the good devices while the other goes on. */
static void raise_storms(unsigned cpu)
{
    uint64_t seed = cpu + 1;

    for (unsigned round = 0; round < STORM_ROUNDS; round++) {
        struct device *victim = &victims[round % VICTIMS];

        if (round % 2 == cpu) {
            storm_drive(victim, &seed);
            use_good_devices();
            storms_over++;
        }
        for (unsigned step = 0; step < MEDDLINGS_MAX && storms_over == round; step++)
            storm_meddle(victim, &seed);
        meet();
    }
}

void rogue_main(unsigned cpu)
{
    if (cpu == 0)
        set_up();
    meet();
    commit_offences(cpu);
    raise_storms(cpu);
    if (cpu == 0) {
        say("\nrogue: done\n");
        platform_write(PLATFORM_POWER_OFF, PLATFORM_POWER_OFF_VALUE);
    }
    for (;;)
        nap(UINT_MAX);
}
