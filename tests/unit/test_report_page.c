/* The report on runs that are hard to get from the program: long logs, lost losses, many classes and a
 * simulated GPU. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"
#include "tools/report/curve.h"
#include "tools/report/html.h"

/* A new string. It releases `runs`. */
static char *page_of(json_t *runs)
{
    assert_non_null(runs);
    Path path = scratch_path(REPORT_FILE);
    char *page;
    assert_ok(report_write(path.text, "title", runs));
    assert_ok(file_read(path.text, MIB, &page, NULL));
    json_decref(runs);
    return page;
}

/* `runs` is JSON with ' for its quotes. */
static char *page_on(const char *runs)
{
    char *text = text_copy(runs);
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    char *page = page_of(json_loads(text, 0, NULL));
    free(text);
    return page;
}

static int occurrences(const char *page, const char *text)
{
    int count = 0;
    for (const char *at = strstr(page, text); at; at = strstr(at + 1, text))
        count++;
    return count;
}

TEST(a_long_log_is_averaged_and_loses_no_step)
{
    enum { STEPS = 20001 };
    Path path = scratch_path("metrics.jsonl");
    FILE *log = fopen(path.text, "w");
    for (int step = 1; step <= STEPS; step++)
        fprintf(log, "{\"step\": %d, \"loss\": %d%s}\n", step, step,
                step % 1000 ? "" : ", \"skipped\": true");
    fputs("{\"step\": 20001, \"eval_loss\": 2.5}\n{\"step\": 20002, \"lo", log);
    fclose(log);

    json_t *metrics;
    assert_ok(report_read_metrics(path.text, &metrics));
    assert_in_range(json_array_size(metrics), CURVE_POINTS / 2, CURVE_POINTS + 1);
    Curves *curves = curves_create(metrics);
    const Curve *training = &curves->of[METRIC_LOSS][TRAINING],
                *held_out = &curves->of[METRIC_LOSS][HELD_OUT];
    int64_t before = 0, skipped = 0;
    for (int i = 0; i < training->count; i++) {
        CurvePoint point = training->points[i];
        assert_int_equal(point.lines, point.step - before);
        assert_true(fabs(point.mean - (double)(before + 1 + point.step) / 2) < 1e-6);
        before = point.step;
        skipped += point.skipped;
    }
    assert_int_equal(before, STEPS);
    assert_int_equal(skipped, STEPS / 1000);
    assert_int_equal(held_out->count, 1);
    assert_true(held_out->points[0].mean == 2.5);
    free(curves);
    json_decref(metrics);
}

TEST(a_loss_that_is_not_finite_is_a_gap_and_not_a_zero)
{
    char *page = page_on("[{'method': 'm', 'metrics': [{'step': 1, 'loss': 5}, {'step': 2, 'loss': 4.5},"
                         "{'step': 3, 'loss': null, 'skipped': true}, {'step': 4, 'loss': 4}]}]");
    char *curve = strstr(page, "<path class='curve");
    assert_int_equal(occurrences(page, "<path class='gap"), 1);
    assert_int_equal(occurrences(page, "<path class='skip"), 1);
    assert_non_null(strstr(page, ">4.0</text>"));
    assert_null(strstr(page, ">3.8</text>"));
    assert_non_null(curve);
    *strchr(curve, '\n') = '\0';
    assert_int_equal(occurrences(curve, "M"), 2);
    assert_int_equal(occurrences(curve, "L"), 1);
    free(page);
}

TEST(odd_runs_draw_only_finite_numbers)
{
    static const char *const cases[] = {
        "[]",
        "[{'method': 'm', 'error': 'no'}]",
        "[{'method': 'm', 'memory': {}, 'memory_profile': {}}]",
        "[{'method': 'm', 'metrics': [{'step': 1, 'loss': null}]}]",
        "[{'method': 'm', 'metrics': [{'step': 1, 'loss': 0}]}]",
        "[{'method': 'm', 'metrics': [{'step': 1, 'loss': 1e-9}, {'step': 2, 'loss': 1e308}]}]",
        "[{'method': 'm', 'metrics': [{'step': 1, 'eval_loss': 0, 'eval_accuracy': 1}]}]",
        "[{'layers': 2, 'memory': {'predicted': 1}}, {'layers': 2, 'memory': {'predicted': 2}}]",
        "[{'method': 'm', 'classes': [{'label': 'a'}], 'confusion': [[0, 1, 1], [-1, 0, 1], []]}]",
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char *page = page_on(cases[i]);
        assert_null(strstr(page, "nan"));
        assert_null(strstr(page, "inf"));
        assert_true(text_ends_with(page, "</html>\n"));
        free(page);
    }
}

