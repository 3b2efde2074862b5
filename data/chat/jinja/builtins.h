/* What a template can do with values. Each filter, test, method and global function is a row of a table. */
#pragma once

#include "data/chat/jinja/value.h"

#define MAX_PARAMETERS 4

typedef struct {
    const String *name; /* null for a positional one; those come first */
    Value value;
} Argument;

typedef struct {
    const Argument *items;
    int64_t count;
} Arguments;

typedef struct {
    Value self;                  /* what is filtered or tested, or the method's object */
    Value given[MAX_PARAMETERS]; /* by parameter; absent where not given */
    Arguments all;
    int variant;
} Invocation;

typedef struct {
    const char *name; /* null ends a table */
    Value (*run)(Machine *m, const Invocation *call);
    const char *parameters[MAX_PARAMETERS]; /* or ANY_ARGUMENTS */
    int required;
    int variant; /* for a function that serves several rows */
} Builtin;

#define ANY_ARGUMENTS                                                                                        \
    {                                                                                                        \
        "*"                                                                                                  \
    }

struct Function {
    const Builtin *builtin;
    Value self;
};

extern const Builtin TEXT_FILTERS[], LIST_FILTERS[], JINJA_TESTS[], JINJA_GLOBALS[];

/* Null where there is none. */
const Builtin *builtin_find(const Builtin *table, Span name);
const Builtin *builtin_find_filter(Span name);

Value builtin_call(Machine *m, const Builtin *builtin, Value self, Arguments arguments);

/* `role` is "filter", "test" or "method". */
_Noreturn void builtin_refuse(Machine *m, const char *role, Span name);

/* The object's method as a function, or absent. */
Value method_bind(Machine *m, Value object, const String *name);

static inline int64_t integer_or(Machine *m, Value given, int64_t otherwise)
{
    return value_is_given(given) ? value_expect_integer(m, given) : otherwise;
}

/* ---- operators.c: as in Jinja's sandbox ---- */

typedef enum {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
    OPERATOR_CONCATENATE,
    OPERATOR_EQUAL,
    OPERATOR_UNEQUAL,
    OPERATOR_LESS,
    OPERATOR_AT_MOST,
    OPERATOR_GREATER,
    OPERATOR_AT_LEAST,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
    OPERATOR_COUNT,
} Operator;

extern const char *const OPERATOR_SYMBOLS[OPERATOR_COUNT];

Value value_operate(Machine *m, Operator operation, Value a, Value b);

/* `object.name` looks for a method before an item, and `object[key]` after it. */
Value value_attribute(Machine *m, Value object, const String *name);
Value value_item(Machine *m, Value object, Value key);

/* Each bound may be absent or none. */
Value value_slice(Machine *m, Value object, Value start, Value stop, Value step);

/* ---- print.c: Python's str(), repr(), json.dumps() and formatting without widths or precisions ---- */

void value_print(Machine *m, Writer *out, Value value);
void value_print_repr(Machine *m, Writer *out, Value value);
const String *value_to_string(Machine *m, Value value);

typedef struct {
    bool ensure_ascii, sort_keys;
    const String *indent; /* null for one line */
    Span comma, colon;
} JsonStyle;

void value_print_json(Machine *m, Writer *out, Value value, const JsonStyle *style);

Value format_with_percents(Machine *m, const String *pattern, List values); /* %s, %r, %d and %% */
Value format_with_braces(Machine *m, const String *pattern, const Arguments *arguments); /* {}, {0}, {name} */

/* ---- python_strings.c: the operations that filters and methods share ---- */

typedef enum { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 } Sides;

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITAL,
    CASE_TITLE,       /* str.title(): after anything but a letter */
    CASE_TITLE_WORDS, /* the filter: after a space, a hyphen or an opening bracket */
} LetterCase;

bool character_is_space(int32_t character);
Span span_without_spaces(Span span, Sides sides);

/* Between characters and bytes. An index past the end gives the size. */
int64_t string_length(Machine *m, Span span);
int64_t string_offset(Machine *m, Span span, int64_t index);

/* `characters` and `separator` mean white space where they are absent or none. A negative `max_count` is all.
 */
const String *string_strip(Machine *m, const String *string, Value characters, Sides sides);
Value string_split(Machine *m, const String *string, Value separator, int64_t max_count, bool from_right);
const String *string_replace(Machine *m, const String *string, Span from, const String *to,
                             int64_t max_count);

int64_t string_find_last(Machine *m, const String *string, Span needle, int64_t before); /* or NOT_FOUND */
Value string_lines(Machine *m, const String *string, bool keep_ends);
const String *string_in_case(Machine *m, const String *string, LetterCase letter_case);
const String *string_join(Machine *m, const String *separator, const List *items);

/* The value as a string with HTML's entities, unless it is markup already. */
Value value_escape(Machine *m, Value value);
