#include "kernels/devices/cuda_setup.h"

#include <stdio.h>
#include <string.h>

#include "engine/base/util.h"
#include "kernels/cuda/versions.h"

#define REPOSITORIES "https://developer.download.nvidia.com/compute/cuda/repos"
#define KEYRING "cuda-keyring_1.1-1_all.deb"
#ifdef __aarch64__
#define PROCESSOR "sbsa"
#else
#define PROCESSOR "x86_64"
#endif

typedef struct {
    const char *codename; /* which a distribution shares with those made from it */
    const char *name;
    int oldest, newest; /* of its toolkits that heft can use */
} Repository;

/* They serve under WSL2 too, where the toolkit's own package is the one that leaves Windows' driver alone. */
static const Repository KNOWN[] = {
    {"focal", "ubuntu2004", 12, 12},  {"jammy", "ubuntu2204", 12, 13},  {"noble", "ubuntu2404", 12, 13},
    {"bullseye", "debian11", 12, 12}, {"bookworm", "debian12", 12, 13}, {"trixie", "debian13", 13, 13},
};

static const Repository *find_repository(const char *release_path)
{
    FILE *file = fopen(release_path, "re");
    if (!file)
        return NULL;
    const Repository *found = NULL;
    for (char line[256]; fgets(line, sizeof line, file);)
        for (int i = 0; i < COUNT_OF(KNOWN); i++)
            if (strstr(line, path_format("CODENAME=%s", KNOWN[i].codename).text))
                found = &KNOWN[i];
    fclose(file);
    return found;
}

Path cuda_setup_text(const char *release_path, int driver_major)
{
    if (HAS_PIP_EXTRA)
        return path_format("This adds cuBLASLt and NCCL from NVIDIA, and installs no driver:\n"
                           "  pip install 'heft-train[cuda]'%s",
                           driver_major < 13 ? "\nThey need a driver for CUDA 13, so update that too." : "");
    const Repository *repository = find_repository(release_path);
    if (!repository || driver_major < repository->oldest)
        return path_format("Install the CUDA %d toolkit, without a driver, from "
                           "https://developer.nvidia.com/cuda-toolkit-archive, then build heft again.",
                           MIN(driver_major, NEWEST_CUDA));
    int major = MIN(driver_major, repository->newest);
    return path_format(
        "These commands add CUDA and NCCL from NVIDIA, and install no driver:\n"
        "  wget " REPOSITORIES "/%s/" PROCESSOR "/" KEYRING "\n"
        "  sudo dpkg -i " KEYRING "\n"
        "  sudo apt-get update\n"
        "  sudo apt-get install cuda-toolkit-%d\n"
        "  sudo apt-get install 'libnccl2=*+cuda%d.?' 'libnccl-dev=*+cuda%d.?'  # for several GPUs\n"
        "Then build heft again.",
        repository->name, major, major, major);
}
