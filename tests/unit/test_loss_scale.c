#include "optim/schedule.h"
#include "tests/support/support.h"

static void succeed(LossScale *scaling, int steps)
{
    for (int i = 0; i < steps; i++)
        loss_scale_note_success(scaling);
}

TEST(an_overflow_restarts_the_count_of_good_steps)
{
    LossScale scaling = loss_scale_create(DTYPE_F16);
    succeed(&scaling, 199);
    assert_true(loss_scale_back_off(&scaling));
    succeed(&scaling, 199);
    assert_true(scaling.scale == 4096);
    succeed(&scaling, 1);
    assert_true(scaling.scale == 8192);
}

TEST(the_scale_stays_between_its_limits)
{
    LossScale scaling = loss_scale_create(DTYPE_F16);
    succeed(&scaling, 200 * 200);
    assert_true(scaling.scale == 0x1p24f);
    for (int i = 0; i < 24; i++)
        assert_true(loss_scale_back_off(&scaling));
    assert_false(loss_scale_back_off(&scaling));
    assert_true(scaling.scale == 1);
}

TEST(other_precisions_are_never_scaled)
{
    const Dtype dtypes[] = {DTYPE_BF16, DTYPE_F32};
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        LossScale scaling = loss_scale_create(dtypes[i]);
        succeed(&scaling, 1000);
        assert_true(scaling.scale == 1);
        assert_false(loss_scale_back_off(&scaling));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_overflow_restarts_the_count_of_good_steps),
        cmocka_unit_test(the_scale_stays_between_its_limits),
        cmocka_unit_test(other_precisions_are_never_scaled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
