/* The largest tensors at the peak: activations and state, side by side. */
#include "tools/report/figures.h"

#define BAR_WIDTH 520
#define BAR_HEIGHT 7

static void put_name(FILE *to, const json_t *group)
{
    long long count = integer_in(group, "count");
    if (!text_in(group, "name")) {
        fprintf(to, "<span>%lld smaller %s</span>", count, count == 1 ? "tensor" : "tensors");
        return;
    }
    fputs("<span><code>", to);
    html_text(to, text_in(group, "name"));
    fputs("</code>", to);
    if (count > 1)
        fprintf(to, " <b>" TIMES "&#160;%lld</b>", count);
    fputs("<small>", to);
    if (!text_equal(text_in(group, "kind"), kind_name(KIND_WORKSPACE))) {
        fprintf(to, "%s[%lld, %lld] ", json_is_true(json_member(group, "sharded")) ? "a share of " : "",
                (long long)integer_in(group, "rows"), (long long)integer_in(group, "cols"));
        html_text(to, text_in(group, "dtype"));
        fputs(", ", to);
    }
    html_text(to, text_in(group, "kind"));
    fputs("</small></span>", to);
}

static void put_list(FILE *to, const char *title, const json_t *groups)
{
    int64_t total = 0, largest = 1;
    for (size_t i = 0; i < json_array_size(groups); i++) {
        total += integer_in(json_array_get(groups, i), "bytes");
        largest = MAX(largest, integer_in(json_array_get(groups, i), "bytes"));
    }
    fprintf(to, "<div><h4><span>%s</span><span>%s</span></h4>\n<ol>\n", title, bytes_figure(total).text);
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const json_t *group = json_array_get(groups, i);
        int64_t bytes = integer_in(group, "bytes");
        fputs("<li>", to);
        put_name(to, group);
        fprintf(to, "<span class='size'>%s</span>", bytes_figure(bytes).text);
        svg_open(to, BAR_WIDTH, BAR_HEIGHT, "its size beside the others");
        svg_rect(to, text_in(group, "kind") ? text_in(group, "kind") : "rest", 0, 0,
                 MAX(BAR_WIDTH * (double)bytes / (double)largest, 1), BAR_HEIGHT);
        svg_close(to);
        fputs("</li>\n", to);
    }
    fputs("</ol></div>\n", to);
}

static void put_tensors(FILE *to, const Runs *runs, const ReportRun *run)
{
    const json_t *peak = json_member(run->profile, "peak");
    fputs("<figure>\n<h3>", to);
    html_run_label(to, runs, run);
    fprintf(to, "</h3>\n<p class='note'>The peak of %s is at <code>",
            bytes_figure(integer_in(peak, "bytes")).text);
    html_text(to, text_in(peak, "name"));
    fputs("</code>, in the ", to);
    html_text(to, text_in(peak, "phase"));
    fputs(" phase.</p>\n<div class='lists'>\n", to);
    put_list(to, "Activations and workspace", json_member(run->profile, "activations"));
    put_list(to, "State", json_member(run->profile, "state"));
    fputs("</div>\n</figure>\n", to);
}

void figure_tensors(FILE *to, const Runs *runs)
{
    if (runs->detailed == 0)
        return;
    html_section(to, "tensors", "The largest tensors at the peak",
                 "What the <em>plan</em> has live on the device at its fullest moment. Like tensors are "
                 "counted together: there is one for each layer, or several where long batches go through in "
                 "chunks. Most activations have a row for each token or pixel, so a smaller batch shrinks "
                 "the first list; the state has the shapes of the model, and shrinks only with the method.");
    for (int i = 0; i < runs->count; i++)
        if (runs->items[i].detailed)
            put_tensors(to, runs, &runs->items[i]);
    fputs("</section>\n", to);
}
