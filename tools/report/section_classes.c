/* A classifier's accuracy by class and its confusion matrix, in a form that suits the number of classes. */
#include <math.h>
#include <stdlib.h>

#include "tools/report/sections.h"

#define MAX_IN_TABLE 20 /* classes whose matrix has its counts written in */
#define MAX_IN_MAP 128  /* and whose matrix is drawn at all */
#define MAX_NAMED_COLUMNS 4
#define MAX_LISTED 1000
#define SHORT_LIST 15
#define MAX_RUNS 6
#define SHADES 5 /* .shade1 and on, in style.c */
#define MAP_SIDE 700
#define MAP_MARGIN 64

typedef struct {
    const char *label;
    int64_t number, examples, correct;
    int64_t mistaken_for, times_mistaken; /* its most common mistake */
} Class;

typedef struct {
    int64_t truth, predicted, count;
} Cell;

typedef struct {
    FILE *to;
    Class *classes;
    int64_t count, examples, correct;
    ARRAY(Cell) mistakes; /* the most common first */
} Confusion;

static int by_count(const void *left, const void *right)
{
    const Cell *a = left, *b = right;
    int64_t order = a->count != b->count   ? b->count - a->count
                    : a->truth != b->truth ? a->truth - b->truth
                                           : a->predicted - b->predicted;
    return (order > 0) - (order < 0);
}

static double share(int64_t part, int64_t whole)
{
    return whole > 0 ? (double)part / (double)whole : NAN;
}

/* The worst first, and those with no examples last. */
static int by_accuracy(const void *left, const void *right)
{
    const Class *a = left, *b = right;
    double x = a->examples > 0 ? share(a->correct, a->examples) : INFINITY;
    double y = b->examples > 0 ? share(b->correct, b->examples) : INFINITY;
    return x != y ? (x > y) - (x < y) : (a->number > b->number) - (a->number < b->number);
}

static void add_cell(Confusion *c, const json_t *triple)
{
    Cell cell = {integer_at(triple, 0), integer_at(triple, 1), integer_at(triple, 2)};
    if (cell.truth == cell.predicted || cell.count <= 0 || MIN(cell.truth, cell.predicted) < 0 ||
        MAX(cell.truth, cell.predicted) >= c->count)
        return;
    ARRAY_PUSH(&c->mistakes, cell);
    Class *class = &c->classes[cell.truth];
    if (cell.count > class->times_mistaken)
        class->mistaken_for = cell.predicted, class->times_mistaken = cell.count;
}

static Confusion confusion_of(FILE *to, const ReportRun *run)
{
    const json_t *classes = json_member(run->json, "classes"), *cells = json_member(run->json, "confusion");
    Confusion c = {to, .count = (int64_t)json_array_size(classes)};
    c.classes = host_zeroed(c.count, sizeof *c.classes);
    for (int64_t i = 0; i < c.count; i++) {
        const json_t *class = json_array_get(classes, i);
        c.classes[i] =
            (Class){run_text(class, "label"), i, integer_in(class, "examples"), integer_in(class, "correct")};
        c.examples += c.classes[i].examples;
        c.correct += c.classes[i].correct;
    }
    for (size_t i = 0; i < json_array_size(cells); i++)
        add_cell(&c, json_array_get(cells, i));
    if (c.mistakes.count > 0)
        qsort(c.mistakes.items, c.mistakes.count, sizeof(Cell), by_count);
    return c;
}

/* With its number, which is all that a large matrix shows. */
static void put_name(const Confusion *c, int64_t number)
{
    ShortText digits = count_text(number);
    if (!text_equal(digits.text, c->classes[number].label))
        fprintf(c->to, "<span class='number'>%s</span>&#160;", digits.text);
    html_text(c->to, c->classes[number].label);
}

static void put_accuracy(FILE *to, double accuracy)
{
    fprintf(to, "<td>%.1f%%</td><td class='meter'>", 100 * accuracy);
    svg_open(to, 100, 6, "its accuracy");
    svg_rect(to, "rest", 0, 0, 100, 6);
    svg_rect(to, "right", 0, 0, 100 * accuracy, 6);
    svg_close(to);
    fputs("</td>", to);
}

static void put_name_cell(const Confusion *c, int64_t number)
{
    fputs("<td class='wide'>", c->to);
    put_name(c, number);
    fputs("</td>", c->to);
}

