/* A parsed template, and its interpreter. */
#pragma once

#include "data/chat/jinja/builtins.h"
#include "data/chat/jinja/jinja.h"

/* Beside each kind: what it keeps in a Node. A list is linked through `next`. */
typedef enum {
    NODE_CONSTANT,        /* value */
    NODE_VARIABLE,        /* name, slot */
    NODE_LIST,            /* the list a */
    NODE_TUPLE,           /* the list a */
    NODE_DICT,            /* the list a: a key, its value, and so on */
    NODE_ATTRIBUTE,       /* a.name */
    NODE_ITEM,            /* a[b] */
    NODE_SLICE,           /* a[b:c:d], where each bound may be null */
    NODE_CALL,            /* a(the list b) */
    NODE_KEYWORD,         /* name=a, in a list of arguments */
    NODE_UNPACK,          /* *a, likewise */
    NODE_UNPACK_KEYWORDS, /* **a, likewise */
    NODE_FILTER,          /* a | builtin(the list b); where there is no such builtin, its name */
    NODE_TEST,            /* a is builtin(the list b); likewise */
    NODE_NOT,             /* not a */
    NODE_AND,             /* a and b */
    NODE_OR,              /* a or b */
    NODE_OPERATION,       /* a operation b */
    NODE_CHOICE,          /* b if a else c, where c may be null */
    NODE_CAPTURE,         /* what the statements a write */

    NODE_PRINT,      /* {{ a }} */
    NODE_IF,         /* if a: b, else c */
    NODE_FOR,        /* for target in a if d: b, else c */
    NODE_SET,        /* target = a */
    NODE_WITH,       /* the assignments a, then b */
    NODE_MACRO,      /* target(the list a): b. A parameter is a variable, with any default in its own a */
    NODE_GENERATION, /* b */
    NODE_BREAK,
    NODE_CONTINUE,
} NodeKind;

typedef struct Node Node;

struct Node {
    NodeKind kind;
    int line;
    Node *a, *b, *c, *d, *next;
    const String *name;
    unsigned reads; /* of a macro: 1 << VARARGS_SLOT and 1 << KWARGS_SLOT, if its body names them */
    union {
        Value value;
        int32_t slot; /* one for each distinct name */
        Operator operation;
        const Builtin *builtin;
        Node *target; /* a variable, a tuple of targets, or a namespace's attribute */
    };
};

/* The variables that the language itself sets. */
enum { LOOP_SLOT, VARARGS_SLOT, KWARGS_SLOT };

struct Jinja {
    Arena arena;
    char *file;
    json_t *slots;      /* by variable name */
    ARRAY(Value) unset; /* by slot: what a variable is until it is given a value */
    Node *statements;
    bool has_generation_blocks;
};

/* ---- What the evaluator of expressions and the executor of statements share ---- */

typedef struct {
    int32_t slot;
    Value value;
} Binding;

typedef struct Scope Scope;

/* The variables that a loop's pass, a macro or a block has set. Null stands for the top level. */
struct Scope {
    Scope *outer;
    ARRAY(Binding) bindings;
    bool is_held; /* by a macro defined in it, so it is not used again */
};

struct Macro {
    const Node *definition;
    Scope *scope;
};

typedef struct {
    Machine *m;
    Value *globals; /* by slot */
    Scope *scope, *spare_scopes;
} Interpreter;

Value interpreter_evaluate(Interpreter *in, const Node *expression);

/* What the statements write, in a scope of their own. */
Value interpreter_capture(Interpreter *in, const Node *statements);
Value interpreter_call_macro(Interpreter *in, const Macro *macro, Arguments arguments);
