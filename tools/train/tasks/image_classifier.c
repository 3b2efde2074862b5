/* Image classification. To a dataset, each image is one token, whose id is its number in a set. */
#include <errno.h>
#include <string.h>

#include "data/dataset/dataset.h"
#include "engine/base/random.h"
#include "models/layers/layers.h"
#include "tools/train/tasks/classifier.h"
#include "tools/train/tasks/image_feed.h"
#include "tools/train/tasks/tasks.h"

#define LARGEST_NATIVE_SIDE 224 /* images above it are photos, which happen to come from one camera */

/* Data. */

typedef struct {
    const ImageSet *set;
    Status *status; /* takes a failure to read the set's index */
} ClassLookup;

static int32_t class_of(const void *context, int64_t image)
{
    const ClassLookup *lookup = context;
    int32_t number = 0;
    if (*lookup->status == STATUS_OK)
        *lookup->status = image_set_class(lookup->set, (int32_t)image, &number);
    return number;
}

static Status number_images(const char *path, Labelling labelling, const Reporter *reporter,
                            Examples *examples)
{
    const ImageSet *set = examples->images;
    Classes *names = classes_create();
    for (int32_t i = 0; i < image_set_class_count(set); i++)
        classes_add(names, image_set_class_names(set)[i]);
    Status read = STATUS_OK;
    LabelledItems items = {path,     image_set_count(set),       names,
                           class_of, &(ClassLookup){set, &read}, image_set_numbers_classes(set)};
    Status status = dataset_of_items(&items, labelling, reporter, &examples->dataset);
    classes_close(names);
    return status == STATUS_OK ? read : status;
}

/* The part to evaluate on: a folder's held-out one if it has one, but a file itself. */
static ImagePart part_to_evaluate(const char *path)
{
    return is_folder(path) && image_set_has_held_out(path) ? IMAGES_HELD_OUT : IMAGES_MAIN;
}

/* Those to train on leave out --eval-data, if it lies among them. */
static Status read_part(Reader *reader, const Paths *paths, ImagePart part, Labelling labelling,
                        Examples *examples)
{
    const char *path = paths->name;
    const Reporter *reporter = reader->settings->reporter;
    const char *eval_data = reader->settings->options.eval_data.name;
    ImageChoice choice = {part, labelling.mode == LABELS_FOR_TRAINING,
                          .table = reader_dataset_options(reader, labelling),
                          .tables = paths->list.count > 1 ? &paths->list : NULL};
    Path held_out;
    if (choice.for_training && eval_data)
        choice.held_out = image_set_find_part(eval_data, part_to_evaluate(eval_data), &held_out)
                              ? held_out.text
                              : eval_data;
    TRY(image_set_open(path, &choice, reporter, &examples->images));
    Path place;
    if (!image_set_find_part(path, part, &place))
        return number_images(path, labelling, reporter, examples);
    if (part == IMAGES_HELD_OUT)
        report_note(reporter, "%s: using its %d held-out images%s", path, image_set_count(examples->images),
                    labelling.mode == LABELS_AMONG_KNOWN ? " for evaluation" : "");
    else if (labelling.mode != LABELS_FOR_TRAINING && is_folder(path))
        report_warning(reporter, "%s has no held-out part to use, so these are the training images, from %s",
                       path, place.text);
    return number_images(place.text, labelling, reporter, examples);
}

static bool has_held_out(const Paths *data)
{
    return data->name && image_set_has_held_out(data->name);
}

static bool holds_out_test(const char *path)
{
    Path part;
    return image_set_find_part(path, IMAGES_HELD_OUT, &part) &&
           (strcasestr(path_name(part.text), "test") || strstr(path_name(part.text), "t10k"));
}

static Status read_examples(Reader *reader, const Paths *paths, FilePurpose purpose, const Classes *known,
                            Examples *examples)
{
    if (paths->list.count > 1 && !image_set_are_tables(&paths->list))
        return FAIL_USAGE("%s: images come from one folder or file; give the folder that holds the classes",
                          paths->name);
    ImagePart part = purpose == FILES_TO_TRAIN   ? IMAGES_MAIN
                     : purpose == FILES_HELD_OUT ? IMAGES_HELD_OUT
                                                 : part_to_evaluate(paths->name);
    examples->is_found_test = purpose == FILES_HELD_OUT && holds_out_test(paths->name);
    return read_part(reader, paths, part, classifier_labelling(purpose, known), examples);
}

