#include "tools/cli/export/export.h"

#include <stdatomic.h>

#include "kernels/cpu/system.h"
#include "tools/cli/commands.h"
#include "tools/launch/stops.h"

static atomic_int request;

static void remember(int number)
{
    request = (int)stop_status(number);
}

static Status stop_asked(void)
{
    return (Status)request;
}

static Path result_path(const Export *e)
{
    const OutFolder *out = &e->out;
    return out->file.text[0] ? path_join(out->path.text, out->file.text) : out->path;
}

static void print_as_json(const Export *e)
{
    json_t *object =
        json_pack("{s:s, s:s, s:o, s:I, s:I, s:I}", "format", e->ollama_command ? "gguf" : "hf", "dtype",
                  export_dtype_name(e->writer.dtype), "path", json_text(result_path(e).text), "parameters",
                  (json_int_t)e->writer.value_count, "bytes", (json_int_t)e->writer.bytes, "peak_memory",
                  (json_int_t)cpu_peak_bytes(NULL));
    if (e->ollama_command) {
        json_object_set_new(object, "modelfile",
                            json_text(path_join(e->out.path.text, e->modelfile.text).text));
        json_object_set_new(object, "ollama_command", json_text(e->ollama_command));
    }
    print_json(object);
    json_decref(object);
}

static void print_result(const Export *e)
{
    printf("wrote ");
    print_plain(stdout, result_path(e).text);
    printf(": %s parameters in %s, %s MiB, with a peak memory of %s MiB\n",
           figure((double)e->writer.value_count, 0).text, export_dtype_name(e->writer.dtype),
           figure((double)e->writer.bytes / MIB, 1).text, figure((double)cpu_peak_bytes(NULL) / MIB, 1).text);
    if (e->ollama_command)
        printf("To give it to Ollama:\n  %s\n", e->ollama_command);
}

Status command_export(const Options *options, Setup **setup)
{
    (void)setup;
    Export e = {0};
    Status status = export_open(options, &CONSOLE, &e);
    if (status == STATUS_OK) {
        handle_stop_signals(
            remember); /* a signal waits for the slice in hand, so that the draft is removed */
        status = export_write(&e, stop_asked);
    }
    clear_status();
    if (status == STATUS_OK)
        (options->json ? print_as_json : print_result)(&e);
    export_close(&e);
    return status;
}
