/* The way from the monitor's entry state to two CPUs that run C. */
#include "boot/boot_machine.h"
#include "boot/x86_64/layout.h"
#include "tests/system/rogue/rogue.h"

#define TEXT(macro)   LITERAL(macro)
#define LITERAL(text) #text

#define TRAMPOLINE  0x10000
#define STACK_BYTES 0x4000

#define PAGE_PRESENT_WRITE  0x03
#define PAGE_LARGE_UNCACHED 0x90
#define TABLE_ENTRIES       512

#define APIC_END_OF_INTERRUPT 0xb0
#define APIC_SPURIOUS         0xf0
#define APIC_COMMAND_LOW      0x300
#define APIC_COMMAND_HIGH     0x310
#define APIC_TIMER            0x320
#define APIC_TIMER_COUNT      0x380
#define APIC_ENABLED          0x1ff
#define APIC_INIT             0x4500
#define APIC_START_UP         0x4600

#define TIMER_VECTOR   0x20
#define NAP_TICKS      2000000 /* Of 2 ns. */
#define NAP_DOUBLINGS  7
#define GATE_INTERRUPT 0x8e00

_Noreturn void first_cpu(void);
_Noreturn void second_cpu(void);
extern const uint8_t trampoline[], trampoline_end[], on_timer[];

/* The second CPU starts in real mode, and goes to long mode on the monitor's tables. */
/* clang-format off */
__asm__(".lcomm stacks, 2 * " TEXT(STACK_BYTES) "\n"
        ".text\n"
        ".globl start, on_timer, trampoline, trampoline_end\n"
        "start:\n"
        "    mov $stacks + " TEXT(STACK_BYTES) ", %esp\n"
        "    call first_cpu\n"
        "long_mode:\n"
        "    mov $" TEXT(X86_DATA_SELECTOR) ", %eax\n"
        "    mov %eax, %ss\n"
        "    mov $stacks + 2 * " TEXT(STACK_BYTES) ", %esp\n"
        "    call second_cpu\n"
        "on_timer:\n"
        "    iretq\n"
        ".code16\n"
        "trampoline:\n"
        "    lgdtl %cs:gdt - trampoline\n"
        "    mov $0x20, %eax\n"       /* PAE */
        "    mov %eax, %cr4\n"
        "    mov $" TEXT(X86_PAGE_TABLES) ", %eax\n"
        "    mov %eax, %cr3\n"
        "    mov $0xc0000080, %ecx\n" /* EFER */
        "    mov $0x100, %eax\n"      /* Long mode */
        "    xor %edx, %edx\n"
        "    wrmsr\n"
        "    mov $0x80000011, %eax\n" /* Protection and paging */
        "    mov %eax, %cr0\n"
        "    ljmpl $" TEXT(X86_CODE_SELECTOR) ", $long_mode\n"
        "gdt:\n"
        "    .word " TEXT(X86_GDT_BYTES) " - 1\n"
        "    .long " TEXT(X86_GDT) "\n"
        "trampoline_end:\n"
        ".code64\n");
/* clang-format on */

static volatile void *at(uintptr_t address)
{
    /* Keeps the compiler from taking a fixed address for an object of no size. */
    __asm__("" : "+r"(address));
    return (volatile void *)address;
}

/* The monitor maps RAM alone. */
static void map_devices(void)
{
    static uint64_t directory[TABLE_ENTRIES] __attribute__((aligned(PAGE_BYTES)));
    volatile uint64_t *directories = at(X86_PAGE_TABLES + PAGE_BYTES);

    for (uint64_t i = 0; i < TABLE_ENTRIES; i++)
        directory[i] = (X86_HOLE_START + i * 2 * MIB) | PAGE_PRESENT_WRITE | PAGE_LARGE_UNCACHED;
    atomic_thread_fence(memory_order_seq_cst);
    directories[X86_HOLE_START / GIB] = (uintptr_t)directory | PAGE_PRESENT_WRITE;
}

static void write_apic(unsigned offset, uint32_t value)
{
    *(volatile uint32_t *)at(X86_LAPIC + offset) = value;
}

static void send_to_second_cpu(uint32_t command)
{
    write_apic(APIC_COMMAND_HIGH, 1U << 24);
    write_apic(APIC_COMMAND_LOW, command);
}

static void set_up_timer(void)
{
    static uint16_t gates[TIMER_VECTOR + 1][8];
    struct PACKED {
        uint16_t limit;
        void *base;
    } table = {sizeof(gates) - 1, gates};

    gates[TIMER_VECTOR][0] = (uint16_t)(uintptr_t)on_timer;
    gates[TIMER_VECTOR][1] = X86_CODE_SELECTOR;
    gates[TIMER_VECTOR][2] = GATE_INTERRUPT;
    gates[TIMER_VECTOR][3] = (uintptr_t)on_timer >> 16;
    __asm__ volatile("lidt %0" : : "m"(table) : "memory");
    write_apic(APIC_SPURIOUS, APIC_ENABLED);
    write_apic(APIC_TIMER, TIMER_VECTOR);
}

void second_cpu(void)
{
    set_up_timer();
    rogue_main(1);
}

void first_cpu(void)
{
    volatile uint8_t *copy = at(TRAMPOLINE);

    map_devices();
    for (size_t i = 0; i < (uintptr_t)trampoline_end - (uintptr_t)trampoline; i++)
        copy[i] = trampoline[i];
    set_up_timer();
    send_to_second_cpu(APIC_INIT);
    send_to_second_cpu(APIC_START_UP | TRAMPOLINE / PAGE_BYTES);
    rogue_main(0);
}

volatile uint8_t *device_registers(unsigned slot)
{
    return at(X86_FIRST_DEVICE + (uintptr_t)slot * DEVICE_STRIDE_BYTES);
}

void platform_write(unsigned offset, uint8_t value)
{
    *(volatile uint8_t *)at(X86_PLATFORM + offset) = value;
}

void nap(unsigned naps)
{
    write_apic(APIC_TIMER_COUNT, NAP_TICKS << min_u64(naps, NAP_DOUBLINGS));
    __asm__ volatile("sti; hlt; cli" ::: "memory");
    write_apic(APIC_END_OF_INTERRUPT, 0);
}
