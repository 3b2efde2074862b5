/* Finds which bytes of a rendering the model writes, by the marks that say where each byte came from. */
#include "data/chat/jinja/builtins.h"
#include "data/chat/rendering.h"

/* How much of its own message a stretch of marks holds. */
typedef enum { HOLDS_NOTHING, HOLDS_DESCRIPTION, HOLDS_EMPTY_SPEECH, HOLDS_SPEECH } Holding;

typedef struct {
    const Mark *pass; /* of the loop that wrote the message, or null */
    Holding holding;  /* of that pass */
    Holding anywhere;
    bool is_answer, is_found;
} Turn;

/* Marks of one message with no other's between them. */
typedef struct {
    int32_t message;
    Holding holding;
    int64_t floor, ceiling; /* the nearest bytes of other messages */
    int64_t start, end;     /* of the speech */
    bool starts_with_call;
} Stretch;

typedef struct {
    Machine *m;
    const Rendering *rendering;
    const Tokenizer *tokenizer;
    const AnswerFrame *frame;
    ChatText *text;
    Turn *turns; /* by message */
    bool any_ended;
} Finder;

static Piece piece_of(const Finder *f, const Mark *mark)
{
    return f->rendering->pieces.items[mark->origin];
}

static Holding holding_of(const Finder *f, const Mark *mark)
{
    if (mark->kind != MARK_DATA)
        return HOLDS_NOTHING;
    if (piece_of(f, mark).kind == PIECE_MESSAGE)
        return HOLDS_DESCRIPTION;
    return mark->end > mark->start ? HOLDS_SPEECH : HOLDS_EMPTY_SPEECH;
}

/* Steps back through the marks that `outer` encloses; null after the last. */
static const Mark *previous_within(const Finder *f, const Mark *outer, const Mark *mark)
{
    machine_spend(f->m, 1);
    return mark > f->rendering->text->marks && mark[-1].start >= outer->start ? mark - 1 : NULL;
}

/* A template may go through the messages many times. A message's turn is the pass that holds most of it. */
static void find_turns(Finder *f)
{
    const String *text = f->rendering->text;
    for (int64_t i = 0; i < text->mark_count; i++) {
        const Mark *mark = &text->marks[i];
        int32_t message = piece_of(f, mark).message;
        if (message < 0 || !f->turns[message].is_answer)
            continue;
        Turn *turn = &f->turns[message];
        turn->anywhere = MAX(turn->anywhere, holding_of(f, mark));
        if (mark->kind != MARK_ITERATION ||
            span_without_spaces(span_slice(text->span, mark->start, mark->end), SIDE_LEFT).size == 0)
            continue;
        Holding holding = HOLDS_NOTHING;
        for (const Mark *inner = mark; (inner = previous_within(f, mark, inner));)
            if (piece_of(f, inner).message == message)
                holding = MAX(holding, holding_of(f, inner));
        if (holding >= turn->holding) {
            turn->pass = mark;
            turn->holding = holding;
        }
    }
    for (size_t i = 0; i < json_array_size(f->rendering->conversation.messages); i++)
        if (f->turns[i].holding < f->turns[i].anywhere)
            f->turns[i].pass = NULL;
}

/* `matched` bytes of the header lie at `start`. The content may supply the rest, such as "<think>". A line
 * break that the template adds to the header's own would share a token with it. */
static int64_t header_end(const Finder *f, int64_t start, int64_t matched, int64_t ceiling)
{
    Span text = f->rendering->text->span, header = SPAN_OF_BUFFER(f->frame->header);
    if (!span_starts_with(span_slice(text, start, text.size), header))
        return start + matched;
    int64_t end = start + header.size;
    while (end < ceiling && text.bytes[end - 1] == '\n' && text.bytes[end] == '\n')
        end++;
    return end;
}

/* The end of the last header in text[floor, ceiling), which is the template's own text. A header that goes
 * on where this turn does not, as into "<think>", counts up to a tag's or a word's end. */
static int64_t after_header(const Finder *f, int64_t floor, int64_t ceiling)
{
    String gap = {span_slice(f->rendering->text->span, floor, ceiling)};
    for (Span header = SPAN_OF_BUFFER(f->frame->header); header.size > 0; header.size--) {
        if (header.size < f->frame->header.count && !strchr(">]: \n", header.bytes[header.size - 1]))
            continue;
        int64_t at = string_find_last(f->m, &gap, header, gap.span.size);
        if (at != NOT_FOUND)
            return header_end(f, floor + at, header.size, ceiling);
    }
    return NOT_FOUND;
}

