/* The tree of a file's columns, from its footer. */
#include "data/formats/parquet/parquet.h"

#define NODE_LIMIT ((int64_t)8 * COLUMN_LIMIT)
#define NAME_LIMIT 1024 /* bytes */
#define SCALE_LIMIT 76  /* as in Arrow's widest decimal */

/* The numbers of Thrift's fields. */
enum { ELEMENT_TYPE = 1, ELEMENT_WIDTH, ELEMENT_REPETITION, ELEMENT_NAME, ELEMENT_CHILDREN };
enum { ELEMENT_CONVERTED_TYPE = 6, ELEMENT_SCALE, ELEMENT_LOGICAL_TYPE = 10 };
enum { DECIMAL_SCALE = 1, TIME_UNIT = 2, INTEGER_IS_SIGNED = 2 };

enum { REQUIRED, OPTIONAL, REPEATED };

/* Older files have only this annotation. */
static void read_converted_type(const ThriftStruct *element, SchemaNode *node)
{
    static const struct {
        LogicalType type;
        int32_t scale;
    } types[] = {{LOGICAL_TEXT},     {LOGICAL_MAP},          {LOGICAL_MAP},          {LOGICAL_LIST},
                 {LOGICAL_TEXT},     {LOGICAL_DECIMAL},      {LOGICAL_DATE},         {LOGICAL_TIME, 3},
                 {LOGICAL_TIME, 6},  {LOGICAL_TIMESTAMP, 3}, {LOGICAL_TIMESTAMP, 6}, {LOGICAL_UNSIGNED},
                 {LOGICAL_UNSIGNED}, {LOGICAL_UNSIGNED},     {LOGICAL_UNSIGNED},     [19] = {LOGICAL_JSON}};
    ThriftField given = element->fields[ELEMENT_CONVERTED_TYPE];
    if (!given.is_set || given.number < 0 || given.number >= COUNT_OF(types))
        return;
    node->logical = types[given.number].type;
    node->scale = node->logical == LOGICAL_DECIMAL ? (int32_t)element->fields[ELEMENT_SCALE].number
                                                   : types[given.number].scale;
}

/* Which member of a Thrift union is set; 0 for none. */
static int member_of(const ThriftStruct *choice)
{
    int member = THRIFT_FIELDS - 1;
    while (member > 0 && !choice->fields[member].is_set)
        member--;
    return member;
}

static void read_logical_type(Cursor *footer, const ThriftStruct *element, SchemaNode *node)
{
    static const LogicalType types[THRIFT_FIELDS] = {
        [1] = LOGICAL_TEXT,      [2] = LOGICAL_MAP,   [3] = LOGICAL_LIST,  [4] = LOGICAL_TEXT,
        [5] = LOGICAL_DECIMAL,   [6] = LOGICAL_DATE,  [7] = LOGICAL_TIME,  [8] = LOGICAL_TIMESTAMP,
        [10] = LOGICAL_UNSIGNED, [12] = LOGICAL_JSON, [14] = LOGICAL_UUID, [15] = LOGICAL_FLOAT16};
    ThriftStruct choice = thrift_struct(footer, element->fields[ELEMENT_LOGICAL_TYPE]);
    int member = member_of(&choice);
    if (types[member] == LOGICAL_NONE)
        return;
    ThriftStruct details = thrift_struct(footer, choice.fields[member]);
    node->logical = types[member];
    if (node->logical == LOGICAL_UNSIGNED && details.fields[INTEGER_IS_SIGNED].number)
        node->logical = LOGICAL_NONE;
    if (node->logical == LOGICAL_DECIMAL)
        node->scale = (int32_t)details.fields[DECIMAL_SCALE].number;
    if (node->logical == LOGICAL_TIME || node->logical == LOGICAL_TIMESTAMP) {
        ThriftStruct unit = thrift_struct(footer, details.fields[TIME_UNIT]);
        node->scale = 3 * MIN(member_of(&unit), 3); /* milli, micro or nano */
    }
}

static bool suits_physical_type(const SchemaNode *node)
{
    bool is_integer = node->physical == STORED_INT32 || node->physical == STORED_INT64;
    switch (node->logical) {
    case LOGICAL_TEXT:
    case LOGICAL_JSON:
        return node->physical >= STORED_BYTES;
    case LOGICAL_DECIMAL:
        return (is_integer || node->physical >= STORED_BYTES) && node->scale >= 0 &&
               node->scale <= SCALE_LIMIT;
    case LOGICAL_DATE:
        return node->physical == STORED_INT32;
    case LOGICAL_UUID:
        return node->width == 16;
    case LOGICAL_FLOAT16:
        return node->width == 2;
    case LOGICAL_UNSIGNED:
    case LOGICAL_TIME:
    case LOGICAL_TIMESTAMP:
        return is_integer;
    default:
        return false;
    }
}

