/* Every rank of an mpirun runs these together. */
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/random.h"
#include "engine/executor.h"
#include "kernels/cpu/device.h"
#include "kernels/mpi/loader.h"
#include "tests/mpi/trial.h"
#include "tests/support/support.h"

#define MAX_RANKS 8
#define PATIENCE 300 /* seconds, for what must happen */

static const MpiPlugin *mpi;
static Ranks ranks, host;
static Device *cpu;
static Communicator *communicator;

static const TrialSpec SPECS[] = {
    {COLLECTIVE_ALL_REDUCE, DTYPE_F32},      {COLLECTIVE_ALL_REDUCE, DTYPE_BF16},
    {COLLECTIVE_ALL_REDUCE, DTYPE_F16},      {COLLECTIVE_REDUCE_SCATTER, DTYPE_F32},
    {COLLECTIVE_REDUCE_SCATTER, DTYPE_BF16}, {COLLECTIVE_REDUCE_SCATTER, DTYPE_F16},
    {COLLECTIVE_ALL_GATHER, DTYPE_BYTE},     {COLLECTIVE_BROADCAST, DTYPE_BYTE},
};

/* The numbers go through every kind, first apart and then in place, with one root after another. */
static Trial numbered_trial(int number, int64_t bytes)
{
    TrialSpec spec = SPECS[number % COUNT_OF(SPECS)];
    int round = number / COUNT_OF(SPECS);
    spec.count = divide_up(bytes, MAX(dtype_bytes(spec.dtype, 1), 1));
    spec.in_place = round % 2;
    spec.root = round % ranks.count;
    return trial_create(spec, ranks);
}

static void run_now(const Collective *collectives, int count)
{
    communicator->table->start(communicator, collectives, count);
    assert_ok(communicator->table->synchronize(communicator, PATIENCE));
}

static void open_communicator(void)
{
    assert_ok(mpi->open_communicator(cpu, &communicator));
    assert_ok(communicator_prepare(communicator, PATIENCE));
}

TEST(the_ranks_find_each_other)
{
    assert_in_range(ranks.count, 2, MAX_RANKS);
    int32_t words[MAX_RANKS] = {0};
    words[ranks.own] = 1000 + ranks.own;
    assert_ok(mpi->gather(words, sizeof *words));
    for (int rank = 0; rank < ranks.count; rank++)
        assert_int_equal(words[rank], 1000 + rank);
    assert_memory_equal(&host, &ranks, sizeof ranks);
    open_communicator();
    assert_memory_equal(&communicator->ranks, &ranks, sizeof ranks);
    assert_non_null(strstr(communicator->description, "MPI"));
}

/* It comes early, before other tests have raised the peak. */
TEST(a_large_collective_takes_no_memory_in_proportion)
{
    int64_t part = 8 * MIB, bytes = ranks.count * part;
    char *whole = memset(host_resize(NULL, bytes, 1), 1, bytes), *own = whole + ranks.own * part;
    const Collective collectives[] = {
        {COLLECTIVE_ALL_REDUCE, DTYPE_BF16, bytes / 2, whole, whole},
        {COLLECTIVE_REDUCE_SCATTER, DTYPE_F32, part / 4, whole, own},
        {COLLECTIVE_ALL_GATHER, DTYPE_BYTE, part, own, whole},
        {COLLECTIVE_BROADCAST, DTYPE_BYTE, bytes, whole, whole},
    };
    int64_t before = cpu->table->peak_bytes(cpu);
    for (int i = 0; i < COUNT_OF(collectives); i++)
        run_now(&collectives[i], 1);
    assert_true(cpu->table->peak_bytes(cpu) - before < part / 2);
    free(whole);
}

TEST(each_collective_writes_its_result_and_nothing_else)
{
    const int64_t sizes[] = {1, 1021, MIB / 2, MIB + 4099};
    for (int size = 0; size < COUNT_OF(sizes); size++) {
        for (int number = 0; number < 2 * COUNT_OF(SPECS); number++) {
            Trial trial = numbered_trial(number, sizes[size]);
            run_now(&trial.collective, 1);
            trial_finish(&trial);
        }
    }
}

