/* Lexemes to expressions. */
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

static Node *constant(Parser *p, Value value)
{
    Node *node = parser_node(p, NODE_CONSTANT, NULL, NULL);
    node->value = value;
    return node;
}

static Node *operation(Parser *p, Operator which, Node *a, Node *b)
{
    Node *node = parser_node(p, NODE_OPERATION, a, b);
    node->operation = which;
    return node;
}

/* A list of what `parse` reads, up to `closing`; a comma may follow the last. */
static Node *parse_list(Parser *p, Node *(*parse)(Parser *p), const char *closing)
{
    Node *first = NULL, **end = &first;
    while (!parser_takes(p, closing)) {
        for (*end = parse(p); *end;)
            end = &(*end)->next;
        if (!parser_sees(p, closing))
            parser_expect(p, ",");
    }
    return first;
}

static Node *parse_entry(Parser *p)
{
    Node *key = parse_expression(p);
    parser_expect(p, ":");
    key->next = parse_expression(p);
    return key;
}

static Node *parse_argument(Parser *p)
{
    if (parser_takes(p, "*"))
        return parser_node(p, NODE_UNPACK, parse_expression(p), NULL);
    if (parser_takes(p, "**"))
        return parser_node(p, NODE_UNPACK_KEYWORDS, parse_expression(p), NULL);
    if (p->next->kind != LEXEME_NAME || !spans_equal(p->next[1].spelling, span_of("=")))
        return parse_expression(p);
    const String *name = parse_name(p);
    parser_expect(p, "=");
    Node *keyword = parser_node(p, NODE_KEYWORD, parse_expression(p), NULL);
    keyword->name = name;
    return keyword;
}

static Node *parse_literal(Parser *p)
{
    Value value = parser_advance(p)->value;
    while (value.kind == VALUE_STRING && p->next->value.kind == VALUE_STRING)
        value.string = string_concatenate(p->m, value.string, parser_advance(p)->value.string);
    if (value.kind == VALUE_STRING) /* so that no rendering appends to it in place */
        value.string = string_new(p->m, value.string->span, NO_ORIGIN);
    return constant(p, value);
}

static Node *parse_primary(Parser *p)
{
    if (p->next->kind == LEXEME_LITERAL)
        return parse_literal(p);
    if (parser_takes(p, "true") || parser_takes(p, "True"))
        return constant(p, value_boolean(true));
    if (parser_takes(p, "false") || parser_takes(p, "False"))
        return constant(p, value_boolean(false));
    if (parser_takes(p, "none") || parser_takes(p, "None"))
        return constant(p, NONE);
    if (p->next->kind == LEXEME_NAME)
        return parse_variable(p);
    if (parser_takes(p, "["))
        return parser_node(p, NODE_LIST, parse_list(p, parse_expression, "]"), NULL);
    if (parser_takes(p, "{"))
        return parser_node(p, NODE_DICT, parse_list(p, parse_entry, "}"), NULL);
    if (!parser_takes(p, "("))
        parser_unexpected(p, "an expression");
    Node *inner = parser_sees(p, ")") ? parser_node(p, NODE_TUPLE, NULL, NULL) : parse_expressions(p, true);
    parser_expect(p, ")");
    return inner;
}

static Node *parse_bound(Parser *p)
{
    return parser_sees(p, ":") || parser_sees(p, "]") ? NULL : parse_expression(p);
}

static Node *parse_subscript(Parser *p, Node *object)
{
    Node *node = parser_node(p, NODE_ITEM, object, parser_sees(p, ":") ? NULL : parse_expression(p));
    if (parser_takes(p, ":")) {
        node->kind = NODE_SLICE;
        node->c = parse_bound(p);
        node->d = parser_takes(p, ":") ? parse_bound(p) : NULL;
    }
    parser_expect(p, "]");
    return node;
}

static Node *parse_attribute(Parser *p, Node *object)
{
    if (p->next->value.kind == VALUE_INTEGER)
        return parser_node(p, NODE_ITEM, object, parse_literal(p));
    Node *node = parser_node(p, NODE_ATTRIBUTE, object, NULL);
    node->name = parse_name(p);
    return node;
}

static Node *parse_postfix(Parser *p)
{
    for (Node *node = parse_primary(p);;) {
        if (parser_takes(p, "."))
            node = parse_attribute(p, node);
        else if (parser_takes(p, "["))
            node = parse_subscript(p, node);
        else if (parser_takes(p, "("))
            node = parser_node(p, NODE_CALL, node, parse_list(p, parse_argument, ")"));
        else
            return node;
    }
}

static Node *parse_signed(Parser *p)
{
    bool is_negative = parser_takes(p, "-");
    if (!is_negative && !parser_takes(p, "+"))
        return parse_postfix(p);
    parser_descend(p);
    Node *operand = parse_signed(p);
    p->nesting--;
    if (operand->kind == NODE_CONSTANT && operand->value.kind == VALUE_FLOAT) /* keeps the sign of -0.0 */
        return constant(p, value_float(is_negative ? -operand->value.real : operand->value.real));
    return operation(p, is_negative ? OPERATOR_SUBTRACT : OPERATOR_ADD, constant(p, value_integer(0)),
                     operand);
}

