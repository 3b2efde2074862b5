/* The plan, and the memory table. */
#include <string.h>

#include "data/dataset/name_list.h"
#include "tools/cli/cli.h"
#include "data/size_text.h"

#define NOT_MEASURED (-1)
#define CLASSES_SHOWN 5

typedef struct {
    FILE *to;
    double parameters;
} Table;

Grouped grouped(double value, int decimals)
{
    char plain[28];
    snprintf(plain, sizeof plain, "%.*f", decimals, value);
    Grouped out = {""};
    int whole = (int)strcspn(plain, ".");
    for (int i = 0; plain[i]; i++) {
        bool comma = i > 0 && i < whole && (whole - i) % 3 == 0 && plain[i - 1] != '-';
        text_append(out.text, sizeof out.text, "%s%c", comma ? "," : "", plain[i]);
    }
    return out;
}

static void print_cells(const Table *table, int64_t bytes)
{
    fprintf(table->to, "%14s%11.2f", grouped((double)bytes / MIB, 1).text, (double)bytes / table->parameters);
}

static void print_row(const Table *table, const char *name, int64_t planned, int64_t measured)
{
    fprintf(table->to, "  %-15s", name);
    print_cells(table, planned);
    if (measured != NOT_MEASURED)
        print_cells(table, measured);
    fputc('\n', table->to);
}

void print_memory_table(const Job *job, const Measured *measured)
{
    const CompiledRun *compiled = job->compiled;
    const Ledger *ledger = &compiled->ledger;
    Table table = {table_stream(job), (double)model_parameter_count(&compiled->model)};
    fprintf(table.to, "\n  %-15s%14s%11s", "", "planned MiB", "B/param");
    if (measured)
        fprintf(table.to, "%14s%11s", "measured MiB", "B/param");
    fputc('\n', table.to);

    int64_t in_regions = 0;
    for (Region region = 0; measured && region < REGION_HOST; region++)
        in_regions += measured->regions[region];
    for (Region region = 0; region < REGION_ARENA; region++)
        print_row(&table, region_name(region), ledger->bytes[region],
                  measured ? measured->regions[region] : NOT_MEASURED);
    int64_t shared[] = {ledger->bytes[KIND_ACTIVATIONS], ledger->bytes[KIND_WORKSPACE], ledger->padding};
    print_row(&table, "arena", shared[0] + shared[1] + shared[2],
              measured ? measured->regions[REGION_ARENA] : NOT_MEASURED);
    print_row(&table, "  activations", shared[0], NOT_MEASURED);
    print_row(&table, "  workspace", shared[1], NOT_MEASURED);
    print_row(&table, "  padding", shared[2], NOT_MEASURED);
    print_row(&table, "all regions", ledger->planned, measured ? in_regions : NOT_MEASURED);
    bool host_counts = compiled->predicted > ledger->planned + compiled->overhead;
    int64_t host = ledger->bytes[KIND_HOST],
            measured_host = measured ? measured->regions[REGION_HOST] : NOT_MEASURED;
    if (host_counts) {
        print_row(&table, "host", host, measured_host);
        in_regions += measured_host;
    }
    print_row(&table, "overhead", compiled->overhead,
              measured ? MAX(measured->peak - in_regions, 0) : NOT_MEASURED);
    print_row(&table, "peak", compiled->predicted, measured ? measured->peak : NOT_MEASURED);
    if (host > 0 && !host_counts)
        print_row(&table, "host, besides", host, measured_host);
    if (compiled->surge)
        fprintf(table.to, "  The peak comes while the tokenizer is read, which adds %s to the overhead.\n",
                size_text(compiled->surge).text);
    if (compiled->uncertainty > 0)
        fprintf(table.to,
                "  The planned overhead allows %s for kernels that load late, so the peak may be lower.\n",
                size_text(compiled->uncertainty).text);
    int neighbours = MIN(job->options.ranks.count, BOARD_GPUS);
    if (host > 0 && !host_counts && neighbours > 1)
        fprintf(table.to, "  Each rank pins its own: a host with %d of them needs %s.\n", neighbours,
                size_text(neighbours * host).text);
    fputc('\n', table.to);
}

