/* Line charts. Each is a picture of its own, so that a narrow page stacks them and does not shrink them. */
#pragma once

#include "tools/report/html.h"

/* Where a chart's axes lie. */
#define CHART_LEFT 74
#define CHART_RIGHT 496
#define CHART_TOP 46
#define CHART_BOTTOM 286

/* Draws the title, the grid and the labels. End the chart with svg_close(). */
void chart_open(FILE *to, const char *title, const char *x_title, const Axis *x, const Axis *y);

/* A series' style is a number, which gives its colour and its marker's shape. */
ShortText series_class(int style);
void series_marker(FILE *to, int style, double x, double y);
void series_sample(FILE *to, int style); /* a piece of its line, for a legend */