/* Files, and all the images under folders. */
static Status read_list(char *const *paths, int64_t count, const Reporter *reporter, Examples *examples)
{
    TRY(image_set_open_list((const char *const *)paths, (int)count, reporter, &examples->images));
    return number_images(paths[0], (Labelling){LABELS_IGNORED}, reporter, examples);
}

Status images_read_unlabelled(Reader *reader, Examples *examples)
{
    const Options *o = &reader->settings->options;
    const char *path = o->data.name;
    if (o->input_count > 0)
        return read_list(o->inputs, o->input_count, reader->settings->reporter, examples);
    if (!path)
        return FAIL_USAGE("this command needs images: files or folders, after the options");
    if (o->data.list.count > 1 || (is_folder(path) && !image_set_find_part(path, IMAGES_MAIN, &(Path){""})))
        return read_list(o->data.list.items, o->data.list.count, reader->settings->reporter, examples);
    return read_part(reader, &o->data, part_to_evaluate(path), (Labelling){LABELS_IGNORED}, examples);
}

/* A PPM or a PGM, in a file that has no name. */
static Status write_noise(ImageShape shape, uint64_t key, FILE **opened)
{
    FILE *file = *opened = tmpfile();
    if (file) {
        fprintf(file, "P%d\n%d %d\n255\n", shape.channels == 1 ? 5 : 6, shape.width, shape.height);
        for (uint32_t i = 0; i < image_shape_values(shape); i++)
            fputc((uint8_t)random_bits(key, i), file);
    }
    return file && fflush(file) == 0 && !ferror(file)
               ? STATUS_OK
               : FAIL("cannot write a made-up picture to a temporary file: %s; give --data", strerror(errno));
}

/* One picture of noise, which is decoded and augmented as real ones are. */
static Status synthesise(const Settings *s, int64_t count, Examples *examples)
{
    uint64_t seed = s->options.seed;
    TRY(write_noise(s->source.preprocess.shape, random_fold_text(seed, "made-up picture"),
                    &examples->synthetic));
    Path path = path_format("/proc/self/fd/%d", fileno(examples->synthetic));
    TRY(image_set_open_list((const char *[]){path.text}, 1, NULL, &examples->images));
    return dataset_synthetic(count, 1, 1, s->source.classes, seed, &examples->dataset);
}

/* Settings. */

static Status set_image(Source *source)
{
    ImageShape shape = source->preprocess.shape;
    return config_set_image(&source->config, shape.height, shape.width, shape.channels);
}

static Status apply_image_size(const Options *o, Source *source)
{
    ImageShape shape = source->preprocess.shape;
    int32_t side = (int32_t)o->image_size;
    if (o->origin.image_size <= DEFAULTED || (side == shape.height && side == shape.width))
        return STATUS_OK;
    preprocess_set_size(&source->preprocess, side, side);
    source->preprocess_as_read = false;
    return set_image(source) == STATUS_OK ? STATUS_OK : FAIL_USAGE("--image-size: %s", status_message());
}

static Status resolve(Settings *s)
{
    TRY(apply_image_size(&s->options, &s->source));
    ImageShape shape = s->source.preprocess.shape;
    if (shape.height == shape.width)
        DEFAULT(&s->options, image_size, shape.height);
    return classifier_resolve(s);
}

/* A model with no settings of its own takes small images as they are. */
static Status take_native_shape(Source *source, const ImageSet *images)
{
    ImageShape shape;
    if (source->has_preprocess || source->config.image.fixed_size ||
        !image_set_native_shape(images, &shape) || MAX(shape.height, shape.width) > LARGEST_NATIVE_SIDE)
        return STATUS_OK;
    if (!source_is_preset(source))
        shape.channels = source->config.image.channels;
    source->preprocess = preprocess_default(shape);
    return set_image(source);
}

static void note_augmentation(const Settings *s, const ImageSet *images)
{
    const char *crop = !s->options.augment            ? "no random crops"
                       : image_set_is_shifted(images) ? "random shifts of up to a twelfth of a side"
                                                      : "random crops of 25 to 100% of an image";
    report_note(s->reporter, "augmentation: %s, and %s", crop,
                s->options.flip ? "random flips" : "no flips (--flip mirrors half the images)");
}

