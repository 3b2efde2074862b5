#include "data/chat/jinja/parser.h"

Node *parser_node(Parser *p, NodeKind kind, Node *a, Node *b)
{
    return MACHINE_NEW(p->m, Node, kind, p->m->line, a, b);
}

const Lexeme *parser_advance(Parser *p)
{
    p->m->line = p->next->line;
    return p->next->kind == LEXEME_END ? p->next : p->next++;
}

bool parser_sees(const Parser *p, const char *spelling)
{
    return (p->next->kind == LEXEME_NAME || p->next->kind == LEXEME_SYMBOL) &&
           p->next->spelling.bytes[0] == spelling[0] && spans_equal(p->next->spelling, span_of(spelling));
}

bool parser_takes(Parser *p, const char *spelling)
{
    return parser_sees(p, spelling) && parser_advance(p);
}

void parser_expect(Parser *p, const char *spelling)
{
    char wanted[32] = "";
    if (parser_takes(p, spelling))
        return;
    text_append(wanted, sizeof wanted, "\"%s\"", spelling);
    parser_unexpected(p, wanted);
}

void parser_unexpected(Parser *p, const char *wanted)
{
    Span found = parser_advance(p)->spelling;
    machine_refuse(p->m, "\"%.*s\" stands where %s should", QUOTED(found), wanted);
}

void parser_descend(Parser *p)
{
    if (++p->nesting > TEMPLATE_NESTING_LIMIT)
        machine_refuse(p->m, "blocks and brackets nest more than %d deep, the limit", TEMPLATE_NESTING_LIMIT);
}

int32_t parser_slot(Parser *p, Span name)
{
    Writer key = {0};
    writer_span(p->m, &key, name);
    writer_span(p->m, &key, ZERO_BYTE);
    const json_t *known = json_object_get(p->jinja->slots, key.bytes.items);
    if (known)
        return (int32_t)json_integer_value(known);
    const Builtin *global = builtin_find(JINJA_GLOBALS, name);
    Value unset = global ? (Value){VALUE_FUNCTION, .function = MACHINE_NEW(p->m, Function, global)}
                         : (Value){VALUE_UNDEFINED, .missing = string_new(p->m, name, NO_ORIGIN)};
    json_object_set_new(p->jinja->slots, key.bytes.items, json_integer(p->jinja->unset.count));
    MACHINE_PUSH(p->m, &p->jinja->unset, unset);
    return (int32_t)p->jinja->unset.count - 1;
}

const String *parse_name(Parser *p)
{
    if (p->next->kind != LEXEME_NAME)
        parser_unexpected(p, "a name");
    return string_new(p->m, parser_advance(p)->spelling, NO_ORIGIN);
}

Node *parse_variable(Parser *p)
{
    const String *name = parse_name(p);
    Node *variable = parser_node(p, NODE_VARIABLE, NULL, NULL);
    variable->name = name;
    variable->slot = parser_slot(p, name->span);
    p->reads |= reading_of(variable);
    return variable;
}