TEST(one_start_takes_hundreds_of_mixed_collectives)
{
    enum { COUNT = 700 };
    static Trial trials[COUNT];
    static Collective collectives[COUNT];
    for (int i = 0; i < COUNT; i++) {
        trials[i] = numbered_trial(i, i % 83 == 40 ? MIB / 2 + i : 1 + random_bits(7, i) % 3000);
        collectives[i] = trials[i].collective;
    }
    int64_t started = communicator->table->start(communicator, collectives, COUNT);
    memset(collectives, 0xff, sizeof collectives);
    communicator->table->wait(communicator, started);
    for (int i = 0; i < COUNT; i++)
        trial_finish(&trials[i]);
}

TEST(sums_keep_what_loss_scaling_looks_for)
{
    float values[] = {40000, ranks.own == 1 ? NAN : 1, ranks.own == 0 ? -INFINITY : 1};
    uint16_t halves[COUNT_OF(values)];
    dtype_from_floats(halves, DTYPE_F16, values, COUNT_OF(values));
    run_now(&(Collective){COLLECTIVE_ALL_REDUCE, DTYPE_F16, COUNT_OF(values), halves, halves}, 1);
    dtype_to_floats(values, halves, DTYPE_F16, COUNT_OF(values));
    assert_true(values[0] == INFINITY && isnan(values[1]) && values[2] == -INFINITY);
}

/* There are more than the queue holds, and each passes on what the one before it delivered. */
TEST(starts_run_in_order)
{
    enum { STARTS = 150 };
    int32_t chain[STARTS + 1] = {42 + ranks.own};
    for (int i = 0; i < STARTS; i++) {
        Collective link = {COLLECTIVE_BROADCAST, DTYPE_BYTE,     sizeof *chain, &chain[i],
                           &chain[i + 1],        i % ranks.count};
        communicator->table->start(communicator, &link, 1);
    }
    communicator->table->wait(communicator, communicator->table->start(communicator, NULL, 0));
    for (int i = 1; i <= STARTS; i++)
        assert_int_equal(chain[i], 42);
}

static void await_signal(const sigset_t *signals)
{
    assert_int_equal(sigtimedwait(signals, NULL, &(struct timespec){PATIENCE}), SIGRTMIN);
}

/* The others join only once rank 0's start has returned, and finish before it calls its communicator again.
 * They tell each other by a signal, which would kill a rank if any thread but the main one took it. */
TEST(a_collective_goes_on_while_the_main_thread_is_elsewhere)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGRTMIN);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    pid_t own = getpid(), pids[MAX_RANKS];
    assert_ok(communicator_gather(communicator, &own, sizeof own, pids));

    Trial trial = numbered_trial(0, 2 * MIB);
    if (ranks.own == 0) {
        int64_t started = communicator->table->start(communicator, &trial.collective, 1);
        for (int rank = 1; rank < ranks.count; rank++)
            kill(pids[rank], SIGRTMIN);
        for (int rank = 1; rank < ranks.count; rank++)
            await_signal(&signals);
        communicator->table->wait(communicator, started);
    } else {
        await_signal(&signals);
        run_now(&trial.collective, 1);
        kill(pids[0], SIGRTMIN);
    }
    trial_finish(&trial);
}

TEST(hosts_broadcast_and_gather_any_number_of_bytes)
{
    const int64_t sizes[] = {3, MIB / ranks.count, MIB / ranks.count + 1, MIB + 5};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        Trial sent = trial_create((TrialSpec){COLLECTIVE_BROADCAST, DTYPE_BYTE, sizes[i], true, 1}, ranks);
        assert_ok(communicator_broadcast(communicator, 1, sent.collective.to, sizes[i]));
        trial_finish(&sent);
        Trial gathered = trial_create((TrialSpec){COLLECTIVE_ALL_GATHER, DTYPE_BYTE, sizes[i], i % 2}, ranks);
        assert_ok(
            communicator_gather(communicator, gathered.collective.from, sizes[i], gathered.collective.to));
        trial_finish(&gathered);
    }
}

static void check_download(Executor *executor, Tensor tensor, const float *values, int64_t first,
                           int64_t count)
{
    float *found = host_zeroed(count, sizeof *found);
    assert_ok(executor_download(executor, tensor, first, count, found));
    assert_true(memcmp(found, values + first, count * sizeof *found) == 0);
    free(found);
}

