#include "tools/report/chart.h"

#define WIDTH 520
#define HEIGHT 340
#define COLOURS 6 /* .series0 and on, in style.c */

void chart_open(FILE *to, const char *title, const char *x_title, const Axis *x, const Axis *y)
{
    svg_open(to, WIDTH, HEIGHT, short_text("%s by %s", title, x_title).text);
    svg_text(to, "title", 0, 18, ANCHOR_START, "%s", title);
    svg_y_axis(to, y, CHART_LEFT, CHART_RIGHT);
    svg_x_grid(to, x, CHART_TOP, CHART_BOTTOM + 5);
    svg_x_labels(to, x, CHART_BOTTOM + 24);
    svg_text(to, "label", (CHART_LEFT + CHART_RIGHT) / 2.0, CHART_BOTTOM + 48, ANCHOR_MIDDLE, "%s", x_title);
}

/* Colours and shapes cycle at different rates, so that pairs of them repeat only after many runs. */
ShortText series_class(int style)
{
    return short_text("series%d", style % COLOURS);
}

void series_marker(FILE *to, int style, double x, double y)
{
    svg_marker(to, series_class(style).text, style, x, y);
}

void series_sample(FILE *to, int style)
{
    fputs("<span class='sample'>", to);
    svg_open(to, 40, 16, "its line");
    fprintf(to, "<path class='curve %s' d='M0,8h40'/>", series_class(style).text);
    series_marker(to, style, 20, 8);
    svg_close(to);
    fputs("</span>", to);
}
