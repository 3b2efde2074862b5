/* The share of draws that each token gets. */
#include "engine/base/util.h"
#include "tests/support/near.h"
#include "tools/train/sampler.h"

enum { TOKENS = 5, DRAWS = 2000 };

static const double PROBABILITIES[TOKENS] = {0.1, 0.4, 0, 0.2, 0.3};

/* Over evenly spaced random numbers, tokens are drawn in proportion to `weights`. */
static void check_shares(Sampling sampling, const double weights[TOKENS])
{
    float logits[TOKENS];
    double total = 0;
    for (int i = 0; i < TOKENS; i++) {
        logits[i] = (float)log(PROBABILITIES[i]) + 100;
        total += weights[i];
    }
    int drawn[TOKENS] = {0};
    for (int i = 0; i < DRAWS; i++)
        drawn[sample_token(logits, TOKENS, sampling, (double)i / DRAWS)]++;
    for (int i = 0; i < TOKENS; i++)
        assert_near(drawn[i], DRAWS * weights[i] / total, weights[i] > 0 ? 1.5 : 0);
}

TEST(greedy_takes_the_first_of_the_likeliest)
{
    check_shares((Sampling){0, 0, 1}, (double[]){0, 1, 0, 0, 0});
    assert_int_equal(sample_token((float[]){-3, -1, -1}, 3, (Sampling){0, 0, 1}, 0.9), 1);
}

TEST(temperature_raises_probabilities_to_a_power)
{
    check_shares((Sampling){1, 0, 1}, PROBABILITIES);
    check_shares((Sampling){0.5, 0, 1}, (double[]){1, 16, 0, 4, 9});
    check_shares((Sampling){1e-6, 0, 1}, (double[]){0, 1, 0, 0, 0});
}

TEST(top_k_keeps_the_likeliest)
{
    check_shares((Sampling){1, 2, 1}, (double[]){0, 4, 0, 0, 3});
    check_shares((Sampling){1, 100, 1}, PROBABILITIES);
}

TEST(top_p_keeps_the_token_that_crosses_it)
{
    check_shares((Sampling){1, 0, 0.75}, (double[]){0, 4, 0, 2, 3});
    check_shares((Sampling){1, 0, 0}, (double[]){0, 1, 0, 0, 0});
}

TEST(top_p_is_a_share_of_what_top_k_left)
{
    check_shares((Sampling){1, 3, 0.75}, (double[]){0, 4, 0, 0, 3});
}

/* Each token is half as likely as the one after it, so those that are kept lie in several bands. */
TEST(the_last_token_that_is_kept_may_be_far_less_likely_than_the_first)
{
    float logits[32];
    for (int i = 0; i < COUNT_OF(logits); i++)
        logits[i] = (float)(i * log(2));
    assert_int_equal(sample_token(logits, 32, (Sampling){1, 11, 1}, 0.9999999), 32 - 11);
    assert_int_equal(sample_token(logits, 32, (Sampling){1, 0, 0.999}, 0.9999999), 32 - 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(greedy_takes_the_first_of_the_likeliest),
        cmocka_unit_test(temperature_raises_probabilities_to_a_power),
        cmocka_unit_test(top_k_keeps_the_likeliest),
        cmocka_unit_test(top_p_keeps_the_token_that_crosses_it),
        cmocka_unit_test(top_p_is_a_share_of_what_top_k_left),
        cmocka_unit_test(the_last_token_that_is_kept_may_be_far_less_likely_than_the_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