static void check_sharded_tensor(Kind kind)
{
    int64_t share = MIB / 4 + SLICE_GRANULE, rest = 77, count = ranks.count * share + rest;
    Graph *graph = graph_create(1, 1, 1);
    graph->ranks = ranks;
    graph_add_program(graph, "nothing", NULL);
    Tensor tensor = graph_add_persistent(graph, "sharded", fixed_shape(DTYPE_F32, 1, count), kind, NO_LAYER);
    graph_shard(graph, tensor);
    Plan plan;
    Executor *executor;
    assert_ok(plan_create(graph, &cpu->target, PLAN_REUSE, &plan));
    assert_int_equal(plan.region_bytes[region_of(kind)], round_up(4 * (share + rest), plan.alignment));
    assert_ok(executor_open(&plan, cpu, ".", &executor));
    executor_join(executor, communicator);

    float *values = host_resize(NULL, count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)i;
    for (int64_t first = 0, step = 100003; first < count; first += step)
        executor_upload(executor, tensor, first, MIN(step, count - first), values + first);
    if (ranks.own == 0) {
        check_download(executor, tensor, values, 0, count);
        check_download(executor, tensor, values, share - 1, 2);
        check_download(executor, tensor, values, count - rest - 5, 9);
        assert_ok(executor_end_downloads(executor));
    } else {
        assert_ok(executor_serve_downloads(executor));
    }
    free(values);
    executor_close(executor);
    plan_free(&plan);
    graph_free(graph);
}

TEST(rank_0_downloads_a_sharded_tensor_from_the_others)
{
    check_sharded_tensor(KIND_OPTIMIZER);
    check_sharded_tensor(KIND_HOST);
}

TEST(communicator_can_be_opened_again)
{
    communicator_close(communicator);
    open_communicator();
}

/* Rank 0 waits for a broadcast that never comes, and the others name a root that MPI refuses. Nothing can be
 * exchanged after it, so it comes last. */
TEST(a_failure_shows_in_synchronize_and_nothing_waits_after_it)
{
    const double limit = 0.4;
    int32_t word = 0;
    Collective doomed = {COLLECTIVE_BROADCAST,       DTYPE_BYTE, sizeof word, &word, &word,
                         ranks.own ? ranks.count : 1};
    double began = seconds_now();
    clock_t worked = clock();
    communicator->table->start(communicator, &doomed, 1);
    if (ranks.own == 0) {
        assert_fails(communicator->table->synchronize(communicator, limit), "did not answer within 0.4 s");
        assert_true(seconds_now() - began >= limit);
        assert_true((double)(clock() - worked) / CLOCKS_PER_SEC <
                    (seconds_now() - began) / 4); /* no spinning */
    } else {
        assert_fails(communicator->table->synchronize(communicator, INFINITY), "a collective", "root");
    }
    for (int i = 0; i < 1000; i++)
        communicator->table->wait(communicator, communicator->table->start(communicator, &doomed, 1));
    assert_fails(communicator_broadcast(communicator, 0, &word, sizeof word), "the other ranks");
    communicator_close(communicator);
    assert_fails(mpi->open_communicator(cpu, &communicator), "never finished");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_ranks_find_each_other),
        cmocka_unit_test(a_large_collective_takes_no_memory_in_proportion),
        cmocka_unit_test(each_collective_writes_its_result_and_nothing_else),
        cmocka_unit_test(one_start_takes_hundreds_of_mixed_collectives),
        cmocka_unit_test(sums_keep_what_loss_scaling_looks_for),
        cmocka_unit_test(starts_run_in_order),
        cmocka_unit_test(a_collective_goes_on_while_the_main_thread_is_elsewhere),
        cmocka_unit_test(hosts_broadcast_and_gather_any_number_of_bytes),
        cmocka_unit_test(rank_0_downloads_a_sharded_tensor_from_the_others),
        cmocka_unit_test(communicator_can_be_opened_again),
        cmocka_unit_test(a_failure_shows_in_synchronize_and_nothing_waits_after_it),
    };
    cpu = cpu_device_open(1, cpu_best_simd());
    if (mpi_plugin_open(&mpi) != STATUS_OK || mpi->join(&ranks, &host) != STATUS_OK) {
        print_error("%s\n", status_message());
        return EXIT_FAILURE;
    }
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (failures)
        mpi->abandon(EXIT_FAILURE);
    mpi->leave();
    cpu->table->close(cpu);
    return EXIT_SUCCESS;
}
