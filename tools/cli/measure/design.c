#include "tools/cli/measure/design.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tools/train/stages/settings.h"
#include "tools/launch/launch.h"
#include "models/source/source.h"

#define DEFAULT_STEPS "3"
#define DEFAULT_METHODS "fp32,mixed,adam8,lora,qlora"
#define SLOPE_METHODS "fp32,mixed,adam8,adam8+step-in-backward,lora,qlora"
#define SLOPE_MODEL "llama-3.2-1b"

static const int32_t SLOPE_DEPTHS[] = {2, 4, 6};

/* A default of this command's, which takes the place of train's. */
static void prefer(Options *options, const char *name, const char *value)
{
    const OptionInfo *info = option_named(name);
    Option *option = option_at(options, info);
    if (option->origin < CONFIGURED && options_set(options, info, value) == STATUS_OK)
        option->origin = CONFIGURED;
}

static Status prepare_slope(Options *o, const Source *source)
{
    if (source_has_adapter(source))
        return FAIL_USAGE("--slope changes the model's depth, which an adapter cannot follow; give only "
                          "its base, --model %s",
                          source->name.text);
    if (source->config.batch_norm)
        return FAIL_USAGE("--slope needs layers that are all alike, and a ResNet's differ; measure two "
                          "ResNets, or leave out --slope");
    prefer(o, "batch-size", "1");
    prefer(o, "lora-rank", "1");
    if (config_task(&source->config) != TASK_IMAGE_CLASSES)
        prefer(o, "seq-len", "8");
    return STATUS_OK;
}

static Status check_data_file(const Option *option)
{
    for (int64_t i = 0; i < option->paths.count; i++) {
        const char *path = option->paths.items[i];
        struct stat file;
        if (stat(path, &file) != 0)
            return FAIL("%s: cannot open it: %s; check the path", path, strerror(errno));
        if (!S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode))
            return FAIL("%s: each run reads the data again, so it must be a plain file or a folder", path);
    }
    return STATUS_OK;
}

static Status check_data(const Options *o)
{
    if (o->origin.data == UNSET && (o->origin.eval_data != UNSET || o->eval_split > 0))
        return FAIL_USAGE("a held-out loss says nothing after steps on made-up batches; add --data FILE");
    if (o->eval_every > 0 && o->origin.eval_data == UNSET && o->origin.eval_split == UNSET)
        return FAIL_USAGE("heft measure uses the data's held-out part only if asked; add --eval-data %s",
                          o->data.name);
    TRY(check_data_file(&o->data));
    return check_data_file(&o->eval_data);
}

static Status suit_model(Design *design, const Reporter *reporter)
{
    Options *o = &design->common;
    Source *source = host_zeroed(1, sizeof *source);
    Status status = source_open(o->model, o->revision, o->adapter, reporter, source);
    if (status == STATUS_OK)
        design->task = config_task(&source->config);
    if (status == STATUS_OK && o->slope)
        status = prepare_slope(o, source);
    source_close(source);
    free(source);
    return status;
}

/* An entry may name any option of train's, and some of those would do nothing here. */
static Status check_entry(const char *entry, const Options *o, const Options *common)
{
    EACH_OPTION (info) {
        const Option *option = option_at(o, info);
        bool changed = option->origin == GIVEN && !text_equal(option->text, option_at(common, info)->text);
        bool of_all_runs =
            option == &o->out || option == &o->overwrite || option == &o->config || option == &o->json;
        if (changed && (of_all_runs || !(info->commands & COMMAND_MEASURE)))
            return FAIL_USAGE("--methods %s: %s does nothing in one run of heft measure; leave it out", entry,
                              info->name);
    }
    return check_data(o);
}

