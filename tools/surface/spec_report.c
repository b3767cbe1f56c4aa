/* The parts of any program's jail, as a report has them. */
#include "jail/call_names.h"
#include "jail/jail.h"
#include "tools/surface/names.h"
#include "tools/surface/surface_report.h"

#include <string.h>

static bool jail_has_layer(const struct jail_spec *spec, enum jail_layer_index layer)
{
    return layer > LAYER_ROOT ||
           (spec->has_namespaces && (layer != LAYER_NETWORK_NAMESPACE || !spec->keeps_network));
}

static int call_number(const char *name)
{
    int number = 0;

    while (number < JAIL_CALL_NAMES && strcmp(jail_call_names[number], name) != 0)
        number++;
    return number;
}

static json_t *describe_rule(const struct jail_rule *rule)
{
    json_t *pins = json_array();

    for (const struct jail_pin *pin = rule->pins; pin < rule->pins + JAIL_RULE_PINS && pin->name;
         pin++)
        json_array_append_new(pins,
                              json_pack("{si ss sI so*}", "index", pin->index, "name", pin->name,
                                        "value", (json_int_t)pin->value, "mask",
                                        pin->mask ? json_integer((json_int_t)pin->mask) : NULL));
    return json_pack("{ss si so sb ss}", "name", rule->call, "number", call_number(rule->call),
                     "arguments", pins, "api_only", (rule->roles & JAIL_OPTIONAL) != 0, "reason",
                     rule->reason);
}

json_t *report_calls(const struct jail_spec *spec, unsigned role, bool optional)
{
    json_t *calls = json_array();

    for (size_t i = 0; i < spec->rule_count; i++)
        if (jail_rule_applies(&spec->rules[i], role, optional))
            json_array_append_new(calls, describe_rule(&spec->rules[i]));
    return calls;
}

json_t *report_layers(const struct jail_spec *spec, bool has_root)
{
    json_t *layers = json_array();

    for (enum jail_layer_index layer = 0; layer < JAIL_LAYERS; layer++)
        if (jail_has_layer(spec, layer) && (layer != LAYER_ROOT || has_root))
            json_array_append_new(layers, json_string(jail_layer_names[layer]));
    return layers;
}

json_t *report_limits(const struct jail_spec *spec)
{
    json_t *limits = json_object();

    for (size_t i = 0; i < spec->limit_count; i++) {
        AUTO_JSON *name = name_of(NAME_LIMIT, 0, (unsigned)spec->limits[i].resource);

        json_object_set_new(limits, json_string_value(name),
                            json_integer((json_int_t)spec->limits[i].most));
    }
    return limits;
}

const char *report_use(enum jail_use use)
{
    static const char *const names[] = {[JAIL_FOR_SOCKETS] = "sockets",
                                        [JAIL_FOR_READING] = "reading",
                                        [JAIL_FOR_FILES] = "files",
                                        [JAIL_FOR_SHARING] = "sharing"};

    return names[use];
}