TEST(each_score_in_the_log_gets_a_chart_and_a_column)
{
    char *page =
        page_on("[{'method': 'm', 'eval_reward_accuracy': 0.875, 'eval_reward_margin': -0.25, 'metrics': ["
                "{'step': 1, 'loss': 1, 'reward_accuracy': 0.5, 'reward_margin': 0},"
                "{'step': 1, 'eval_loss': 1, 'eval_reward_accuracy': 0.875, 'eval_reward_margin': -0.25}]}]");
    assert_non_null(strstr(page, ">Training and held-out reward accuracy</text>"));
    assert_non_null(strstr(page, ">Training and held-out reward margin</text>"));
    assert_non_null(strstr(page, "<td>87.50%</td><td>-0.2500</td>"));
    assert_null(strstr(page, "token accuracy"));
    free(page);
}

TEST(a_prediction_that_is_too_high_has_a_positive_error)
{
    char *page = page_on("[{'method': 'm', 'memory': {'predicted': 110, 'measured': 100}}]");
    assert_non_null(strstr(page, "<td>+10.0%"));
    free(page);
}

TEST(a_simulated_gpu_is_never_called_measured)
{
    char *page =
        page_on("[{'method': 'm', 'device': 'cuda:0, Simulated T4, sm_75', 'parameters': 2, 'memory':"
                "{'weights': 4, 'planned': 4, 'predicted': 4, 'measured': 5, 'measured_regions': {}}}]");
    assert_non_null(strstr(page, ">Simulated</b>"));
    assert_null(strstr(page, "Measured"));
    assert_null(strstr(page, ">measured"));
    free(page);
}

/* Each class has 10 examples, and one is taken for the next class; of the last, 7 are. */
static char *page_on_classes(int count)
{
    json_t *classes = json_array(), *cells = json_array();
    for (int i = 0; i < count; i++) {
        int wrong = i + 1 == count ? 7 : 1;
        json_array_append_new(classes,
                              json_pack("{s:s, s:i, s:i}", "label", path_format("<b>%%s %d.", i).text,
                                        "examples", 10, "correct", 10 - wrong));
        json_array_append_new(cells, json_pack("[i, i, i]", i, i, 10 - wrong));
        json_array_append_new(cells, json_pack("[i, i, i]", i, (i + 1) % count, wrong));
    }
    char *page =
        page_of(json_pack("[{s:s, s:o, s:o}]", "method", "m", "classes", classes, "confusion", cells));
    assert_null(strstr(page, "<b>%s"));
    return page;
}

/* The row that comes first after `heading` holds `text`. */
static void assert_first_row(const char *page, const char *heading, const char *text)
{
    const char *row = strstr(strstr(page, heading), "<tbody>"), *found = strstr(row, text);
    assert_true(found && found < strstr(row, "</tr>"));
}

TEST(a_few_classes_have_their_counts_written_out)
{
    char *page = page_on_classes(2);
    assert_non_null(strstr(page, "60.00%"));
    assert_non_null(strstr(page, "12 of 20"));
    assert_first_row(page, "class='classes'", "<td>9 of 10</td><td>90.0%</td>");
    assert_first_row(page, "class='matrix'",
                     "<td class='right shade5'>9</td><td class='wrong shade2'>1</td>");
    free(page);
}

TEST(many_classes_show_the_worst_first)
{
    static const struct {
        int classes, squares, rows;
    } cases[] = {{77, 2 * 77, 15 + 77}, {1000, 0, 15 + 1000}, {5000, 0, 15}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char *page = page_on_classes(cases[i].classes);
        Path last = path_format("&#60;b&#62;%%s %d.</td>", cases[i].classes - 1);
        assert_first_row(page, "class='classes'", last.text);
        assert_first_row(page, "class='confusions'", last.text);
        assert_first_row(page, "class='confusions'", "%s 0.</td><td>7</td><td>70.0%</td>");
        assert_int_equal(occurrences(page, "</title></rect>"), cases[i].squares);
        assert_int_equal(occurrences(page, " of 10</td>"), cases[i].rows);
        free(page);
    }
}

TEST(ticks_are_round)
{
    Axis bytes = bytes_axis(23 * GIB, 6, 0, 100), losses = number_axis(2.31, 2.58, 7, 100, 0);
    assert_true(bytes.step == 5.0 * GIB && bytes.high == 25.0 * GIB);
    assert_true(fabs(losses.step - 0.05) + fabs(losses.low - 2.3) + fabs(losses.high - 2.6) < 1e-12);
    assert_true(count_axis(3, 10, 0, 100).step == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_log_is_averaged_and_loses_no_step),
        cmocka_unit_test(a_loss_that_is_not_finite_is_a_gap_and_not_a_zero),
        cmocka_unit_test(odd_runs_draw_only_finite_numbers),
        cmocka_unit_test(each_score_in_the_log_gets_a_chart_and_a_column),
        cmocka_unit_test(a_prediction_that_is_too_high_has_a_positive_error),
        cmocka_unit_test(a_simulated_gpu_is_never_called_measured),
        cmocka_unit_test(a_few_classes_have_their_counts_written_out),
        cmocka_unit_test(many_classes_show_the_worst_first),
        cmocka_unit_test(ticks_are_round),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
