/* The report lists just the ports and addresses at which the monitor's handlers do something. */
#include "tests/unit/surface/surface_fixture.h"
#include "vmm/arch/x86_64/x86.h"
#include "vmm/bus.h"

#include <fcntl.h>

#define STEP_BYTES 0x100

/* Strikes the range that holds the address off `silent`. */
static void expect_listed(const json_t *report, json_t *silent, const char *space, uint64_t address)
{
    for_each_item (range, json_object_get(report, "ranges")) {
        uint64_t offset = address - strtoull(text_at(range, "start"), NULL, 16);

        if (strcmp(text_at(range, "space"), space) == 0 &&
            strcmp(text_at(range, "served_by"), "monitor") == 0 &&
            offset < (uint64_t)number_at(range, "bytes")) {
            json_object_del(silent, text_at(range, "name"));
            return;
        }
    }
    ck_abort_msg("%s %#lx answers, and is not in the report", space, address);
}

static bool port_answers(uint16_t port)
{
    struct {
        struct kvm_run run;
        uint8_t data;
    } exit = {{.exit_reason = KVM_EXIT_IO,
               .io = {KVM_EXIT_IO_IN, 1, port, 1, offsetof(__typeof__(exit), data)}}};
    struct vcpu *vcpu = &model.machine->vcpus[0];
    off_t logged_bytes = lseek(STDERR_FILENO, 0, SEEK_CUR);

    vcpu->run = &exit.run;
    bool answers = arch_handle_exit(vcpu) != ENDING_NONE || exit.data != 0xff;
    exit.run.io.direction = KVM_EXIT_IO_OUT;
    for (unsigned value = 0; value <= UINT8_MAX; value++) {
        exit.data = (uint8_t)value;
        answers |= arch_handle_exit(vcpu) != ENDING_NONE;
    }
    vcpu->run = NULL;
    return answers || lseek(STDERR_FILENO, 0, SEEK_CUR) != logged_bytes;
}

static bool address_answers(uint64_t address)
{
    uint32_t value;

    return bus_access(model.machine, GPA(address), false, (uint8_t *)&value, sizeof(value)) !=
               ENDING_NONE ||
           value != UINT32_MAX;
}

START_TEST(the_ranges_are_those_that_answer)
{
    AUTO_JSON *report =
        _i ? REPORT("--early-console", "--disk", "a,engine=sync") : REPORT("--console", "off");
    AUTO_JSON *silent = json_object();
    AUTO_CLOSE int log = open("log", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    ck_assert_int_ge(dup2(log, STDERR_FILENO), 0);
    model.machine->arch = calloc(1, sizeof(struct arch_machine));
    ioapic_init(&model.machine->arch->ioapic, boot_pin_count(&model.machine->layout));
    for_each_item (range, json_object_get(report, "ranges"))
        if (strcmp(text_at(range, "served_by"), "monitor") == 0)
            json_object_set(silent, text_at(range, "name"), range);

    for (unsigned port = 0; port <= UINT16_MAX; port++)
        if (port_answers((uint16_t)port))
            expect_listed(report, silent, "port", port);
    for (uint64_t address = 0; address < 4 * GIB; address += STEP_BYTES)
        if (address_answers(address))
            expect_listed(report, silent, "memory", address);
    ck_assert_uint_eq(json_object_size(silent), 0);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_ranges_are_those_that_answer, 0, 2);
}
