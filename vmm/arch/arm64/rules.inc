/* The rows of vmm/vmm_jail_spec.c that only arm64 has. */
{VCPU, IOCTL(KVM_GET_ONE_REG, "report a crash; snapshots")},
{CONTROL | API, IOCTL(KVM_GET_DEVICE_ATTR, "snapshots: the interrupt controller")},
