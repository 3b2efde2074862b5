/* Statements to text. */
#include "data/chat/jinja/syntax.h"

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } Flow;

static Flow execute(Interpreter *in, const Node *statements, Writer *out);

/* Returns the scope to go back to. */
static Scope *open_scope(Interpreter *in, Scope *outer)
{
    Scope *before = in->scope;
    in->scope = in->spare_scopes ? in->spare_scopes : MACHINE_NEW(in->m, Scope, .outer = NULL);
    in->spare_scopes = in->scope->outer;
    in->scope->outer = outer;
    in->scope->bindings.count = 0;
    return before;
}

static void close_scope(Interpreter *in, Scope *before)
{
    if (!in->scope->is_held) {
        in->scope->outer = in->spare_scopes;
        in->spare_scopes = in->scope;
    }
    in->scope = before;
}

static void bind(Interpreter *in, int32_t slot, Value value)
{
    Scope *scope = in->scope;
    if (!scope) {
        in->globals[slot] = value;
        return;
    }
    machine_spend(in->m, 1 + scope->bindings.count / 8);
    for (int64_t i = 0; i < scope->bindings.count; i++) {
        if (scope->bindings.items[i].slot == slot) {
            scope->bindings.items[i].value = value;
            return;
        }
    }
    MACHINE_PUSH(in->m, &scope->bindings, (Binding){slot, value});
}

static void assign(Interpreter *in, const Node *target, Value value)
{
    if (target->kind == NODE_VARIABLE) {
        bind(in, target->slot, value);
    } else if (target->kind == NODE_ATTRIBUTE) {
        Value object = interpreter_evaluate(in, target->a);
        if (object.kind != VALUE_NAMESPACE)
            value_reject(in->m, object, "is not a namespace, so its attributes cannot be set");
        dict_set(in->m, object.dict, value_string(target->name), value);
    } else {
        const List *items = value_items(in->m, value);
        int64_t used = 0;
        for (target = target->a; target && used < items->count; target = target->next)
            assign(in, target, items->items[used++]);
        if (target || used < items->count)
            value_reject(in->m, value, "does not have one item for each name");
    }
}

static const List *items_of_loop(Interpreter *in, const Node *node)
{
    const List *all = value_items(in->m, interpreter_evaluate(in, node->a));
    if (!node->d)
        return all;
    Values kept = {0};
    Scope *before = open_scope(in, in->scope);
    for (int64_t i = 0; i < all->count; i++) {
        assign(in, node->target, all->items[i]);
        if (value_is_true(in->m, interpreter_evaluate(in, node->d)))
            MACHINE_PUSH(in->m, &kept, all->items[i]);
    }
    close_scope(in, before);
    return value_list(in->m, VALUE_LIST, kept.items, kept.count).list;
}

static Flow execute_apart(Interpreter *in, const Node *statements, Writer *out)
{
    Scope *before = open_scope(in, in->scope);
    Flow flow = execute(in, statements, out);
    close_scope(in, before);
    return flow;
}

static Flow execute_for(Interpreter *in, const Node *node, Writer *out)
{
    const List *list = items_of_loop(in, node);
    Loop *loop = MACHINE_NEW(in->m, Loop, list);
    Flow flow = FLOW_ON;
    bool finished_a_pass = false; /* Jinja's "else" also runs where every pass was cut short */
    for (int64_t i = 0; i < list->count && flow != FLOW_BREAK; i++) {
        Value item = list->items[i];
        int64_t start = out->bytes.count;
        loop->index = i;
        Scope *before = open_scope(in, in->scope);
        assign(in, node->target, item);
        bind(in, LOOP_SLOT, (Value){VALUE_LOOP, .loop = loop});
        flow = execute(in, node->b, out);
        close_scope(in, before);
        finished_a_pass |= flow == FLOW_ON;
        if (item.kind == VALUE_DICT && item.dict->origin != NO_ORIGIN && out->bytes.count > start)
            writer_mark(in->m, out, start, MARK_ITERATION, item.dict->origin);
    }
    return finished_a_pass ? FLOW_ON : execute_apart(in, node->c, out);
}

static Flow execute_if(Interpreter *in, const Node *node, Writer *out)
{
    while (!value_is_true(in->m, interpreter_evaluate(in, node->a))) {
        node = node->c;
        if (!node || node->kind != NODE_IF || node->next) /* anything but an "elif" */
            return execute(in, node, out);
    }
    return execute(in, node->b, out);
}

/* Every value is taken in the outer scope. */
static Flow execute_with(Interpreter *in, const Node *node, Writer *out)
{
    Scope *before = open_scope(in, in->scope), *inner = in->scope;
    for (const Node *assignment = node->a; assignment; assignment = assignment->next) {
        in->scope = before;
        Value value = interpreter_evaluate(in, assignment->a);
        in->scope = inner;
        assign(in, assignment->target, value);
    }
    Flow flow = execute(in, node->b, out);
    close_scope(in, before);
    return flow;
}

