#include "kernels/mpi/loader.h"

#include <dlfcn.h>
#include <stddef.h>

#include "kernels/common/plugins.h"

Status mpi_plugin_open(const MpiPlugin **plugin)
{
    static const PluginKind kind = {
        .name = "MPI",
        .file = MPI_PLUGIN_FILE,
        .entry = MPI_PLUGIN_ENTRY,
        .version = MPI_PLUGIN_VERSION,
        .scope = RTLD_GLOBAL, /* Open MPI's components are plug-ins in turn, which look for its symbols */
        .remedy = "; install Open MPI (on Debian and Ubuntu, libopenmpi-dev and openmpi-bin) and build again",
    };
    const void *table = NULL;
    Status status = plugin_open(&kind, NULL, &table);
    *plugin = table;
    return status;
}
