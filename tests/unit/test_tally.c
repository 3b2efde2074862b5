/* The counts of a classifier's evaluation. */
#include <math.h>

#include "tests/support/jobs.h"

static json_t *summarise(ClassMetrics *tally, int32_t count)
{
    Classes *classes = classes_numbered(count);
    json_t *summary = json_object();
    class_metrics_summarise(tally, classes, summary);
    classes_close(classes);
    class_metrics_free(tally);
    return summary;
}

TEST(cells_come_in_order_and_the_worst_class_first)
{
    static const int32_t answers[][2] = {{2, 1}, {0, 2}, {2, 2}, {2, 0}, {1, 1}, {0, 0}, {2, 1}};
    ClassMetrics *tally = class_metrics_create(4);
    for (int i = 0; i < COUNT_OF(answers); i++)
        class_metrics_add(tally, answers[i][0], answers[i][1]);
    ClassScore worst[3];
    assert_int_equal(class_metrics_worst(tally, worst, 3), 2);
    assert_true(worst[0].number == 2 && worst[1].number == 0);
    assert_int_equal(class_metrics_worst(tally, worst, 1), 1);
    assert_true(worst[0].examples == 4 && worst[0].correct == 1);

    json_t *summary = summarise(tally, 4);
    json_t *wanted = json_loads("[[0,0,1], [0,2,1], [1,1,1], [2,0,1], [2,1,2], [2,2,1]]", 0, NULL);
    assert_true(json_equal(json_object_get(summary, "confusion"), wanted));
    assert_null(json_object_get(summary, "confusion_omitted"));
    json_decref(wanted);
    json_decref(summary);
}

TEST(the_matrix_is_bounded_and_the_scores_stay_exact)
{
    enum { CLASSES = 200 };
    ClassMetrics *tally = class_metrics_create(CLASSES);
    for (int32_t cell = 0; cell < CLASSES * CLASSES; cell++)
        class_metrics_add(tally, cell / CLASSES, cell % CLASSES);
    json_t *summary = summarise(tally, CLASSES);
    assert_int_equal(json_array_size(json_object_get(summary, "confusion")), MAX_CONFUSION_CELLS + CLASSES);
    assert_int_equal(json_integer_value(json_object_get(summary, "confusion_omitted")),
                     CLASSES * (CLASSES - 1) - MAX_CONFUSION_CELLS);
    const json_t *last = json_array_get(json_object_get(summary, "classes"), CLASSES - 1);
    assert_int_equal(json_integer_value(json_object_get(last, "examples")), CLASSES);
    json_decref(summary);
}

TEST(logits_that_are_not_finite_name_no_class)
{
    assert_int_equal(likeliest_class((float[]){1, 3, 3}, 3), 1);
    assert_int_equal(likeliest_class((float[]){1, NAN, 0}, 3), NO_CLASS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cells_come_in_order_and_the_worst_class_first),
        cmocka_unit_test(the_matrix_is_bounded_and_the_scores_stay_exact),
        cmocka_unit_test(logits_that_are_not_finite_name_no_class),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