static void put_class(const Confusion *c, const Class *class)
{
    fputs("<tr>", c->to);
    put_name_cell(c, class->number);
    fprintf(c->to, "<td>%lld of %lld</td>", (long long)class->correct, (long long)class->examples);
    if (class->examples > 0)
        put_accuracy(c->to, share(class->correct, class->examples));
    else
        fputs("<td>" DASH "</td><td></td>", c->to);
    fputs("<td class='wide'>", c->to);
    if (class->times_mistaken > 0) {
        put_name(c, class->mistaken_for);
        fprintf(c->to, "&#160;<span class='number'>" TIMES "%lld</span>", (long long)class->times_mistaken);
    }
    fputs("</td></tr>\n", c->to);
}

static void put_classes(const Confusion *c, const Class *classes, int64_t count)
{
    fputs("<div class='scroll'><table class='classes'>\n"
          "<thead><tr><th class='wide'>Class</th><th>Correct</th><th>Accuracy</th><th></th>"
          "<th class='wide'>Most often confused with</th></tr></thead>\n<tbody>\n",
          c->to);
    for (int64_t i = 0; i < count; i++)
        put_class(c, &classes[i]);
    fputs("</tbody></table></div>\n", c->to);
}

static void put_worst(const Confusion *c)
{
    Class *sorted = host_zeroed(c->count, sizeof *sorted);
    int64_t tested = 0;
    for (int64_t i = 0; i < c->count; i++) {
        sorted[i] = c->classes[i];
        tested += sorted[i].examples > 0;
    }
    qsort(sorted, c->count, sizeof *sorted, by_accuracy);
    fputs("<h4>The least accurate classes</h4>\n", c->to);
    put_classes(c, sorted, MIN(tested, SHORT_LIST));
    free(sorted);
    if (c->count > MAX_LISTED)
        return;
    fprintf(c->to, "<details><summary>All %lld classes</summary>\n", (long long)c->count);
    put_classes(c, c->classes, c->count);
    fputs("</details>\n", c->to);
}

static void put_confusions(const Confusion *c)
{
    if (c->mistakes.count == 0)
        return;
    fputs("<h4>The most common confusions</h4>\n<div class='scroll'><table class='confusions'>\n"
          "<thead><tr><th class='wide'>Class</th><th class='wide'>Predicted as</th>"
          "<th>Times</th><th>Share of the class</th></tr></thead>\n<tbody>\n",
          c->to);
    for (const Cell *cell = c->mistakes.items; cell < c->mistakes.items + MIN(c->mistakes.count, SHORT_LIST);
         cell++) {
        fputs("<tr>", c->to);
        put_name_cell(c, cell->truth);
        put_name_cell(c, cell->predicted);
        fprintf(c->to, "<td>%lld</td><td>%.1f%%</td></tr>\n", (long long)cell->count,
                100 * share(cell->count, c->classes[cell->truth].examples));
    }
    fputs("</tbody></table></div>\n", c->to);
}

/* By the root of its share of its row, since most mistakes are small shares. */
static ShortText cell_class(const Confusion *c, Cell cell)
{
    double darkness = sqrt(share(cell.count, c->classes[cell.truth].examples));
    return short_text("%s shade%d", cell.truth == cell.predicted ? "right" : "wrong",
                      (int)fmin(fmax(ceil(SHADES * darkness), 1), SHADES));
}

static Cell cell_at(const Confusion *c, int64_t truth, int64_t predicted)
{
    for (const Cell *cell = c->mistakes.items; cell < c->mistakes.items + c->mistakes.count; cell++)
        if (cell->truth == truth && cell->predicted == predicted)
            return *cell;
    return (Cell){truth, predicted, truth == predicted ? c->classes[truth].correct : 0};
}

static void put_matrix(const Confusion *c)
{
    fputs("<div class='scroll'><table class='matrix'>\n<thead><tr><th class='wide'>True class (rows), "
          "predicted class (columns)</th>",
          c->to);
    for (int64_t predicted = 0; predicted < c->count; predicted++) {
        fputs("<th>", c->to);
        if (c->count <= MAX_NAMED_COLUMNS)
            put_name(c, predicted);
        else
            fprintf(c->to, "%lld", (long long)predicted);
        fputs("</th>", c->to);
    }
    fputs("</tr></thead>\n<tbody>\n", c->to);
    for (int64_t truth = 0; truth < c->count; truth++) {
        fputs("<tr>", c->to);
        put_name_cell(c, truth);
        for (int64_t predicted = 0; predicted < c->count; predicted++) {
            Cell cell = cell_at(c, truth, predicted);
            if (cell.count > 0)
                fprintf(c->to, "<td class='%s'>%lld</td>", cell_class(c, cell).text, (long long)cell.count);
            else
                fputs("<td></td>", c->to);
        }
        fputs("</tr>\n", c->to);
    }
    fputs("</tbody></table></div>\n", c->to);
}

