/* cudasim_planted LIBRARY [EXPERIMENT sound|faulty]. Experiments are in a library, like heft's kernels. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    if (argc != 2 && argc != 4) {
        fputs("Usage: cudasim_planted LIBRARY [EXPERIMENT sound|faulty]\n", stderr);
        return EXIT_FAILURE;
    }
    unsetenv("CUDA_VISIBLE_DEVICES");
    void *library = dlopen(argv[1], RTLD_NOW);
    void (*run)(const char *, bool) = library ? dlsym(library, "run_experiment") : NULL;
    if (!run) {
        fprintf(stderr, "%s\n", dlerror());
        return EXIT_FAILURE;
    }
    run(argv[2], argc == 4 && strcmp(argv[3], "faulty") == 0);
    return EXIT_SUCCESS;
}