static Status follow_images(Settings *s, const ImageSet *images, const ImageSet *held_out)
{
    TRY(take_native_shape(&s->source, images));
    if (!s->random_weights)
        source_assume_preprocess(&s->source, s->reporter);
    int threads = (int)s->options.threads;
    s->workload.decode_bytes = MAX(image_set_decode_bytes(images, threads),
                                   held_out ? image_set_decode_bytes(held_out, threads) : 0);
    if (saves_result(s))
        note_augmentation(s, images);
    return STATUS_OK;
}

/* A comparison resolves only its rows, so a size that no row could take is refused here. */
static Status follow_data(Settings *s, const Data *data, TextTools *text)
{
    s->source.preprocess_as_read = true;
    TRY(classifier_follow_data(s, data, text));
    if (data->main.images)
        TRY(follow_images(s, data->main.images, data->held_out.images));
    return apply_image_size(&s->asked, &s->source);
}

/* Compiling and running. */

static ImageLoaderOptions loader_options(const Settings *s)
{
    return (ImageLoaderOptions){s->source.preprocess, (int32_t)s->options.batch_size, (int)s->options.threads,
                                s->workload.decode_bytes};
}

static int64_t host_bytes(const Settings *s)
{
    ImageLoaderOptions loader = loader_options(s);
    return image_loader_host_bytes(&loader) + classifier_host_bytes(s);
}

static void size_batch(const Settings *s, BatchSize *capacity)
{
    classifier_size_batch(s, capacity);
    capacity->longest = example_tokens(s);
    capacity->tokens = capacity->sequences * capacity->longest;
}

static void describe(const Settings *s, json_t *summary)
{
    ImageShape shape = s->source.preprocess.shape;
    json_object_set_new(summary, "image_shape",
                        json_pack("[i, i, i]", shape.height, shape.width, shape.channels));
}

static Status open_feed(const LoadedRun *loaded, void **state)
{
    ImageLoaderOptions loader = loader_options(loaded->settings);
    loader.for_gpu = loaded->machine->on_gpu;
    ImageFeed *feed;
    Status status = image_feed_open(&loader, &loaded->compiled->model, loaded->executor,
                                    loaded->settings->reporter, &feed);
    *state = feed;
    return status;
}

static void close_feed(void *feed)
{
    image_feed_close(feed);
}

/* Uploads a batch's pictures, and has the next one's decoded meanwhile. */
static Status feed_images(const LoadedRun *loaded, BatchPlace place, Batch *batch, Run *run)
{
    const Settings *s = loaded->settings;
    ImageFeed *feed = loaded->task_state;
    Batch tokens = image_feed_tokens(feed, batch);
    *run = feed_tokens(loaded, &tokens, place.step);
    Augmentation augmentation = {place.training && s->options.augment, place.training && s->options.flip};
    Pictures pictures = {place.examples->images, batch, augmentation, s->options.seed, place.step};
    image_feed_begin(feed, pictures);
    if (!place.is_last) {
        StepCounts counts;
        TRY(batches_step_counts(place.batches, place.step, &counts));
        bool ends_step = place.micro_batch + 1 == counts.micro_batches;
        pictures.step += ends_step;
        TRY(batches_get(place.batches, pictures.step, ends_step ? 0 : place.micro_batch + 1, s->ranks.own,
                        batch));
        image_feed_expect(feed, pictures);
    }
    return image_feed_upload(feed);
}

bool image_was_undecoded(const LoadedRun *loaded, int32_t index)
{
    return image_feed_undecoded(loaded->task_state, index);
}

const Task IMAGE_CLASSIFIER_TASK = {
    .name = "images",
    .description = "classifies images",
    .hub_tag = "image-classification",
    .features = HAS_IMAGES | HAS_CLASSES,
    .usual_method = METHOD_MIXED,
    .target_unit = "examples",
    .has_held_out = has_held_out,
    .read = read_examples,
    .synthesise = synthesise,
    .resolve = resolve,
    .follow_data = follow_data,
    .choose_defaults = classifier_choose_defaults,
    .follow_weights = classifier_follow_weights,
    .add_loss = class_head,
    .host_bytes = host_bytes,
    .size_batch = size_batch,
    .describe = describe,
    .open = open_feed,
    .close = close_feed,
    .feed = feed_images,
    .evaluate = classifier_evaluate,
    .check_learning = classifier_check_learning,
};