static void draw_cell(const Confusion *c, Cell cell)
{
    double side = MAP_SIDE / (double)c->count;
    fprintf(c->to, "<rect class='%s' x='%.1f' y='%.1f' width='%.1f' height='%.1f'><title>",
            cell_class(c, cell).text, MAP_MARGIN + side * (double)cell.predicted,
            MAP_MARGIN + side * (double)cell.truth, side, side);
    html_text(c->to, c->classes[cell.truth].label);
    fputs(" as ", c->to);
    html_text(c->to, c->classes[cell.predicted].label);
    fprintf(c->to, ": %lld</title></rect>\n", (long long)cell.count);
}

static void draw_map(const Confusion *c)
{
    enum { END = MAP_MARGIN + MAP_SIDE, CLASSES_PER_TICK = 10 };
    double side = MAP_SIDE / (double)c->count;
    fputs("<div class='map'>", c->to);
    svg_open(c->to, END, END, "the confusion matrix");
    svg_text(c->to, "label", 0, 20, ANCHOR_START,
             "Rows: true class. Columns: predicted class. Hover over a square for its names.");
    svg_rect(c->to, "ground", MAP_MARGIN, MAP_MARGIN, MAP_SIDE, MAP_SIDE);
    for (int number = 0; number < c->count; number += CLASSES_PER_TICK) {
        double at = MAP_MARGIN + side * (number + 0.5);
        svg_line(c->to, "grid", at, MAP_MARGIN - 5, at, END);
        svg_line(c->to, "grid", MAP_MARGIN - 5, at, END, at);
        svg_text(c->to, "tick", at, MAP_MARGIN - 10, ANCHOR_MIDDLE, "%d", number);
        svg_text(c->to, "tick", MAP_MARGIN - 10, at + 5, ANCHOR_END, "%d", number);
    }
    for (const Class *class = c->classes; class < c->classes + c->count; class ++)
        if (class->correct > 0)
            draw_cell(c, (Cell){class->number, class->number, class->correct});
    for (int64_t i = 0; i < c->mistakes.count; i++)
        draw_cell(c, c->mistakes.items[i]);
    svg_close(c->to);
    fputs("</div>\n", c->to);
}

static void put_totals(const Confusion *c, const Runs *runs, const ReportRun *run)
{
    fputs("<h3>", c->to);
    html_run_label(c->to, runs, run);
    fprintf(
        c->to,
        " <span class='detail'><b>%.2f%%</b> correct: %lld of %lld examples, in %lld classes</span></h3>\n",
        100 * share(c->correct, MAX(c->examples, 1)), (long long)c->correct, (long long)c->examples,
        (long long)c->count);
    int64_t omitted = integer_in(run->json, "confusion_omitted");
    if (omitted > 0)
        fprintf(
            c->to,
            "<p class='note'>There were too many kinds of mistake to keep: %lld count against their classes, "
            "but are missing from the confusions.</p>\n",
            (long long)omitted);
}

static void put_run(FILE *to, const Runs *runs, const ReportRun *run)
{
    Confusion c = confusion_of(to, run);
    put_totals(&c, runs, run);
    if (c.count <= MAX_IN_TABLE) {
        put_classes(&c, c.classes, c.count);
    } else {
        put_worst(&c);
        put_confusions(&c);
    }
    if (c.count <= MAX_IN_MAP) {
        fputs("<figure>\n<h4>The confusion matrix</h4>\n", to);
        (c.count <= MAX_IN_TABLE ? put_matrix : draw_map)(&c);
        fputs("<p class='legend'><span class='key'><i class='right'></i>correct</span> "
              "<span class='key'><i class='wrong'></i>wrong</span> "
              "A stronger colour is a larger share of the row.</p>\n</figure>\n",
              to);
    }
    free(c.classes);
    free(c.mistakes.items);
}

void section_classes(FILE *to, const Runs *runs)
{
    int found = 0;
    for (const ReportRun *run = runs->items; run < runs->end; run++) {
        if (json_array_size(json_member(run->json, "classes")) == 0)
            continue;
        if (found == 0)
            html_section(to, "classes", "Accuracy by class",
                         "<em>Measured</em> on the held-out data. One figure for all classes can hide a "
                         "rare one that is never recognised. Two classes that are often confused may "
                         "overlap, or have wrong labels; a class with few examples has an uncertain figure.");
        if (++found <= MAX_RUNS)
            put_run(to, runs, run);
    }
    if (found > MAX_RUNS)
        fprintf(to, "<p class='note'>These are the first %d of %d runs.</p>\n", MAX_RUNS, found);
    if (found > 0)
        fputs("</section>\n", to);
}