static void define_macro(Interpreter *in, const Node *node)
{
    for (Scope *scope = in->scope; scope && !scope->is_held; scope = scope->outer)
        scope->is_held = true;
    assign(in, node->target, (Value){VALUE_MACRO, .macro = MACHINE_NEW(in->m, Macro, node, in->scope)});
}

static Flow execute_one(Interpreter *in, const Node *node, Writer *out)
{
    int64_t start = out->bytes.count;
    switch (node->kind) {
    case NODE_IF:
        return execute_if(in, node, out);
    case NODE_FOR:
        return execute_for(in, node, out);
    case NODE_WITH:
        return execute_with(in, node, out);
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    case NODE_SET:
        assign(in, node->target, interpreter_evaluate(in, node->a));
        break;
    case NODE_MACRO:
        define_macro(in, node);
        break;
    case NODE_GENERATION:
        execute_apart(in, node->b, out);
        writer_mark(in->m, out, start, MARK_GENERATION, NO_ORIGIN);
        break;
    default:
        value_print(in->m, out, interpreter_evaluate(in, node->a));
    }
    return FLOW_ON;
}

static Flow execute(Interpreter *in, const Node *statements, Writer *out)
{
    Flow flow = FLOW_ON;
    machine_enter(in->m);
    for (const Node *node = statements; node && flow == FLOW_ON; node = node->next) {
        in->m->line = node->line;
        machine_spend(in->m, 1);
        flow = execute_one(in, node, out);
    }
    machine_leave(in->m);
    return flow;
}

Value interpreter_capture(Interpreter *in, const Node *statements)
{
    Writer out = {0};
    execute_apart(in, statements, &out);
    return value_string(writer_finish(in->m, &out));
}

static const Argument *argument_for(Machine *m, const Node *parameter, int64_t position, Arguments arguments)
{
    machine_spend(m, arguments.count / 2);
    for (int64_t i = 0; i < arguments.count; i++) {
        const String *name = arguments.items[i].name;
        if (name ? values_equal(m, value_string(name), value_string(parameter->name)) : i == position)
            return &arguments.items[i];
    }
    return NULL;
}

static bool has_parameter_for(Machine *m, const Node *macro, Arguments arguments, int64_t index)
{
    int64_t position = 0;
    for (const Node *parameter = macro->a; parameter; parameter = parameter->next)
        if (argument_for(m, parameter, position++, arguments) == &arguments.items[index])
            return true;
    return false;
}

/* What no parameter takes goes into `varargs` and `kwargs`, if the macro's body names them. */
static void bind_surplus(Interpreter *in, const Node *macro, Arguments arguments)
{
    Machine *m = in->m;
    Values varargs = {0};
    Value kwargs = value_dict(m, VALUE_DICT);
    for (int64_t i = 0; i < arguments.count; i++) {
        Argument argument = arguments.items[i];
        if (has_parameter_for(m, macro, arguments, i))
            continue;
        if (!(macro->reads & 1u << (argument.name ? KWARGS_SLOT : VARARGS_SLOT)))
            machine_refuse(m, "the macro \"%.*s\" is given an argument that it does not take",
                           QUOTED(macro->target->name->span));
        if (argument.name)
            dict_set(m, kwargs.dict, value_string(argument.name), argument.value);
        else
            MACHINE_PUSH(m, &varargs, argument.value);
    }
    if (macro->reads & 1u << VARARGS_SLOT)
        bind(in, VARARGS_SLOT, value_list(m, VALUE_TUPLE, varargs.items, varargs.count));
    if (macro->reads & 1u << KWARGS_SLOT)
        bind(in, KWARGS_SLOT, kwargs);
}

Value interpreter_call_macro(Interpreter *in, const Macro *macro, Arguments arguments)
{
    int line = in->m->line;
    int64_t position = 0, used = 0;
    Scope *before = open_scope(in, macro->scope);
    for (const Node *parameter = macro->definition->a; parameter; parameter = parameter->next) {
        const Argument *argument = argument_for(in->m, parameter, position++, arguments);
        Value missing = {VALUE_UNDEFINED, .missing = parameter->name};
        bind(in, parameter->slot,
             argument       ? argument->value
             : parameter->a ? interpreter_evaluate(in, parameter->a)
                            : missing);
        used += argument != NULL;
    }
    if (used < arguments.count || macro->definition->reads)
        bind_surplus(in, macro->definition, arguments);
    Writer out = {0};
    execute(in, macro->definition->b, &out);
    close_scope(in, before);
    in->m->line = line;
    return value_string(writer_finish(in->m, &out));
}

const String *jinja_render(Machine *m, const Jinja *jinja, const Dict *variables)
{
    Interpreter in = {m, machine_allocate(m, jinja->unset.count, sizeof(Value))};
    memcpy(in.globals, jinja->unset.items, jinja->unset.count * sizeof(Value));
    for (int64_t i = 0; i < variables->entries.count; i++) {
        const Entry *variable = &variables->entries.items[i];
        const json_t *slot = json_object_get(jinja->slots, variable->key.string->span.bytes);
        if (slot)
            in.globals[json_integer_value(slot)] = variable->value;
    }
    Writer out = {0};
    execute(&in, jinja->statements, &out);
    return writer_finish(m, &out);
}
