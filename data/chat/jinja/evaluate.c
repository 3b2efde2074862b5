/* Expressions to values. */
#include <assert.h>

#include "data/chat/jinja/syntax.h"

#define FEW_ARGUMENTS 4

static Value look_up(const Interpreter *in, int32_t slot)
{
    for (const Scope *scope = in->scope; scope; scope = scope->outer) {
        machine_spend(in->m, (scope->bindings.count + 7) / 8);
        for (int64_t i = 0; i < scope->bindings.count; i++)
            if (scope->bindings.items[i].slot == slot)
                return scope->bindings.items[i].value;
    }
    return in->globals[slot];
}

static int64_t count_nodes(const Node *list)
{
    int64_t count = 0;
    for (; list; list = list->next)
        count++;
    return count;
}

static Value evaluate_list(Interpreter *in, const Node *node)
{
    Value *items = machine_allocate(in->m, count_nodes(node->a), sizeof *items);
    int64_t count = 0;
    for (const Node *item = node->a; item; item = item->next)
        items[count++] = interpreter_evaluate(in, item);
    return value_list(in->m, node->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, items, count);
}

/* A template that builds its own messages copies their roles, which tell whose they are. */
static int32_t origin_of_role(Machine *m, const Dict *dict)
{
    const Value *role = dict_find(m, dict, value_text(m, "role"));
    bool is_marked = role && role->kind == VALUE_STRING && role->string->mark_count > 0;
    return is_marked ? role->string->marks[0].origin : NO_ORIGIN;
}

static Value evaluate_dict(Interpreter *in, const Node *node)
{
    Value result = value_dict(in->m, VALUE_DICT);
    for (const Node *entry = node->a; entry; entry = entry->next->next) {
        Value key = interpreter_evaluate(in, entry);
        dict_set(in->m, result.dict, key, interpreter_evaluate(in, entry->next));
    }
    result.dict->origin = origin_of_role(in->m, result.dict);
    return result;
}

static Value evaluate_slice(Interpreter *in, const Node *node, Value object)
{
    Value start = node->b ? interpreter_evaluate(in, node->b) : ABSENT;
    Value stop = node->c ? interpreter_evaluate(in, node->c) : ABSENT;
    Value step = node->d ? interpreter_evaluate(in, node->d) : ABSENT;
    return value_slice(in->m, object, start, stop, step);
}

static _Noreturn void refuse_call(Machine *m, const Node *callee, Value value)
{
    if (value.kind == VALUE_UNDEFINED && (callee->kind == NODE_ATTRIBUTE || callee->kind == NODE_VARIABLE))
        machine_error(m, "the %s \"%.*s\" is not supported%s",
                      callee->kind == NODE_VARIABLE ? "function" : "method", QUOTED(callee->name->span),
                      callee->kind == NODE_VARIABLE ? "" : " for this value");
    value_reject(m, value, "cannot be called");
}

typedef ARRAY(Argument) ArgumentList;

static void add_positional(Interpreter *in, const Node *item, ArgumentList *list)
{
    bool unpacks = item->kind == NODE_UNPACK;
    Value value = interpreter_evaluate(in, unpacks ? item->a : item);
    const List *values = unpacks ? value_items(in->m, value) : &(List){&value, 1};
    machine_spend(in->m, unpacks ? values->count : 0);
    for (int64_t i = 0; i < values->count; i++)
        MACHINE_PUSH(in->m, list, (Argument){NULL, values->items[i]});
}

static void add_named(Interpreter *in, const Node *item, ArgumentList *list)
{
    Value value = interpreter_evaluate(in, item->a);
    if (item->kind == NODE_KEYWORD) {
        MACHINE_PUSH(in->m, list, (Argument){item->name, value});
        return;
    }
    if (value.kind != VALUE_DICT)
        value_reject(in->m, value, "cannot be unpacked with **");
    machine_spend(in->m, value.dict->entries.count);
    for (int64_t i = 0; i < value.dict->entries.count; i++) {
        Entry entry = value.dict->entries.items[i];
        const String *name = value_expect_string(in->m, entry.key);
        MACHINE_PUSH(in->m, list, (Argument){name, entry.value});
    }
}

static bool is_named(const Node *item)
{
    return item->kind == NODE_KEYWORD || item->kind == NODE_UNPACK_KEYWORDS;
}

/* The positional ones come first, even in f(a=1, *b). `list` starts empty. */
static Arguments evaluate_arguments(Interpreter *in, const Node *items, ArgumentList list)
{
    for (const Node *item = items; item; item = item->next)
        if (!is_named(item))
            add_positional(in, item, &list);
    for (const Node *item = items; item; item = item->next)
        if (is_named(item))
            add_named(in, item, &list);
    return (Arguments){list.items, list.count};
}

/* A call of `first`, or a filter or a test on it. */
static Value evaluate_call(Interpreter *in, const Node *node, Value first)
{
    Argument few[FEW_ARGUMENTS];
    Arguments arguments = evaluate_arguments(in, node->b, (ArgumentList){few, .capacity = FEW_ARGUMENTS});
    if (node->kind != NODE_CALL) {
        if (!node->builtin)
            builtin_refuse(in->m, node->kind == NODE_TEST ? "test" : "filter", node->name->span);
        return builtin_call(in->m, node->builtin, first, arguments);
    }
    if (first.kind == VALUE_MACRO)
        return interpreter_call_macro(in, first.macro, arguments);
    if (first.kind != VALUE_FUNCTION)
        refuse_call(in->m, node->a, first);
    return builtin_call(in->m, first.function->builtin, first.function->self, arguments);
}

/* The kinds that start from the value of `node->a`. */
static Value evaluate_from(Interpreter *in, const Node *node, Value a)
{
    Machine *m = in->m;
    m->line = node->line;
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return value_attribute(m, a, node->name);
    case NODE_ITEM:
        return value_item(m, a, interpreter_evaluate(in, node->b));
    case NODE_SLICE:
        return evaluate_slice(in, node, a);
    case NODE_NOT:
        return value_boolean(!value_is_true(m, a));
    case NODE_AND:
    case NODE_OR:
        return value_is_true(m, a) == (node->kind == NODE_OR) ? a : interpreter_evaluate(in, node->b);
    case NODE_OPERATION:
        return value_operate(m, node->operation, a, interpreter_evaluate(in, node->b));
    case NODE_CHOICE: {
        const Node *chosen = value_is_true(m, a) ? node->b : node->c;
        return chosen ? interpreter_evaluate(in, chosen) : UNDEFINED;
    }
    default:
        assert(node->kind == NODE_CALL || node->kind == NODE_FILTER || node->kind == NODE_TEST);
        return evaluate_call(in, node, a);
    }
}

Value interpreter_evaluate(Interpreter *in, const Node *expression)
{
    Value value;
    machine_enter(in->m);
    if (expression->kind == NODE_CONSTANT)
        value = expression->value;
    else if (expression->kind == NODE_VARIABLE)
        value = look_up(in, expression->slot);
    else if (expression->kind == NODE_LIST || expression->kind == NODE_TUPLE)
        value = evaluate_list(in, expression);
    else if (expression->kind == NODE_DICT)
        value = evaluate_dict(in, expression);
    else if (expression->kind == NODE_CAPTURE)
        value = interpreter_capture(in, expression->a);
    else
        value = evaluate_from(in, expression, interpreter_evaluate(in, expression->a));
    machine_leave(in->m);
    return value;
}
