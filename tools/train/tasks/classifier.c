#include "tools/train/tasks/classifier.h"

#include "models/classes.h"
#include "tools/job/classify/defaults.h"
#include "tools/job/classify/preprocessor.h"

#define LARGEST_NATIVE_SIDE 224 /* images above it are photos, which happen to come from one camera */

static Status set_image(Config *config, ImageShape shape)
{
    return config_set_image(config, shape.height, shape.width, shape.channels);
}

Status classifier_follow_options(const Options *o, Config *config, Preprocess *preprocess)
{
    if (o->origin.num_labels > DEFAULTED && o->num_labels != config->classes)
        classes_replace(config, (int32_t)o->num_labels);
    int32_t side = (int32_t)o->image_size;
    if (o->origin.image_size <= DEFAULTED ||
        (side == preprocess->shape.height && side == preprocess->shape.width))
        return STATUS_OK;
    preprocess_set_size(preprocess, side, side);
    return set_image(config, preprocess->shape) == STATUS_OK
               ? STATUS_OK
               : FAIL_USAGE("--image-size: %s", status_message());
}

Status classifier_check_trained(const Job *job)
{
    const Config *config = &job->source.config;
    if (options_train(&job->options, job->command))
        return STATUS_OK;
    TRY(source_check_has_files(&job->source));
    if (!config->new_head && !config->new_pooler)
        return STATUS_OK;
    return FAIL(
        "%s has no trained classifier head, so its answers would be random; train one with heft train, "
        "and give that run's --out as --model",
        job->options.model);
}

Status classifier_check_batch_norm(const Job *job)
{
    const CompiledRun *compiled = job->compiled;
    for (int64_t i = 0; compiled->step && i < compiled->step->nodes.count; i++) {
        const Node *node = compiled->step->nodes.items[i];
        if (node->op == OP_BATCH_NORM && !node->backward && !node->attrs.batch_norm.frozen &&
            graph_tensor(compiled->graph, node->operands[X].tensor)->shape.rows == 1)
            return FAIL_USAGE(
                "at --batch-size 1, images of %d x %d leave the BatchNorm %s one value a channel, "
                "so nothing before it would learn; raise --batch-size (--grad-accum does not help) or "
                "--image-size",
                compiled->config.image.width, compiled->config.image.height, node->name);
    }
    return STATUS_OK;
}

static void replace_classes(Source *source, Classes *classes)
{
    classes_close(source->classes);
    source->classes = classes;
    classes_replace(&source->config, classes_count(classes));
}

static Status follow_classes(Job *job, const Dataset *dataset)
{
    const Classes *classes = dataset_classes(dataset);
    const Options *o = &job->options;
    Source *source = &job->source;
    int32_t count = classes_count(classes);
    if (o->origin.num_labels == GIVEN && o->num_labels != count)
        return FAIL_USAGE("--num-labels is %lld, and %s has %d classes; leave it out",
                          (long long)o->num_labels, o->data.name, count);
    option_unset(&job->options.num_labels);
    option_unset(&job->asked.num_labels);
    if (dataset_keeps_known_classes(dataset))
        return STATUS_OK;
    bool had_weights = !job->random_weights && !source_is_preset(source);
    if (had_weights && source->config.new_head)
        report_note(job->reporter, "the model has no head, so it gets a new one for the data's %d classes",
                    count);
    else if (had_weights)
        report_note(job->reporter, "the data's %d classes are not the model's %d, so it gets a new head",
                    count, source->config.classes);
    replace_classes(source, classes_copy(classes));
    return STATUS_OK;
}

/* A model with no settings of its own takes small images as they are. */
static Status follow_images(Job *job, const ImageSet *images)
{
    Source *source = &job->source;
    ImageShape shape;
    if (source->has_preprocess || source->config.image.patch > 0 || !image_set_native_shape(images, &shape) ||
        MAX(shape.height, shape.width) > LARGEST_NATIVE_SIDE)
        return STATUS_OK;
    if (!source_is_preset(source))
        shape.channels = source->config.image.channels;
    source->preprocess = preprocess_default(shape);
    return set_image(&source->config, shape);
}

static int64_t decode_bytes(const Job *job, const ImageSet *images)
{
    return images ? image_set_decode_bytes(images, (int)job->options.threads) : 0;
}

static void record(Option *option, bool applies, int64_t value)
{
    if (option->origin == DEFAULTED)
        option_unset(option);
    if (applies)
        option_default_integer(option, value);
}

Status classifier_follow_data(Job *job)
{
    const JobData *data = &job->data;
    Options *o = &job->options;
    Source *source = &job->source;
    if (data->main.dataset && options_train(o, job->command))
        TRY(follow_classes(job, data->main.dataset));
    if (data->main.images)
        TRY(follow_images(job, data->main.images));
    if (data->main.images && !job->random_weights)
        source_assume_preprocess(source, job->reporter);
    source->decode_bytes =
        MAX(decode_bytes(job, data->main.images), decode_bytes(job, data->held_out.images));

    ImageShape before = source->preprocess.shape;
    TRY(classifier_follow_options(o, &source->config, &source->preprocess));
    if (source->config.classes != classes_count(source->classes))
        replace_classes(source, classes_numbered(source->config.classes));
    ImageShape shape = source->preprocess.shape;
    source->preprocess_as_read = shape.height == before.height && shape.width == before.width;
    record(&o->num_labels, true, source->config.classes);
    record(&o->image_size, shape.height > 0 && shape.height == shape.width, shape.height);
    return STATUS_OK;
}

static void note_augmentation(const Job *job)
{
    const Options *o = &job->options;
    const char *crop = !o->augment ? "no random crops"
                       : image_set_is_shifted(job->data.main.images)
                           ? "random shifts of up to a twelfth of a side"
                           : "random crops of 25 to 100% of an image";
    report_note(job->reporter, "augmentation: %s, and %s", crop,
                o->flip ? "random flips" : "no flips (--flip mirrors half the images)");
}

Status classifier_open(Job *job)
{
    TRY(classifier_check_trained(job));
    if (job->command == COMMAND_PREDICT)
        return STATUS_OK;
    TRY(job_open_data(job));
    TRY(classifier_follow_data(job));
    if (job->command == COMMAND_TRAIN && job->data.main.images)
        note_augmentation(job);
    return classifier_choose_defaults(job);
}
