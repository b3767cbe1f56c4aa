/*
 * The configuration's spelling in JSON. A configuration file is an object of sections; the API
 * takes one section at a time; a flag stands for a part of one. Control thread only, inside an
 * ARENA_SCOPE.
 */
#pragma once

#include "vmm/config/config.h"
#include "vmm/config/field.h"

/* The sections, over struct config. */
extern const struct field schema_sections[];
/* What a snapshot holds of them. */
extern const struct field schema_saved[];

/* The sections that have an entry for each device: each is an array of objects. */
extern const struct field_type schema_drives, schema_interfaces;

/* Add a device or replace the one with its id; under FIELDS_LIVE, change it. Return its index. */
int schema_read_drive(struct config *config, json_t *object, enum fields_mode mode,
                      struct error *err);
int schema_read_interface(struct config *config, json_t *object, enum fields_mode mode,
                          struct error *err);

/* Reads a whole configuration file's text. */
int schema_read_text(struct config *config, const char *text, size_t length, struct error *err);
