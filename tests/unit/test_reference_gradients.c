/* The reference's gradient rules against finite differences of its own forward pass. */
#include <math.h>

#include "kernels/check/problem.h"
#include "tests/support/support.h"

#define STEP 1e-6
#define DIRECTIONS 3

/* Rounding in a central difference is about 1e-16 / STEP of the objective, and truncation is less. */
#define TOLERANCE 1e-6

/* The scalar whose gradients the op gives, with one input moved along `direction`. */
static double objective(const Problem *given, int slot, Matrix direction, double distance)
{
    Problem p = problem_copy(given);
    matrix_add_scaled(p.values[slot], distance, direction);
    reference_forward(&p);
    bool is_loss = op_info(p.op)->gradient == GRADIENT_FUSED;
    int step = p.op == OP_CLASS_LOSS     ? CLASS_LOSS_STEP
               : p.op == OP_BALANCE_LOSS ? BALANCE_STEP
                                         : HEAD_LOSS_STEP;
    double value = is_loss ? *p.values[Y].data * reference_step(p.values[step]).loss_scale
                           : matrix_dot(p.values[Y], p.gradients[Y]);
    problem_free(&p);
    return value;
}

static void check_gradient(const Case *c, const Problem *given, int slot, Matrix gradient)
{
    Matrix direction = matrix_zeros(DTYPE_F32, gradient.rows, gradient.cols);
    for (uint64_t key = 0; key < DIRECTIONS; key++) {
        matrix_randomise(direction, key, 0, 1);
        double measured =
            (objective(given, slot, direction, STEP) - objective(given, slot, direction, -STEP)) / (2 * STEP);
        double claimed = matrix_dot(gradient, direction);
        if (!(fabs(measured - claimed) <= TOLERANCE * sqrt(matrix_dot(gradient, gradient))))
            fail_msg("%s, case '%s': the slope along %s is %.12g, but its gradient gives %.12g",
                     op_info(c->op)->name, c->name, op_slot(c->op, slot)->name, measured, claimed);
    }
    matrix_free(direction);
}

/* Marks, by the descriptor's slot, each gradient that it checked and that was not all zeros. */
static void check_case(const Case *c, bool checked[OP_MAX_SLOTS])
{
    Problem given = problem_of(c, STORAGE_FP32), solved = problem_copy(&given);
    reference_forward(&solved);
    reference_backward(&solved);
    for (int slot = 0; slot < given.slot_count; slot++) {
        if (slot == Y || !matrix_exists(solved.gradients[slot]))
            continue;
        check_gradient(c, &given, slot, solved.gradients[slot]);
        checked[op_slot(c->op, slot) - op_info(c->op)->slots] |= matrix_largest(solved.gradients[slot]) > 0;
    }
    problem_free(&given);
    problem_free(&solved);
}

TEST(every_gradient_rule_matches_finite_differences)
{
    bool checked[OP_COUNT][OP_MAX_SLOTS] = {0};
    for (const Case *c = next_case(NULL); c; c = next_case(c))
        if (c->size == CASE_SMALL && !c->no_slope)
            check_case(c, checked[c->op]);

    for (Op op = 0; op < OP_COUNT; op++) {
        const OpInfo *info = op_info(op);
        for (int slot = 0; slot < OP_MAX_SLOTS && info->gradient != GRADIENT_PASS; slot++)
            if (info->slots[slot].differentiable && !checked[op][slot])
                fail_msg("no small case gives a gradient to %s's %s", info->name, info->slots[slot].name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_gradient_rule_matches_finite_differences)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