/* As in Jinja, one that is unknown may stand in a branch that is never taken. */
static Node *parse_builtin(Parser *p, NodeKind kind, Node *operand)
{
    Node *node = parser_node(p, kind, operand, NULL);
    node->name = parse_name(p);
    Span name = node->name->span;
    node->builtin = kind == NODE_TEST ? builtin_find(JINJA_TESTS, name) : builtin_find_filter(name);
    if (!node->builtin && !p->in_condition)
        builtin_refuse(p->m, kind == NODE_TEST ? "test" : "filter", name);
    return node;
}

Node *parse_filter(Parser *p, Node *operand)
{
    Node *filter = parse_builtin(p, NODE_FILTER, operand);
    if (parser_takes(p, "("))
        filter->b = parse_list(p, parse_argument, ")");
    return filter;
}

static bool sees_bare_argument(const Parser *p)
{
    if (p->next->kind == LEXEME_NAME)
        return !parser_sees(p, "else") && !parser_sees(p, "or") && !parser_sees(p, "and");
    return p->next->kind == LEXEME_LITERAL || parser_sees(p, "[") || parser_sees(p, "{");
}

static Node *parse_test(Parser *p, Node *operand)
{
    bool negated = parser_takes(p, "not");
    Node *test = parse_builtin(p, NODE_TEST, operand);
    if (parser_takes(p, "("))
        test->b = parse_list(p, parse_argument, ")");
    else if (sees_bare_argument(p))
        test->b = parse_postfix(p);
    return negated ? parser_node(p, NODE_NOT, test, NULL) : test;
}

static Node *parse_filtered(Parser *p)
{
    for (Node *node = parse_signed(p);;) {
        if (parser_takes(p, "|"))
            node = parse_filter(p, node);
        else if (parser_takes(p, "is"))
            node = parse_test(p, node);
        else
            return node;
    }
}

static bool takes_operator(Parser *p, Operator first, Operator last, Operator *found)
{
    for (*found = first; *found <= last; ++*found)
        if (parser_takes(p, OPERATOR_SYMBOLS[*found]))
            return true;
    return false;
}

/* All of these group from the left, even "**". */
static Node *parse_arithmetic(Parser *p, int level)
{
    static const Operator levels[][2] = {{OPERATOR_ADD, OPERATOR_SUBTRACT},
                                         {OPERATOR_CONCATENATE, OPERATOR_CONCATENATE},
                                         {OPERATOR_MULTIPLY, OPERATOR_MODULO},
                                         {OPERATOR_POWER, OPERATOR_POWER}};
    if (level == COUNT_OF(levels))
        return parse_filtered(p);
    Node *node = parse_arithmetic(p, level + 1);
    for (Operator found; takes_operator(p, levels[level][0], levels[level][1], &found);)
        node = operation(p, found, node, parse_arithmetic(p, level + 1));
    return node;
}

static bool takes_comparison(Parser *p, Operator *found)
{
    if (takes_operator(p, OPERATOR_EQUAL, OPERATOR_IN, found))
        return true;
    *found = OPERATOR_NOT_IN;
    if (!parser_takes(p, "not"))
        return false;
    parser_expect(p, "in");
    return true;
}

/* a < b < c is (a < b) and (b < c). */
static Node *parse_comparison(Parser *p)
{
    Node *left = parse_arithmetic(p, 0), *chain = NULL;
    for (Operator found; takes_comparison(p, &found);) {
        Node *link = operation(p, found, left, parse_arithmetic(p, 0));
        chain = chain ? parser_node(p, NODE_AND, chain, link) : link;
        left = link->b;
    }
    return chain ? chain : left;
}

static Node *parse_not(Parser *p)
{
    if (!parser_takes(p, "not"))
        return parse_comparison(p);
    parser_descend(p);
    Node *operand = parse_not(p);
    p->nesting--;
    return parser_node(p, NODE_NOT, operand, NULL);
}

static Node *parse_and(Parser *p)
{
    Node *node = parse_not(p);
    while (parser_takes(p, "and"))
        node = parser_node(p, NODE_AND, node, parse_not(p));
    return node;
}

static Node *parse_or(Parser *p)
{
    Node *node = parse_and(p);
    while (parser_takes(p, "or"))
        node = parser_node(p, NODE_OR, node, parse_and(p));
    return node;
}

Node *parse_expression(Parser *p)
{
    parser_descend(p);
    Node *node = parse_or(p);
    while (parser_takes(p, "if")) {
        node = parser_node(p, NODE_CHOICE, parse_or(p), node);
        node->c = parser_takes(p, "else") ? parse_expression(p) : NULL;
    }
    p->nesting--;
    return node;
}

Node *parse_expressions(Parser *p, bool choices)
{
    Node *(*parse)(Parser *) = choices ? parse_expression : parse_or;
    Node *first = parse(p);
    if (!parser_sees(p, ","))
        return first;
    for (Node *last = first; parser_takes(p, ","); last = last->next) {
        if (parser_sees(p, ")") || p->next->kind == LEXEME_CLOSE_BLOCK || p->next->kind == LEXEME_CLOSE_PRINT)
            break;
        last->next = parse(p);
    }
    return parser_node(p, NODE_TUPLE, first, NULL);
}
