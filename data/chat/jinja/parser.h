/* What the lexer and the parsers of statements and of expressions share. */
#pragma once

#include "data/chat/jinja/syntax.h"

typedef enum {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_OPEN_PRINT,
    LEXEME_CLOSE_PRINT,
    LEXEME_OPEN_BLOCK,
    LEXEME_CLOSE_BLOCK,
    LEXEME_NAME,
    LEXEME_SYMBOL,
    LEXEME_LITERAL,
} LexemeKind;

typedef struct {
    LexemeKind kind;
    int line;
    Span spelling;
    Value value; /* of a literal */
} Lexeme;

/* With the white space control of trim_blocks and lstrip_blocks. The last has the kind LEXEME_END. They do
 * not borrow `source`. */
const Lexeme *jinja_lex(Machine *m, Span source);

typedef struct {
    Machine *m;
    Jinja *jinja;
    const Lexeme *next;
    int nesting;
    unsigned reads; /* as in a Node, of the macro being parsed */
    bool in_loop, in_condition;
} Parser;

/* A variable's bit in `reads`, or 0. */
static inline unsigned reading_of(const Node *variable)
{
    return variable->slot == VARARGS_SLOT || variable->slot == KWARGS_SLOT ? 1u << variable->slot : 0;
}

Node *parser_node(Parser *p, NodeKind kind, Node *a, Node *b);
const Lexeme *parser_advance(Parser *p); /* returns what it moves over */

/* These take a name or a symbol. */
bool parser_sees(const Parser *p, const char *spelling);
bool parser_takes(Parser *p, const char *spelling);
void parser_expect(Parser *p, const char *spelling);

_Noreturn void parser_unexpected(Parser *p, const char *wanted);

/* Counts a level of nesting, which the caller takes off `nesting` again. */
void parser_descend(Parser *p);

int32_t parser_slot(Parser *p, Span name);
const String *parse_name(Parser *p);
Node *parse_variable(Parser *p);
Node *parse_expression(Parser *p);

/* An expression, or several with commas and no brackets. Without `choices`, an "if" ends it. */
Node *parse_expressions(Parser *p, bool choices);

/* A filter, from its name on, applied to `operand`. */
Node *parse_filter(Parser *p, Node *operand);
