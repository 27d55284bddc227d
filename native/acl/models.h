/* Loaded models, as the interface shows them. All of these need the lock. */
#pragma once

#include "ge_runtime.h"
#include "registry.h"

/* An input or an output that a dataset has a buffer for. Variables and optional inputs have none. */
typedef struct {
    const ge_tensor_spec *spec;
    int64_t index; /* among the model's inputs or outputs; -1 for the input that gears add */
    aclFormat format;
} port;

typedef struct {
    port *ports;
    size_t count;
} port_list;

/* Zero after loading, and kept from run to run. */
typedef struct variable {
    struct variable *next;
    const ge_tensor_spec *spec;
    void *data;
    int64_t bytes;
} variable;

typedef struct {
    ge_model *engine;
    const ge_description *description;
    uint32_t id;
    struct unit *unit;
    port_list inputs, outputs;
    variable **variables; /* for each of the engine's inputs and then outputs, the variable that it is, or NULL */
    int64_t largest_gear, chosen_gear;
    ge_tensor_spec gear_input;
    ge_axis gear_axis;
} model;

/* What one call has loaded: a model, or a bundle of them. */
typedef struct unit {
    struct unit *next;
    uint32_t bundle_id; /* 0 for a single model */
    int users;          /* 1 until it is unloaded, and one for each description and each run */
    variable *variables;
    size_t count;
    model models[];
} unit;

/* NULL, with a message, if no such model is loaded. */
model *acl_find_model(uint32_t id);
void acl_hold(model *);
void acl_release(model *);

/* The model that a description is of. Otherwise NULL, with a message. */
const model *acl_described(const aclmdlDesc *);

/* A tensor's sizes in one gear, with -1 for those that depend on data. */
const int64_t *acl_shape_in_gear(const model *, const ge_tensor_spec *, int64_t gear);
