/* Tables whose columns are as wide as their cells, and the numbers in them. */
#pragma once

#include <stdio.h>

#include "engine/base/util.h"

typedef struct {
    char text[40];
} Figure;

/* With commas between the thousands, whatever the locale. A value that is not finite is a dash. */
Figure figure(double value, int decimals);
Figure rough_figure(double value); /* to three digits, which is all that an estimate deserves */

typedef enum { LEFT, RIGHT, OVERFLOW /* left, and as wide as it likes without widening its column */ } Align;

typedef struct {
    char *text;
    Align align;
    int column;
} Cell;

/* Empty when zeroed. */
typedef ARRAY(Cell) Table;

void table_row(Table *table, const char *label); /* starts a row with its first cell */
void table_cell(Table *table, Align align, const char *text);
void table_figure(Table *table, double value, int decimals);
void table_titles(Table *table, const char *titles); /* a cell at the right for each, between bars */

/* Frees the table too. */
void table_print(Table *table, FILE *to, int indent);
