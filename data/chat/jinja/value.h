/* Python's values, as far as a template sees them. All live in the machine's arena. */
#pragma once

#include <jansson.h>

#include "data/chat/jinja/marked.h"

typedef enum {
    VALUE_ABSENT, /* an argument that was not given; never a result */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_VIEW,      /* from range() or a dict's items() */
    VALUE_GENERATOR, /* from map() or select(): true even when empty */
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_FUNCTION,
    VALUE_MACRO,
} ValueKind;

typedef struct List List;
typedef struct Dict Dict;
typedef struct Loop Loop;
typedef struct Function Function;
typedef struct Macro Macro;

typedef struct {
    ValueKind kind;
    bool is_markup; /* a string from |safe, which escapes what is added to it */
    union {
        const String *missing; /* the name that is undefined, or null */
        int64_t integer;       /* a boolean's too */
        double real;
        const String *string;
        const List *list; /* of the four kinds from VALUE_LIST on */
        Dict *dict;       /* a namespace's too, which alone may change */
        const Loop *loop;
        const Function *function;
        const Macro *macro;
    };
} Value;

typedef ARRAY(Value) Values;

struct List {
    const Value *items;
    int64_t count;
    Values *builder; /* whose beginning it is, or null */
};

typedef struct {
    Value key, value;
} Entry;

struct Dict {
    ARRAY(Entry) entries; /* in the order of insertion */
    int32_t origin;       /* if it has one, a loop marks its pass over this dict */
};

struct Loop {
    const List *list;
    int64_t index;
};

#define ABSENT ((Value){VALUE_ABSENT})
#define UNDEFINED ((Value){VALUE_UNDEFINED})
#define NONE ((Value){VALUE_NONE})

static inline Value value_boolean(bool truth)
{
    return (Value){VALUE_BOOLEAN, .integer = truth};
}

static inline Value value_integer(int64_t integer)
{
    return (Value){VALUE_INTEGER, .integer = integer};
}

static inline Value value_float(double real)
{
    return (Value){VALUE_FLOAT, .real = real};
}

static inline Value value_string(const String *string)
{
    return (Value){VALUE_STRING, .string = string};
}

static inline bool value_is_given(Value value)
{
    return value.kind != VALUE_ABSENT && value.kind != VALUE_NONE;
}

static inline bool value_is_whole(Value value)
{
    return value.kind == VALUE_BOOLEAN || value.kind == VALUE_INTEGER;
}

static inline bool value_is_number(Value value)
{
    return value_is_whole(value) || value.kind == VALUE_FLOAT;
}

static inline bool value_has_list(Value value)
{
    return value.kind >= VALUE_LIST && value.kind <= VALUE_GENERATOR;
}

static inline double value_real(Value number)
{
    return number.kind == VALUE_FLOAT ? number.real : (double)number.integer;
}

/* These borrow what they are given. */
Value value_text(Machine *m, const char *text);
Value value_list(Machine *m, ValueKind kind, const Value *items, int64_t count);
Value value_from_json(Machine *m, const json_t *json, int32_t origin); /* which its strings and keys get */

Value value_dict(Machine *m, ValueKind kind);

Value *dict_find(Machine *m, const Dict *dict, Value key); /* or null */
void dict_set(Machine *m, Dict *dict, Value key, Value value);
Value dict_pairs(Machine *m, const Dict *dict, ValueKind kind);

bool value_is_true(Machine *m, Value value);
bool values_equal(Machine *m, Value a, Value b);
int values_order(Machine *m, Value a, Value b); /* as strcmp(); fails where Python's "<" does */

/* A stable sort of (key, item) entries by key. */
void entries_sort(Machine *m, Entry *entries, int64_t count, bool reverse);

/* What a loop over the value visits. */
const List *value_items(Machine *m, Value value);

/* The value as that type, or a failure. */
const String *value_expect_string(Machine *m, Value value);
int64_t value_expect_integer(Machine *m, Value value);

/* Fails with "`value` `complaint`", or with the name of what is undefined. */
_Noreturn void value_reject(Machine *m, Value value, const char *complaint);
const char *value_type_name(Value value);
