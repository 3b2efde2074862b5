/* The size of the team, mostly on a make-believe machine with its own clock. */
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/threads.h"
#include "tests/support/support.h"

typedef struct {
    int cores;
    int elsewhere; /* idle cores that the process may not use */
    int most;
    Pace pace;
    double now;
} Machine;

/* Runs beside `busy` programs, and returns the mean speed in threads. A team in which any thread waits for a
 * core gets nothing done, and takes some time slices to find that out. */
static double run(Machine *m, int busy, double seconds)
{
    double done = 0, start = m->now, waited = 0;
    while (m->now < start + seconds) {
        int idle = MAX(m->cores - busy - MAX(m->pace.size, 1), 0) + m->elsewhere;
        int team = pace_team(&m->pace, m->most, m->now, waited, idle);
        assert_in_range(team, 1, m->most);
        int sharing = team > 1 ? MAX(team - MAX(m->cores - busy, 0), 0) : 0;
        double waiting = sharing * fmax(1 - (double)m->cores / (team + busy), 0.5);
        double step = waiting > 0 ? 0.015 : 0.005;
        done += waiting > 0 ? 0 : team * step;
        waited = waiting * step;
        m->now += step;
    }
    return done / (m->now - start);
}

static const int CORES[] = {2, 4, 16, 64};

TEST(idle_cores_are_all_used_from_the_start)
{
    for (int i = 0; i < COUNT_OF(CORES); i++) {
        Machine m = {CORES[i], .most = CORES[i]};
        assert_true(run(&m, 0, 1) > 0.999 * m.cores);
    }
}

TEST(busy_cores_give_the_speed_of_one_thread)
{
    for (int i = 0; i < COUNT_OF(CORES); i++) {
        for (int busy = CORES[i]; busy <= 4 * CORES[i]; busy *= 2) {
            Machine from_the_start = {CORES[i], .most = CORES[i]}, later = from_the_start;
            assert_true(run(&from_the_start, busy, 5) > 0.95);
            run(&later, 0, 1);
            assert_true(run(&later, busy, 5) > 0.95);
        }
    }
}

TEST(the_cores_that_are_left_are_used)
{
    Machine m = {16, .most = 16};
    run(&m, 0, 1);
    assert_true(run(&m, 4, 20) > 0.9 * 12);
}

TEST(the_team_comes_back_when_the_load_goes)
{
    for (int i = 0; i < COUNT_OF(CORES); i++) {
        Machine m = {CORES[i], .most = CORES[i]};
        run(&m, 2 * m.cores, 30);
        run(&m, 0, 2);
        assert_true(run(&m, 0, 1) > 0.999 * m.cores);
    }
}

TEST(a_short_burst_each_second_costs_little_more_than_itself)
{
    Machine m = {2, .most = 2};
    run(&m, 0, 1);
    for (int second = 0; second < 20; second++) {
        run(&m, 1, 0.03);
        assert_true(run(&m, 0, 1) > 0.99 * 2);
    }
}

TEST(idle_cores_out_of_reach_are_tried_ever_more_rarely)
{
    Machine m = {2, .elsewhere = 30, .most = 2};
    assert_true(run(&m, 2, 3) > 0.9);
    assert_true(run(&m, 2, 20) > 0.97);
}

TEST(a_machine_that_only_looks_busy_is_tried_all_the_same)
{
    Pace pace = {0};
    for (int tick = 0; tick < 2000; tick++)
        pace_team(&pace, 8, tick * 0.005, 0, 0);
    assert_int_equal(pace.size, 8);
}

/* On the real machine. It waits for events, and times nothing. */
TEST(threads_that_share_one_core_find_it_out)
{
    if (!is_file("/proc/thread-self/schedstat"))
        skip();
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    unsetenv("OMP_DYNAMIC");
    alarm(120);
    while (threads_now(2) == 1)
        usleep(1000);
    for (int team = 2; team == 2; team = threads_now(2)) {
#pragma omp parallel num_threads(team)
        for (double end = seconds_now() + 0.01; seconds_now() < end;)
            continue;
    }
    setenv("OMP_DYNAMIC", "false", 1);
    usleep(10000);
    assert_int_equal(threads_now(2), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(idle_cores_are_all_used_from_the_start),
        cmocka_unit_test(busy_cores_give_the_speed_of_one_thread),
        cmocka_unit_test(the_cores_that_are_left_are_used),
        cmocka_unit_test(the_team_comes_back_when_the_load_goes),
        cmocka_unit_test(a_short_burst_each_second_costs_little_more_than_itself),
        cmocka_unit_test(idle_cores_out_of_reach_are_tried_ever_more_rarely),
        cmocka_unit_test(a_machine_that_only_looks_busy_is_tried_all_the_same),
        cmocka_unit_test(threads_that_share_one_core_find_it_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
