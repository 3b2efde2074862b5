/* Statements, and the template as a whole. */

#include "data/chat/jinja/parser.h"

static Node *parse_statements(Parser *p);

static void close_block(Parser *p)
{
    if (p->next->kind != LEXEME_CLOSE_BLOCK)
        parser_unexpected(p, "\"%}\"");
    parser_advance(p);
}

/* From the end of one tag to just before the name in the tag that ends its body. */
static Node *parse_body(Parser *p)
{
    parser_takes(p, ":");
    close_block(p);
    int line = p->m->line;
    parser_descend(p);
    Node *body = parse_statements(p);
    p->nesting--;
    if (p->next->kind == LEXEME_END) {
        p->m->line = line;
        machine_refuse(p->m, "this block is never ended");
    }
    return body;
}

/* A body that is a function of its own, which no "break" can leave. */
static Node *parse_closed_body(Parser *p, const char *ending)
{
    bool in_loop = p->in_loop;
    p->in_loop = false;
    Node *body = parse_body(p);
    p->in_loop = in_loop;
    parser_expect(p, ending);
    return body;
}

static Node *parse_targets(Parser *p);

static Node *parse_target(Parser *p)
{
    if (parser_takes(p, "(")) {
        parser_descend(p);
        Node *inner = parse_targets(p);
        p->nesting--;
        parser_expect(p, ")");
        return inner;
    }
    Node *target = parse_variable(p);
    if (parser_takes(p, ".")) {
        target = parser_node(p, NODE_ATTRIBUTE, target, NULL);
        target->name = parse_name(p);
    }
    return target;
}

static Node *parse_targets(Parser *p)
{
    Node *first = parse_target(p);
    if (!parser_sees(p, ","))
        return first;
    for (Node *last = first; parser_takes(p, ",") && !parser_sees(p, ")"); last = last->next)
        last->next = parse_target(p);
    return parser_node(p, NODE_TUPLE, first, NULL);
}

static void parse_if(Parser *p, Node *node)
{
    bool in_condition = p->in_condition;
    p->in_condition = true;
    for (;; node = node->c) {
        node->a = parse_expressions(p, false);
        node->b = parse_body(p);
        if (!parser_takes(p, "elif"))
            break;
        node->c = parser_node(p, NODE_IF, NULL, NULL);
    }
    node->c = parser_takes(p, "else") ? parse_body(p) : NULL;
    parser_expect(p, "endif");
    p->in_condition = in_condition;
}

static void parse_for(Parser *p, Node *node)
{
    node->target = parse_targets(p);
    parser_expect(p, "in");
    node->a = parse_expressions(p, false);
    node->d = parser_takes(p, "if") ? parse_expression(p) : NULL;
    if (parser_takes(p, "recursive"))
        machine_refuse(p->m, "a recursive loop is not supported");
    bool in_loop = p->in_loop;
    p->in_loop = true;
    node->b = parse_body(p);
    p->in_loop = in_loop;
    node->c = parser_takes(p, "else") ? parse_body(p) : NULL;
    parser_expect(p, "endfor");
}

/* A body's text, through any filters that end the opening tag. */
static Node *parse_capture(Parser *p, bool starts_with_filter, const char *ending)
{
    Node *capture = parser_node(p, NODE_CAPTURE, NULL, NULL);
    Node *filtered = starts_with_filter ? parse_filter(p, capture) : capture;
    while (parser_takes(p, "|"))
        filtered = parse_filter(p, filtered);
    capture->a = parse_closed_body(p, ending);
    return filtered;
}

static void parse_set(Parser *p, Node *node)
{
    node->target = parse_targets(p);
    node->a = parser_takes(p, "=") ? parse_expressions(p, true) : parse_capture(p, false, "endset");
}

static void parse_filter_block(Parser *p, Node *node)
{
    node->a = parse_capture(p, true, "endfilter");
}

static void parse_with(Parser *p, Node *node)
{
    for (Node **end = &node->a; p->next->kind != LEXEME_CLOSE_BLOCK; end = &(*end)->next) {
        if (node->a)
            parser_expect(p, ",");
        *end = parser_node(p, NODE_SET, NULL, NULL);
        (*end)->target = parse_targets(p);
        parser_expect(p, "=");
        (*end)->a = parse_expression(p);
    }
    node->b = parse_body(p);
    parser_expect(p, "endwith");
}

static void parse_macro(Parser *p, Node *node)
{
    node->target = parse_variable(p);
    parser_expect(p, "(");
    for (Node **end = &node->a; !parser_takes(p, ")"); end = &(*end)->next) {
        if (node->a)
            parser_expect(p, ",");
        *end = parse_variable(p);
        (*end)->a = parser_takes(p, "=") ? parse_expression(p) : NULL;
    }
    unsigned outer = p->reads;
    p->reads = 0;
    node->b = parse_closed_body(p, "endmacro");
    node->reads = p->reads;
    p->reads |= outer;
    for (const Node *parameter = node->a; parameter; parameter = parameter->next)
        node->reads &= ~reading_of(parameter); /* a parameter of that name is an ordinary one */
}

