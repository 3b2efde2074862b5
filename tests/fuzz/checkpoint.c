/* A real resume of the run in tests/fixtures/checkpoint. An input's parts replace checksums.json and then
 * FILES, and a last one overwrites the start of the optimizer's state. An empty part leaves its file as it
 * was saved; but empty checksums are made to match, so that the readers behind them are reached. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/fuzz/frame/fuzz.h"
#include "tools/train/checkpoint/checkpoint.h"
#include "tools/train/trainer.h"

#define RUN FIXTURES "/checkpoint"
#define SAVED "saved"
#define STEPS 12

const int FUZZ_MUTATIONS = 100;

static const char *const FILES[] = {CHECKPOINT_FILE, METRICS_FILE, STATE_FILE, MODEL_WEIGHTS};

static Path saved_path(const char *name)
{
    return path_format("%s/" SAVED "/%s", fuzz_folder(), name);
}

static void write_file(const char *name, FuzzBytes part)
{
    char *original = NULL;
    if (part.size == 0) {
        REQUIRE(ACCEPTS(file_read(path_join(RUN "/version-1", name).text, MIB, &original, &part.size)));
        part.data = (const uint8_t *)original;
    }
    bool is_header = !original && text_ends_with(name, ".safetensors");
    (is_header ? fuzz_tensor_file : fuzz_file)(path_join(SAVED, name).text, part);
    free(original);
    if (file_bytes(saved_path(name).text) > MIB) /* a checksum takes as long as its file is */
        REQUIRE(truncate(saved_path(name).text, MIB) == 0);
}

static void overwrite_state(FuzzBytes part)
{
    Path path = saved_path(STATE_FILE);
    int descriptor = open(path.text, O_RDWR | O_CLOEXEC);
    uint32_t header_bytes;
    if (read_at(descriptor, path.text, &header_bytes, sizeof header_bytes, 0) == STATUS_OK &&
        header_bytes < file_bytes(path.text))
        REQUIRE(ACCEPTS(write_at(descriptor, path.text, part.data, part.size, 8 + header_bytes)));
    close(descriptor);
}

static void write_true_checksums(void)
{
    json_t *entries = json_object();
    for (int i = 0; i < COUNT_OF(FILES); i++) {
        int64_t size;
        uint32_t checksum;
        REQUIRE(ACCEPTS(file_checksum(saved_path(FILES[i]).text, &size, &checksum)));
        json_object_set_new(
            entries, FILES[i],
            json_pack("{s:I, s:I}", "bytes", (json_int_t)size, "crc32", (json_int_t)checksum));
    }
    REQUIRE(ACCEPTS(json_write_file(saved_path(CHECKSUMS_FILE).text, entries)));
    json_decref(entries);
}

/* The run takes options from the checkpoint, so it may be refused. Close `setup` whatever this returns. */
static bool compile_run(const char *out, Options *options, Setup **setup)
{
    Path saved = saved_path("");
    const char *const given[][2] = {{"model", RUN "/shape.json"},
                                    {"data", RUN "/data.jsonl"},
                                    {"device", "cpu"},
                                    {"threads", "1"},
                                    {"memory", "256MiB"},
                                    {"save-every", "0"},
                                    {"out", out},
                                    {"resume-from", saved.text}};
    for (int i = 0; i < COUNT_OF(given); i++)
        REQUIRE(ACCEPTS(option_set(options, option_named(given[i][0]), given[i][1], GIVEN)));
    REQUIRE(ACCEPTS(options_read_config(options, RUN "/options.json")));
    return ACCEPTS(setup_open(options, (Goal){MODE_TRAIN}, ONE_PROCESS, NULL, setup)) &&
           ACCEPTS(setup_read_data(*setup)) && ACCEPTS(setup_compile(*setup));
}

static void count_step(void *steps, const StepResult *step)
{
    REQUIRE(step->step == ++*(int64_t *)steps);
}

/* The run takes each remaining step and leaves a whole result, or else leaves none. */
static bool resumes(int64_t steps)
{
    Path out = path_join(fuzz_folder(), "out");
    Options options = options_create(FOR_TRAIN);
    Setup *setup;
    TrainResult result = {0};
    bool finished =
        compile_run(out.text, &options, &setup) &&
        ACCEPTS(train(setup, &(TrainObserver){.on_step = count_step, .context = &steps}, &result));
    REQUIRE(finished == is_file(path_join(out.text, SUMMARY_FILE).text));
    REQUIRE(!finished || (steps == STEPS && is_file(path_join(out.text, MODEL_WEIGHTS).text)));
    json_decref(result.summary);
    setup_close(setup);
    options_free(&options);
    REQUIRE(ACCEPTS(path_remove(out.text)));
    return finished;
}

/* A resume would refuse such a file in the same way, but a hundred times later. */
static bool tensors_open(const char *name)
{
    WeightFiles *files = NULL;
    bool opened = ACCEPTS(weight_files_open_one(saved_path(name).text, &files));
    weight_files_close(files);
    return opened;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FuzzBytes rest = {data, size}, checksums = fuzz_next_part(&rest);
    for (int i = 0; i < COUNT_OF(FILES); i++)
        write_file(FILES[i], fuzz_next_part(&rest));
    overwrite_state(rest);
    if (checksums.size > 0)
        fuzz_file(SAVED "/" CHECKSUMS_FILE, checksums);
    else
        write_true_checksums();

    Checkpoint checkpoint;
    bool whole = ACCEPTS(checkpoint_open(saved_path("").text, &checkpoint));
    TrainState state = checkpoint.state;
    checkpoint_close(&checkpoint);
    REQUIRE(!whole || (state.step >= 1 && state.updates >= 0 && state.scaling.scale >= 1));
    bool finished = whole && tensors_open(STATE_FILE) && tensors_open(MODEL_WEIGHTS) && resumes(state.step);
    REQUIRE(finished || size > 0); /* the checkpoint as it was saved */
    return 0;
}