static int64_t answer_start(const Finder *f, const Stretch *stretch, const Mark *pass)
{
    if (!message_is_assistants(json_array_get(f->rendering->conversation.messages, stretch->message)))
        return stretch->start;
    int64_t start = after_header(f, stretch->floor, stretch->start);
    if (start != NOT_FOUND)
        return start;
    /* Where the usual header is missing, what stands before the content takes its place. */
    bool stands_in =
        f->frame->header.count > 0 && stretch->holding > HOLDS_DESCRIPTION && !stretch->starts_with_call;
    return !pass || stands_in ? stretch->start : MIN(MAX(pass->start, stretch->floor), stretch->start);
}

/* After the usual end token in the turn, or else its last special token, or else the usual one between this
 * turn and the next. Without any, the answer ends with its turn. */
static int64_t answer_end(Finder *f, int64_t from, int64_t ceiling, const Mark *pass)
{
    int64_t turn_end = pass ? MAX(MIN(pass->end, ceiling), from) : from, special_end = NOT_FOUND;
    FoundToken found = {.end = from};
    machine_spend(f->m, (ceiling - from) / BYTES_PER_STEP);
    while ((found = find_added_token(f->tokenizer, f->rendering->text->span, found.end, ceiling)).id !=
           NO_TOKEN) {
        if (found.end > turn_end && special_end != NOT_FOUND)
            break;
        if (found.id == f->frame->end_token) {
            special_end = found.end;
            break;
        }
        if ((found.end <= turn_end || !pass) && tokenizer_is_special(f->tokenizer, found.id))
            special_end = found.end;
    }
    f->any_ended |= special_end != NOT_FOUND;
    return special_end != NOT_FOUND ? special_end : turn_end;
}

static int64_t last_answer_end(const Finder *f)
{
    return f->text->answers.count ? f->text->answers.items[f->text->answers.count - 1].end : 0;
}

static void add_answer(Finder *f, Stretch stretch)
{
    if (stretch.message < 0)
        return;
    Turn *turn = &f->turns[stretch.message];
    if (stretch.holding < turn->anywhere || (turn->is_found && stretch.holding < HOLDS_SPEECH))
        return;
    bool is_silent = stretch.holding <= HOLDS_DESCRIPTION; /* an empty answer, of which nothing was printed */
    if (is_silent)
        stretch.start = turn->pass ? MIN(turn->pass->end, stretch.ceiling) : stretch.ceiling;
    stretch.floor = MAX(stretch.floor, last_answer_end(f));
    stretch.start = MAX(stretch.start, stretch.floor);
    int64_t start = answer_start(f, &stretch, turn->pass), from = is_silent ? start : MAX(stretch.end, start);
    int64_t end = answer_end(f, from, MAX(stretch.ceiling, from), turn->pass);
    turn->is_found = true;
    if (end > start)
        ARRAY_PUSH(&f->text->answers, (Answer){start, end, stretch.message});
}

/* The answer to which a mark belongs, or -1. What other turns quote of an answer is not part of it. */
static int32_t owner_of(const Finder *f, const Mark *mark)
{
    int32_t message = piece_of(f, mark).message;
    if (message < 0 || !f->turns[message].is_answer)
        return -1;
    const Mark *pass = f->turns[message].pass;
    return !pass || (mark->start >= pass->start && mark->end <= pass->end) ? message : -1;
}

static void extend(const Finder *f, Stretch *stretch, const Mark *mark)
{
    Holding holding = holding_of(f, mark);
    if (holding > HOLDS_DESCRIPTION && stretch->holding < HOLDS_SPEECH) {
        stretch->start = mark->start;
        stretch->starts_with_call = piece_of(f, mark).kind != PIECE_CONTENT;
    }
    if (holding > HOLDS_DESCRIPTION && holding >= stretch->holding)
        stretch->end = mark->end;
    stretch->holding = MAX(stretch->holding, holding);
}

static void find_by_provenance(Finder *f)
{
    const String *text = f->rendering->text;
    Stretch stretch = {-1};
    int64_t data_end = 0;
    for (int64_t i = 0; i < text->mark_count; i++) {
        const Mark *mark = &text->marks[i];
        int32_t owner = owner_of(f, mark);
        if (mark->kind != MARK_DATA && (owner < 0 || mark != f->turns[owner].pass))
            continue;
        if (owner != stretch.message) {
            stretch.ceiling = mark->start;
            add_answer(f, stretch);
            stretch = (Stretch){owner, .floor = data_end};
        }
        extend(f, &stretch, mark);
        data_end = mark->kind == MARK_DATA ? mark->end : data_end;
    }
    stretch.ceiling = text->span.size;
    add_answer(f, stretch);
}