static void parse_generation(Parser *p, Node *node)
{
    p->jinja->has_generation_blocks = true;
    node->b = parse_closed_body(p, "endgeneration");
}

static void parse_loop_control(Parser *p, Node *node)
{
    if (!p->in_loop)
        machine_refuse(p->m, "{%% %s %%} is outside a loop", node->kind == NODE_BREAK ? "break" : "continue");
}

static Node *parse_block(Parser *p)
{
    static const struct {
        const char *name;
        NodeKind kind;
        void (*parse)(Parser *p, Node *node);
    } tags[] = {
        {"if", NODE_IF, parse_if},
        {"for", NODE_FOR, parse_for},
        {"set", NODE_SET, parse_set},
        {"with", NODE_WITH, parse_with},
        {"macro", NODE_MACRO, parse_macro},
        {"filter", NODE_PRINT, parse_filter_block},
        {"generation", NODE_GENERATION, parse_generation},
        {"break", NODE_BREAK, parse_loop_control},
        {"continue", NODE_CONTINUE, parse_loop_control},
    };
    for (int i = 0; i < COUNT_OF(tags); i++) {
        if (!parser_takes(p, tags[i].name))
            continue;
        Node *node = parser_node(p, tags[i].kind, NULL, NULL);
        tags[i].parse(p, node);
        close_block(p);
        return node;
    }
    Span name = parse_name(p)->span;
    machine_refuse(p->m, "the tag {%% %.*s %%} is not supported", QUOTED(name));
}

static Node *parse_print(Parser *p, const Lexeme *first)
{
    Node *print = parser_node(p, NODE_PRINT, NULL, NULL);
    if (first->kind == LEXEME_TEXT) {
        print->a = parser_node(p, NODE_CONSTANT, NULL, NULL);
        print->a->value = value_string(string_new(p->m, first->spelling, NO_ORIGIN));
        return print;
    }
    print->a = parse_expressions(p, true);
    if (p->next->kind != LEXEME_CLOSE_PRINT)
        parser_unexpected(p, "\"}}\"");
    parser_advance(p);
    return print;
}

static bool sees_end_of_body(const Parser *p)
{
    return parser_sees(p, "else") || parser_sees(p, "elif") ||
           span_starts_with(p->next->spelling, span_of("end"));
}

static Node *parse_statements(Parser *p)
{
    Node *statements = NULL;
    for (Node **end = &statements; p->next->kind != LEXEME_END; end = &(*end)->next) {
        const Lexeme *first = parser_advance(p);
        if (first->kind == LEXEME_OPEN_BLOCK && sees_end_of_body(p))
            break;
        *end = first->kind == LEXEME_OPEN_BLOCK ? parse_block(p) : parse_print(p, first);
    }
    return statements;
}

typedef struct {
    Jinja *jinja;
    Span source;
} Parsing;

static void parse_template(Machine *m, void *context)
{
    const Parsing *parsing = context;
    if (parsing->source.size > TEMPLATE_SIZE_LIMIT)
        machine_refuse(m, "the template is larger than %d MiB, the limit", (int)(TEMPLATE_SIZE_LIMIT / MIB));
    Parser p = {m, parsing->jinja, jinja_lex(m, parsing->source)};
    parser_slot(&p, span_of("loop"));    /* LOOP_SLOT */
    parser_slot(&p, span_of("varargs")); /* VARARGS_SLOT */
    parser_slot(&p, span_of("kwargs"));  /* KWARGS_SLOT */
    p.jinja->statements = parse_statements(&p);
    if (p.next->kind != LEXEME_END)
        machine_refuse(m, "{%% %.*s %%} belongs to no block", QUOTED(p.next->spelling));
}

Status jinja_parse(const char *file, Span source, Jinja **jinja)
{
    *jinja = host_zeroed(1, sizeof **jinja);
    (*jinja)->file = text_copy(file);
    (*jinja)->slots = json_object();
    Machine m = {.file = file, .line = 1, .step_limit = TEMPLATE_STEP_LIMIT};
    Status status = machine_try(&m, parse_template, &(Parsing){*jinja, source});
    (*jinja)->arena = m.arena;
    if (status != STATUS_OK) {
        jinja_free(*jinja);
        *jinja = NULL;
    }
    return status;
}

void jinja_free(Jinja *jinja)
{
    if (!jinja)
        return;
    arena_free(&jinja->arena);
    json_decref(jinja->slots);
    free(jinja->file);
    free(jinja);
}

const char *jinja_file(const Jinja *jinja)
{
    return jinja->file;
}

bool jinja_mentions(const Jinja *jinja, const char *variable)
{
    return json_object_get(jinja->slots, variable);
}

bool jinja_has_generation_blocks(const Jinja *jinja)
{
    return jinja->has_generation_blocks;
}
