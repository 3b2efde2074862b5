/* What the page is made of: text, numbers, axes and SVG marks. All of it is well-formed as XML too, and is
 * styled by the classes in style.c. */
#pragma once

#include <stdio.h>

#include "engine/base/util.h"

#define TIMES "\xc3\x97"
#define DASH "\xe2\x80\x93" /* for a missing number */

extern const char *const PAGE_STYLE[]; /* lines of CSS; null after the last */

/* Any text that is not heft's own goes through here. Null is empty, and what is not a printable character in
 * UTF-8 becomes U+FFFD. */
void html_text(FILE *to, const char *text);

/* Escaped `text` between two pieces of markup. */
void html_wrap(FILE *to, const char *before, const char *text, const char *after);

/* Opens a numbered section, with the sentences that say what to see in it. */
void html_section(FILE *to, const char *id, const char *title, const char *lesson);

/* Links to the sections in `body`, which is what html_section() and others wrote. */
void html_contents(FILE *to, const char *body);

/* A square of a kind's colour, and its name. */
void html_kind(FILE *to, const char *kind);

typedef struct {
    char text[48];
} ShortText;

ShortText short_text(const char *format, ...) PRINTF_LIKE(1);
ShortText bytes_text(int64_t bytes); /* "14.96 GiB" */
ShortText count_text(int64_t count); /* "8.03 billion" */

typedef struct {
    const char *name;
    double size;
} Unit;

typedef struct {
    double low, high, step; /* ticks lie at the multiples of `step` */
    double from, to;        /* where `low` and `high` are drawn */
    Unit unit;              /* of the labels; with no name, they are plain numbers */
} Axis;

/* Each widens its range to round ticks, of which there are about `ticks`. */
Axis number_axis(double low, double high, int ticks, double from, double to);
Axis percent_axis(double low, int ticks, double from, double to); /* of shares, up to 1 */
Axis bytes_axis(int64_t most, int ticks, double from, double to);

/* From 0 to exactly `most`, with whole ticks. */
Axis count_axis(int64_t most, int ticks, double from, double to);

double axis_at(const Axis *axis, double value);

typedef enum { ANCHOR_START, ANCHOR_MIDDLE, ANCHOR_END } Anchor;

/* `description` is for those who cannot see it. Text given to these functions must be heft's own. */
void svg_open(FILE *to, double width, double height, const char *description);
void svg_close(FILE *to);

void svg_rect(FILE *to, const char *class, double x, double y, double width, double height);
void svg_line(FILE *to, const char *class, double x1, double y1, double x2, double y2);
void svg_text(FILE *to, const char *class, double x, double y, Anchor anchor, const char *format, ...)
    PRINTF_LIKE(6);

/* One of several shapes, centred on a point. */
void svg_marker(FILE *to, const char *class, int shape, double x, double y);

/* A vertical axis: a line from `left` to `right` at each tick, with its label to the left. */
void svg_y_axis(FILE *to, const Axis *axis, double left, double right);

/* A horizontal axis has its lines and its labels apart, since rows of bars share the labels. */
void svg_x_grid(FILE *to, const Axis *axis, double top, double bottom);
void svg_x_labels(FILE *to, const Axis *axis, double y);