static void print_savings(FILE *to, const Job *job)
{
    const Options *o = &job->options;
    bool training = job->compiled->step;
    Path line = {""};
    if (base_bits(o) < 16)
        text_append(line.text, sizeof line.text, ", %d-bit base", base_bits(o));
    if (training && o->optimizer != OPTIMIZER_ADAMW)
        text_append(line.text, sizeof line.text, ", %s",
                    o->optimizer == OPTIMIZER_SGD ? "SGD" : "8-bit AdamW");
    if (training && o->master_weights == MASTER_OFF && o->precision != PRECISION_FP32)
        text_append(line.text, sizeof line.text, ", no master copy (%s rounding)", o->rounding.text);
    if (training && o->freeze_backbone)
        text_append(line.text, sizeof line.text, ", frozen backbone");
    if (training && o->grad_checkpoint)
        text_append(line.text, sizeof line.text, ", gradient checkpointing");
    if (training && o->step_in_backward)
        text_append(line.text, sizeof line.text, ", step in backward");
    if (o->offload)
        text_append(line.text, sizeof line.text, ", offload of %s", o->offload.text);
    if (line.text[0])
        fprintf(to, "savings  %s\n", line.text + strlen(", "));
}

static void print_ranks(FILE *to, const Job *job)
{
    static const char *const sharded[] = {"", "the optimizer's state", "the optimizer's state and gradients",
                                          "the optimizer's state, gradients and weights"};
    const Options *o = &job->options;
    fprintf(to, "ranks    %d, each with this batch and memory", o->ranks.count);
    if (job->compiled->step ? o->zero != ZERO_OFF : o->zero == ZERO_WEIGHTS)
        fprintf(to, "; ZeRO %s shards %s", o->zero.text,
                job->compiled->step ? sharded[o->zero] : "the weights");
    fputc('\n', to);
}

static void print_batch(FILE *to, const Options *o, const CompiledRun *compiled)
{
    const Config *config = &compiled->config;
    long long most = compiled->capacity.tokens;
    fprintf(to, "batch    %lld", (long long)o->batch_size);
    if (config_task(config) == TASK_IMAGE_CLASSES)
        fprintf(to, " images of %d x %d", config->image.width, config->image.height);
    else if (most < o->batch_size * o->seq_len)
        fprintf(to, " %s, with at most %lld tokens in all", o->pack ? "packed rows" : "examples",
                most);
    else
        fprintf(to, " x %lld tokens%s", (long long)o->seq_len, o->pack ? ", packed" : "");
    if (o->grad_accum > 1)
        fprintf(to, ", %lld times a step", (long long)o->grad_accum);
    fputc('\n', to);
}

static void print_classes(FILE *to, const Classes *classes, bool new_head)
{
    int32_t count = classes_count(classes);
    fprintf(to, "classes  %d (", count);
    for (int32_t i = 0; i < MIN(count, CLASSES_SHOWN); i++) {
        fputs(i ? ", " : "", to);
        print_plain(to, quoted(classes_name(classes, i)).text);
    }
    fprintf(to, "%s)%s\n", count > CLASSES_SHOWN ? ", ..." : "", new_head ? ", with a new head" : "");
}

void print_plan(const Job *job)
{
    const Options *o = &job->options;
    const Model *model = &job->compiled->model;
    FILE *to = table_stream(job);
    fputs("model    ", to);
    print_plain(to, o->model);
    fprintf(to, " (%s, %s parameters)\n", model->config->family->model_type,
            grouped((double)model_parameter_count(model), 0).text);
    if (config_classifies(model->config))
        print_classes(to, job->source.classes, model->config->new_head);
    if (job->compiled->step)
        fprintf(to, "method   %s in %s%s, training %s parameters\n", o->method.text, o->precision.text,
                model->recipe.gradients != model->recipe.dtype ? " with fp32 gradients" : "",
                grouped((double)model_trainable_count(model), 0).text);
    if (o->inference) {
        fprintf(to, "context  %lld tokens of generation in %s\n", (long long)o->seq_len,
                o->precision.text);
    } else if (job->command != COMMAND_GENERATE) {
        print_batch(to, o, job->compiled);
    }
    print_savings(to, job);
    if (o->ranks.count > 1)
        print_ranks(to, job);
    fprintf(to, "device   %s\n", job->device->description);
    fprintf(to, "budget   %s%s\n", size_text(job->budget).text,
            o->origin.memory == UNSET && !job->cards.count ? " free" : "");
    print_memory_table(job, NULL);
}

Status load_or_explain(Job *job)
{
    if (!job_fits(job))
        print_plan(job);
    return job_load(job);
}
