/* The limits of control groups, read from made-up trees. */
#include <math.h>

#include "kernels/cpu/system.h"
#include "tests/support/support.h"

#define V2 "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1                                                                                                   \
    "35 25 0:30 / /sys/fs/cgroup/cpuset rw shared:9 - cgroup cgroup rw,cpuset\n"                             \
    "36 25 0:31 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"                            \
    "37 25 0:32 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"                                      \
    "38 25 0:33 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
#define V1_UNLIMITED "9223372036854771712\n"
#define AVAILABLE (1000 * KIB)

static Path root;

static void put(const char *name, const char *text)
{
    scratch_file(path_join(path_name(root.text), name).text, text);
}

static void put_in_group(const char *name, const char *text)
{
    put(path_join("sys/fs/cgroup", name).text, text);
}

static void start(const char *name, const char *mounts, const char *groups)
{
    root = scratch_path(name);
    put("proc/meminfo", "MemTotal: 2000 kB\nMemFree: 10 kB\nMemAvailable: 1000 kB\n");
    put("proc/self/mountinfo", mounts);
    put("proc/self/cgroup", groups);
}

TEST(with_no_limit_the_free_memory_counts)
{
    start("none", V2, "0::/user\n");
    put_in_group("user/memory.max", "max\n");
    put_in_group("user/memory.high", "max\n");
    put_in_group("user/cpu.max", "max 100000\n");
    assert_int_equal(limit_on_memory(root.text), AVAILABLE);
    assert_true(isinf(limit_on_cores(root.text)));
    assert_true(limit_on_memory(scratch_path("no-proc").text) > 0);
}

TEST(slurms_nested_limit_of_version_1)
{
    start("slurm", V1, "5:cpuset:/other\n4:memory:/slurm/uid_1/job_7/step_0/task_0\n0::/\n");
    put_in_group("memory/memory.limit_in_bytes", V1_UNLIMITED);
    put_in_group("memory/slurm/uid_1/job_7/step_0/task_0/memory.limit_in_bytes", V1_UNLIMITED);
    put_in_group("memory/slurm/uid_1/job_8/memory.limit_in_bytes", "1\n");
    assert_int_equal(limit_on_memory(root.text), AVAILABLE);
    put_in_group("memory/slurm/uid_1/job_7/memory.limit_in_bytes", "9000\n");
    put_in_group("memory/slurm/uid_1/job_7/memory.stat",
                 "rss 1\nshmem 2\ntotal_cache 5000\ntotal_rss 1000\ntotal_rss_huge 7\ntotal_shmem 300\n");
    assert_int_equal(limit_on_memory(root.text), 7700);
}

TEST(each_ancestor_memory_high_and_shared_memory_in_version_2)
{
    start("nested", V2, "0::/a/b/c\n");
    put_in_group("a/b/c/memory.max", "9000\n");
    assert_int_equal(limit_on_memory(root.text), 9000);
    put_in_group("a/b/memory.high", "8000\n");
    assert_int_equal(limit_on_memory(root.text), 8000);
    put_in_group("memory.max", "20000\n");
    put_in_group("memory.stat", "anon 10000\nfile 9000\nshmem 4000\nanon_thp 1\nshmem_thp 1\n");
    assert_int_equal(limit_on_memory(root.text), 6000);
    put_in_group("memory.high", "100\n");
    assert_int_equal(limit_on_memory(root.text), 0);
}

TEST(a_container_sees_only_its_part_of_the_tree)
{
    start("container", "37 25 0:32 /docker/f00 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n",
          "4:memory:/docker/f00/inner\n");
    put_in_group("memory/memory.stat", "hierarchical_memory_limit 7000\n");
    assert_int_equal(limit_on_memory(root.text), 7000);
    put_in_group("memory/inner/memory.limit_in_bytes", "5000\n");
    assert_int_equal(limit_on_memory(root.text), 5000);
}

TEST(a_quota_of_processor_time_in_either_version)
{
    start("quota2", V2, "0::/pod/box\n");
    put_in_group("pod/box/cpu.max", "400000 100000\n");
    assert_true(limit_on_cores(root.text) == 4);
    put_in_group("pod/cpu.max", "125000 50000\n");
    assert_true(limit_on_cores(root.text) == 2.5);

    start("quota1", V1, "5:cpuset:/other\n3:cpu,cpuacct:/pod/box\n");
    put_in_group("cpu,cpuacct/pod/box/cpu.cfs_quota_us", "-1\n");
    put_in_group("cpu,cpuacct/pod/box/cpu.cfs_period_us", "100000\n");
    assert_true(isinf(limit_on_cores(root.text)));
    put_in_group("cpu,cpuacct/pod/cpu.cfs_quota_us", "50000\n");
    put_in_group("cpu,cpuacct/pod/cpu.cfs_period_us", "100000\n");
    assert_true(limit_on_cores(root.text) == 0.5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_no_limit_the_free_memory_counts),
        cmocka_unit_test(slurms_nested_limit_of_version_1),
        cmocka_unit_test(each_ancestor_memory_high_and_shared_memory_in_version_2),
        cmocka_unit_test(a_container_sees_only_its_part_of_the_tree),
        cmocka_unit_test(a_quota_of_processor_time_in_either_version),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
