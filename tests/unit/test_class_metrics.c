/* The counts of a classifier's evaluation. */
#include <math.h>

#include "tests/support/support.h"
#include "tools/train/tasks/class_metrics.h"

static json_t *summarise(ClassMetrics *metrics, int32_t count)
{
    Classes *classes = classes_numbered(count);
    json_t *summary = json_object();
    class_metrics_summarise(metrics, classes, summary);
    classes_close(classes);
    class_metrics_free(metrics);
    return summary;
}

TEST(cells_come_in_order)
{
    static const int32_t answers[][2] = {{2, 1}, {0, 2}, {2, 2}, {2, 0}, {1, 1}, {0, 0}, {2, 1}};
    ClassMetrics *metrics = class_metrics_create(4);
    for (int i = 0; i < COUNT_OF(answers); i++)
        class_metrics_add(metrics, answers[i][0], answers[i][1]);
    json_t *summary = summarise(metrics, 4);
    json_t *wanted = json_loads("[[0,0,1], [0,2,1], [1,1,1], [2,0,1], [2,1,2], [2,2,1]]", 0, NULL);
    assert_true(json_equal(json_object_get(summary, "confusion"), wanted));
    assert_null(json_object_get(summary, "confusion_omitted"));
    json_decref(wanted);
    json_decref(summary);
}

TEST(the_matrix_is_bounded_and_the_scores_stay_exact)
{
    enum { CLASSES = 200 };
    ClassMetrics *metrics = class_metrics_create(CLASSES);
    for (int32_t cell = 0; cell < CLASSES * CLASSES; cell++)
        class_metrics_add(metrics, cell / CLASSES, cell % CLASSES);
    json_t *summary = summarise(metrics, CLASSES);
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
        cmocka_unit_test(cells_come_in_order),
        cmocka_unit_test(the_matrix_is_bounded_and_the_scores_stay_exact),
        cmocka_unit_test(logits_that_are_not_finite_name_no_class),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
