#include <string.h>

#include "kernels/devices/cuda_setup.h"
#include "tests/support/support.h"

static Path advice_for(const char *release, int driver_major)
{
    return cuda_setup_text(scratch_file("os-release", release).text, driver_major);
}

TEST(the_commands_suit_the_system_and_the_driver)
{
    static const struct {
        const char *release;
        int driver_major;
        const char *repository, *toolkit, *nccl;
    } rows[] = {
        {"ID=ubuntu\nVERSION_CODENAME=noble\n", 13, "/ubuntu2404/", "cuda-toolkit-13\n", "+cuda13."},
        {"ID=ubuntu\nVERSION_CODENAME=focal\n", 13, "/ubuntu2004/", "cuda-toolkit-12\n", "+cuda12."},
        {"ID=debian\nVERSION_CODENAME=bookworm\n", 12, "/debian12/", "cuda-toolkit-12\n", "+cuda12."},
        {"VERSION_CODENAME=virginia\nUBUNTU_CODENAME=jammy\n", 14, "/ubuntu2204/", "cuda-toolkit-13\n",
         "+cuda13."},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Path advice = advice_for(rows[i].release, rows[i].driver_major);
        assert_non_null(strstr(advice.text, rows[i].repository));
        assert_non_null(strstr(advice.text, rows[i].toolkit));
        assert_non_null(strstr(advice.text, rows[i].nccl));
    }
}

TEST(no_commands_are_made_up_where_no_repository_serves)
{
    const Path advice[] = {advice_for("ID=fedora\n", 12), advice_for("VERSION_CODENAME=trixie\n", 12),
                           cuda_setup_text(scratch_path("absent").text, 12)};
    for (int i = 0; i < COUNT_OF(advice); i++) {
        assert_non_null(strstr(advice[i].text, "CUDA 12 toolkit"));
        assert_null(strstr(advice[i].text, "apt-get"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_commands_suit_the_system_and_the_driver),
        cmocka_unit_test(no_commands_are_made_up_where_no_repository_serves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