static Status finish_leaf(const ThriftStruct *element, SchemaNode *node)
{
    static const int32_t widths[] = {0, 4, 8, 12, 4, 8, 0};
    ThriftField type = element->fields[ELEMENT_TYPE];
    int64_t width = element->fields[ELEMENT_WIDTH].number;
    if (!type.is_set || type.number < 0 || type.number > STORED_FIXED_BYTES ||
        (type.number == STORED_FIXED_BYTES && (width < 1 || width > PARQUET_RECORD_LIMIT)))
        return FAIL_DAMAGED("a column has no known type");
    if (node->first_column == COLUMN_LIMIT)
        return FAIL("more than the limit of %d columns; save only those that are needed", COLUMN_LIMIT);
    node->physical = (PhysicalType)type.number;
    node->width = node->physical == STORED_FIXED_BYTES ? (int32_t)width : widths[node->physical];
    node->columns = 1;
    if (!suits_physical_type(node))
        node->logical = LOGICAL_NONE;
    return STATUS_OK;
}

/* A list or a map has one child, which repeats. In older files that child is itself a list's element. */
static void finish_group(SchemaNode *node)
{
    SchemaNode *child = node + 1;
    if ((node->logical != LOGICAL_LIST && node->logical != LOGICAL_MAP) || node->children != 1 ||
        !child->is_repeated) {
        node->logical = LOGICAL_NONE;
        return;
    }
    if (child->children != 2)
        node->logical = LOGICAL_LIST;
    if (child->children == 1 && !child[1].is_repeated && !text_equal(child->name, "array") &&
        !text_equal(child->name, path_format("%s_tuple", node->name).text))
        child->logical = LOGICAL_ELEMENT;
}

/* The schema has room for all its nodes, so they never move. `parent` is null for the root. */
static Status read_node(Cursor *footer, Schema *schema, const SchemaNode *parent, int depth)
{
    if (depth > NESTING_LIMIT)
        return FAIL("its columns are nested deeper than the limit of %d; flatten them", NESTING_LIMIT);
    ThriftStruct element = thrift_next(footer);
    int64_t next = footer->rest.at, children = element.fields[ELEMENT_CHILDREN].number;
    if (element.fields[ELEMENT_NAME].number > NAME_LIMIT)
        return FAIL("a column's name is longer than the limit of %d bytes; shorten it", NAME_LIMIT);
    Span name = thrift_string(footer, element.fields[ELEMENT_NAME]);
    if (footer->failed || children < 0 || children >= schema->capacity - schema->count ||
        span_valid_size(name) < name.size)
        return FAIL_DAMAGED("its schema cannot be read");

    SchemaNode *node = &schema->items[schema->count++];
    *node = (SchemaNode){text_format("%.*s", (int)name.size, name.bytes), (int32_t)children, 1};
    if (parent) {
        int64_t repetition = element.fields[ELEMENT_REPETITION].number;
        node->first_column = parent->first_column + parent->columns;
        node->is_repeated = repetition == REPEATED;
        node->definition = parent->definition + (repetition != REQUIRED);
        node->repetition = parent->repetition + node->is_repeated;
        read_converted_type(&element, node);
        read_logical_type(footer, &element, node);
    }
    footer->rest.at = next;
    if (parent && children == 0)
        return finish_leaf(&element, node);
    for (int64_t i = 0; i < children; i++) {
        const SchemaNode *child = node + node->size;
        TRY(read_node(footer, schema, node, depth + 1));
        node->size += child->size;
        node->columns += child->columns;
    }
    finish_group(node);
    return STATUS_OK;
}

Status schema_read(Cursor *footer, ThriftField elements, Schema *schema)
{
    if (elements.number < 1)
        return FAIL_DAMAGED("it has no schema");
    int64_t capacity = MIN(elements.number, NODE_LIMIT);
    if (capacity < elements.number)
        return FAIL("more than the limit of %d columns; save only those that are needed", COLUMN_LIMIT);
    *schema = (Schema){host_zeroed(capacity, sizeof(SchemaNode)), 0, capacity};
    footer->rest.at = elements.at;
    return read_node(footer, schema, NULL, 0);
}

void schema_release(Schema *schema)
{
    for (int64_t i = 0; i < schema->count; i++)
        free(schema->items[i].name);
    free(schema->items);
}
