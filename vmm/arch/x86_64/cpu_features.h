/* CPU features by name: the fixed sets of --cpu, and what a host lacks. Pure, for set-up. */
#pragma once

#include "vmm/arch/x86_64/cpuid.h"
#include "vmm/config/config.h"

/* Narrows a model from cpuid_make_model() to `cpu`. Fails, listing what it lacks for that. */
int cpu_features_narrow(struct cpuid_table *model, enum config_cpu cpu, struct error *err);

/*
 * Fails, listing what is missing, unless KVM supports the vendor and every feature of `saved`.
 * A saved guest keeps features that a new one is not offered, but for those that none may have.
 */
int cpu_features_check(const struct cpuid_table *saved, const struct cpuid_table *supported,
                       struct error *err);
