#include "kernels/common/plugins.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/util.h"

typedef const void *PluginEntry(void (*describe)(const char *message));

/* A new string: the folder of the program or the library that holds this code; or null. Unlike dladdr(), the
 * kernel gives a whole path with no links in it. */
static char *own_folder(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return NULL;
    uintptr_t here = (uintptr_t)own_folder;
    char *line = NULL, *folder = NULL;
    for (size_t size = 0; !folder && getline(&line, &size, maps) > 0;) { /* FIRST-END ... /PATH */
        char *dash, *path = strchr(line, '/');
        if (path && strtoumax(line, &dash, 16) <= here && here < strtoumax(dash + 1, NULL, 16))
            folder = text_format("%.*s", (int)(strrchr(path, '/') - path), path);
    }
    free(line);
    fclose(maps);
    return folder;
}

/* A new string, or null if there is no plug-in. */
static char *find_file(const char *file, const char *named)
{
    if (named) /* dlopen would take a bare name for a library to search for */
        return text_format("%s%s", strchr(named, '/') ? "" : "./", named);
    static const char *const places[] = {"", "heft/" /* from an installed libheft */, INSTALLED_PLUGINS "/",
                                         "../lib/"};
    char *folder = own_folder(), *path = NULL;
    for (int i = 0; folder && !path && i < COUNT_OF(places); i++) {
        path = text_format("%s/%s%s", folder, places[i], file);
        if (access(path, F_OK) != 0) {
            free(path);
            path = NULL;
        }
    }
    free(folder);
    return path;
}

static void describe_failure(const char *message)
{
    status_describe("%s", message);
}

static Status open_file(const PluginKind *kind, const char *path, const void **table)
{
    void *library = dlopen(path, RTLD_NOW | kind->scope);
    if (!library)
        return FAIL("the %s plug-in cannot be loaded: %s", kind->name, dlerror());
    PluginEntry *entry = dlsym(library, kind->entry);
    if (!entry)
        return FAIL("%s is not heft's %s plug-in", path, kind->name);
    *table = entry(describe_failure);
    int version = *(const int *)*table;
    if (version != kind->version)
        return FAIL(
            "%s is from another version of heft (its interface is %d, not %d); build the two together", path,
            version, kind->version);
    return STATUS_OK;
}

Status plugin_open(const PluginKind *kind, const char *named, const void **table)
{
    char *path = find_file(kind->file, named);
    Status status = path ? open_file(kind, path, table)
                         : FAIL("this heft was built without %s (there is no %s beside it or in %s)%s",
                                kind->name, kind->file, INSTALLED_PLUGINS, kind->remedy);
    free(path);
    return status;
}
