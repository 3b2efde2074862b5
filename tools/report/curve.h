/* A loss or a score by step, in bounded memory: when it is full, neighbours are averaged. */
#pragma once

#include "engine/base/util.h"
#include "tools/report/report.h"

#define CURVE_POINTS 400

typedef struct {
    int64_t step;    /* the last that it covers */
    int64_t lines;   /* of the log */
    int64_t finite;  /* those of them that have a figure */
    int64_t skipped; /* and those whose update was skipped */
    double mean;     /* of the finite ones */
} CurvePoint;

typedef struct {
    int count, halvings;
    CurvePoint points[CURVE_POINTS];
} Curve;

typedef enum { TRAINING, HELD_OUT, DATA_PARTS } DataPart;

typedef struct {
    const char *keys[DATA_PARTS]; /* in a line of the log, and in the summary */
    const char *name;
    bool is_share; /* from 0 to 1, and shown as a percentage */
} Metric;

enum { METRIC_LOSS, METRIC_COUNT = 5 };

extern const Metric METRICS[METRIC_COUNT];

typedef struct {
    Curve of[METRIC_COUNT][DATA_PARTS];
} Curves;

/* From a run's "metrics", which may be null. Release with free(). */
Curves *curves_create(const json_t *metrics);