static Status add_row(Design *design, const char *entry, Row **added)
{
    ARRAY_PUSH(&design->rows, (Row){text_copy(entry), .trial = {options_copy(&design->common)}});
    *added = &design->rows.items[design->rows.count - 1];
    Options *o = &(*added)->trial.options;
    option_unset(&o->methods);
    option_unset(&o->sweep);
    TRY(options_set_method(o, entry));
    if (o->origin.epochs == UNSET)
        prefer(o, "steps", DEFAULT_STEPS);
    return check_entry(entry, o, &design->common);
}

static Status add_swept_rows(Design *design, const char *entry)
{
    const char *sweep = design->common.sweep;
    Path copy = path_format("%s", sweep);
    char *values = copy.text;
    const char *name = strsep(&values, "=");
    if (!values ||
        !(text_equal(name, "seq-len") || text_equal(name, "batch-size") || text_equal(name, "image-size")))
        return FAIL_USAGE(
            "--sweep takes seq-len=A,B,..., batch-size=A,B,... or image-size=A,B,..., not \"%s\"", sweep);
    const OptionInfo *info;
    TRY(option_find(name, COMMAND_MEASURE, &info));
    design->varied = info->name;
    while (values) {
        Row *row;
        TRY(add_row(design, entry, &row));
        if (options_set(&row->trial.options, info, strsep(&values, ",")) != STATUS_OK)
            return FAIL_USAGE("--sweep %s: %s", sweep, status_message());
        row->value = option_at(&row->trial.options, info)->integer;
    }
    return STATUS_OK;
}

static Status add_method(Design *design, const char *entry)
{
    Row *row;
    if (design->common.origin.sweep != UNSET)
        return add_swept_rows(design, entry);
    if (!design->common.slope)
        return add_row(design, entry, &row);
    design->varied = "layers";
    for (int i = 0; i < COUNT_OF(SLOPE_DEPTHS); i++) {
        TRY(add_row(design, entry, &row));
        row->value = row->trial.layers = SLOPE_DEPTHS[i];
    }
    return STATUS_OK;
}

static const char *list_methods(const Options *o)
{
    if (o->origin.method > o->origin.methods)
        return o->method.text;
    if (o->origin.methods != UNSET)
        return o->methods;
    return o->slope ? SLOPE_METHODS : DEFAULT_METHODS;
}

/* A peak is a process's own, and a task can join its launcher only once. */
static Status check_launcher(const Design *design)
{
    Seat seat = launch_seat();
    if (seat.part != PART_TASK || design->rows.count == 1)
        return STATUS_OK;
    return FAIL_USAGE(
        "under a launcher, heft measure makes one run, and this asks for %lld. Start each on its own, "
        "with no --sweep or --slope, as in: mpirun -n %d heft measure --model %s --methods %s",
        (long long)design->rows.count, seat.world.count, design->common.model,
        design->rows.items[0].method);
}

Status design_create(const Options *options, const Reporter *reporter, Design *design)
{
    *design = (Design){options_copy(options)};
    Options *o = &design->common;
    if (o->origin.method == GIVEN && o->origin.methods == GIVEN)
        return FAIL_USAGE("--method and --methods both say what to run; give one");
    if (o->slope && o->origin.sweep != UNSET)
        return FAIL_USAGE("--slope varies the depth, and nothing else; leave out --sweep");
    if (o->slope)
        prefer(o, "model", SLOPE_MODEL);
    TRY(options_check(o, COMMAND_MEASURE));
    TRY(suit_model(design, reporter));
    Path entries = path_format("%s", list_methods(o));
    for (char *rest = entries.text; rest;) {
        int64_t before = design->rows.count;
        TRY(add_method(design, strsep(&rest, ",")));
        design->rows_a_method = design->rows.count - before;
    }
    return check_launcher(design);
}

void design_free(Design *design)
{
    for (int64_t i = 0; i < design->rows.count; i++) {
        free(design->rows.items[i].method);
        options_free(&design->rows.items[i].trial.options);
    }
    free(design->rows.items);
    options_free(&design->common);
}
