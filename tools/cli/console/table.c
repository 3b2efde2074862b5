#include "tools/cli/console/table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/files.h"
#include "tools/cli/console/console.h"

#define GAP 2

Figure figure(double value, int decimals)
{
    if (!isfinite(value))
        return (Figure){"-"};
    char plain[28];
    snprintf(plain, sizeof plain, "%.*f", decimals, value);
    Figure out = {""};
    int whole = (int)strcspn(plain, ".");
    for (int i = 0; plain[i]; i++) {
        bool comma = i > 0 && i < whole && (whole - i) % 3 == 0 && plain[i - 1] != '-';
        ADD_TEXT(out, "%s%c", comma ? "," : "", plain[i]);
    }
    return out;
}

Figure rough_figure(double value)
{
    return figure(value, value > 0 ? (int)MIN(MAX(2 - floor(log10(value)), 0), 9) : 0);
}

void table_row(Table *table, const char *label)
{
    ARRAY_PUSH(table, (Cell){text_copy(label), LEFT, 0});
}

void table_cell(Table *table, Align align, const char *text)
{
    Cell cell = {text_copy(text), align, table->items[table->count - 1].column + 1};
    ARRAY_PUSH(table, cell);
}

void table_figure(Table *table, double value, int decimals)
{
    table_cell(table, RIGHT, figure(value, decimals).text);
}

void table_titles(Table *table, const char *titles)
{
    Path copy = path_format("%s", titles);
    for (char *rest = copy.text; rest;)
        table_cell(table, RIGHT, strsep(&rest, "|"));
}

void table_print(Table *table, FILE *to, int indent)
{
    const Cell *end = table->items + table->count;
    int *widths = host_zeroed(table->count, sizeof *widths);
    for (const Cell *cell = table->items; cell < end; cell++)
        if (cell->align != OVERFLOW)
            widths[cell->column] = MAX(widths[cell->column], (int)strlen(cell->text));
    int at = 0, edge = indent; /* of the cursor, and of the column's left side */
    for (const Cell *cell = table->items; cell < end; cell++) {
        int length = (int)strlen(cell->text);
        int start = MAX(edge + (cell->align == RIGHT ? widths[cell->column] - length : 0), at ? at + GAP : 0);
        if (length > 0) {
            fprintf(to, "%*s", start - at, "");
            (cell->align == OVERFLOW ? print_prose : print_plain)(to, cell->text);
            at = start + length;
        }
        edge += widths[cell->column] + GAP;
        if (cell + 1 == end || cell[1].column == 0) {
            fputc('\n', to);
            at = 0;
            edge = indent;
        }
        free(cell->text);
    }
    free(widths);
    free(table->items);
}