/* The answer whose text a block holds, or else whose turn holds the block, or else the latest. */
static int32_t owner_of_block(const Finder *f, const Mark *block, int32_t latest)
{
    for (const Mark *inner = block; (inner = previous_within(f, block, inner));)
        if (inner->kind == MARK_DATA && owner_of(f, inner) >= 0)
            return owner_of(f, inner);
    const Mark *end = f->rendering->text->marks + f->rendering->text->mark_count;
    for (const Mark *outer = block + 1; outer < end; outer++) {
        machine_spend(f->m, 1);
        if (outer->kind == MARK_ITERATION)
            return outer->start <= block->start && owner_of(f, outer) >= 0 ? owner_of(f, outer) : latest;
        if (outer->kind == MARK_DATA)
            break;
    }
    return latest;
}

static void find_generation_blocks(Finder *f)
{
    const String *text = f->rendering->text;
    int32_t latest = 0;
    for (int64_t i = 0; i < text->mark_count; i++) {
        const Mark *mark = &text->marks[i];
        if (mark->kind == MARK_DATA && owner_of(f, mark) >= 0)
            latest = owner_of(f, mark);
        if (mark->kind != MARK_GENERATION || mark->end <= MAX(mark->start, last_answer_end(f)))
            continue;
        while (last_answer_end(f) > mark->start &&
               f->text->answers.items[f->text->answers.count - 1].start >= mark->start)
            f->text->answers.count--; /* a block within this one */
        Answer answer = {MAX(mark->start, last_answer_end(f)), mark->end, owner_of_block(f, mark, latest)};
        ARRAY_PUSH(&f->text->answers, answer);
    }
    f->any_ended = true;
}

static void find(Machine *m, void *context)
{
    Finder *f = context;
    int64_t count = (int64_t)json_array_size(f->rendering->conversation.messages);
    f->turns = machine_allocate(m, count, sizeof *f->turns);
    for (int64_t i = 0; i < count; i++)
        f->turns[i] =
            (Turn){.is_answer = message_is_answer(json_array_get(f->rendering->conversation.messages, i))};
    find_turns(f);
    if (jinja_has_generation_blocks(f->rendering->jinja))
        find_generation_blocks(f);
    else
        find_by_provenance(f);
}

static Status check_turn(const Finder *f, int32_t index)
{
    const Turn *turn = &f->turns[index];
    const json_t *message = json_array_get(f->rendering->conversation.messages, index);
    if (!turn->is_answer)
        return STATUS_OK;
    if (!message_is_assistants(message) && jinja_has_generation_blocks(f->rendering->jinja))
        return FAIL("message %d is marked for training, but the chat template's {%% generation %%} blocks "
                    "decide what is trained; remove the mark, or " REMEDY_TEMPLATE,
                    index + 1);
    if (!turn->pass && turn->anywhere == HOLDS_NOTHING && rendering_is_blank(f->rendering, index) &&
        json_array_size(json_member(message, "tool_calls")) == 0)
        return FAIL(
            "the chat template leaves out message %d, an empty answer; remove it, or " REMEDY_TEMPLATE,
            index + 1);
    return STATUS_OK;
}

Status answers_find(Machine *m, const Rendering *rendering, const Tokenizer *tokenizer,
                    const AnswerFrame *frame, ChatText *text, bool *any_ended)
{
    Finder f = {m, rendering, tokenizer, frame, text};
    text->answers.count = text->text.count = 0;
    span_append(&text->text, rendering->text->span);
    TRY(machine_try(m, find, &f));
    *any_ended = f.any_ended;
    for (size_t i = 0; i < json_array_size(rendering->conversation.messages) && !rendering->conversation.asks;
         i++)
        TRY(check_turn(&f, (int32_t)i));
    return STATUS_OK;
}

Answer answer_of(const ChatText *text, int32_t message)
{
    Answer whole = {.message = message};
    for (int64_t i = 0; i < text->answers.count; i++) {
        if (text->answers.items[i].message != message)
            continue;
        whole.start = whole.end ? whole.start : text->answers.items[i].start;
        whole.end = text->answers.items[i].end;
    }
    return whole;
}

Span answer_with_header(const ChatText *text, const AnswerFrame *frame, Answer answer)
{
    int64_t start = MAX(answer.start - frame->header.count, 0);
    while (start < answer.start && (text->text.items[start] & 0xc0) == 0x80)
        start++;
    return span_slice(SPAN_OF_BUFFER(text->text), start, answer.end);
}
