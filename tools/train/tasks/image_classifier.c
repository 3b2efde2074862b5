#include "tools/job/classify/image_examples.h"

#include <errno.h>
#include <string.h>

#include "data/dataset/labelled.h"
#include "engine/base/random.h"
#include "engine/base/util.h"
#include "tools/train/setup.h"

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

Status image_examples_open(Job *job, const char *path, ImagePart part, Labelling labelling,
                           Examples *examples)
{
    const Reporter *reporter = job->reporter;
    const char *eval_data = job->options.eval_data.name;
    ImageChoice choice = {part, labelling.mode == LABELS_FOR_TRAINING,
                          .table = job_dataset_options(job, labelling)};
    Path held_out;
    if (choice.for_training && eval_data)
        choice.held_out = image_set_find_part(eval_data, image_part_to_judge(eval_data), &held_out)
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

ImagePart image_part_to_judge(const char *path)
{
    return is_folder(path) && image_set_has_held_out(path) ? IMAGES_HELD_OUT : IMAGES_MAIN;
}

Status image_examples_list(const char *const *paths, int count, const Reporter *reporter, Examples *examples)
{
    TRY(image_set_open_list(paths, count, reporter, &examples->images));
    return number_images(paths[0], (Labelling){LABELS_IGNORED}, reporter, examples);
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

Status image_examples_make_up(int64_t count, ImageShape shape, const Classes *classes, uint64_t seed,
                              Examples *examples)
{
    TRY(write_noise(shape, random_fold_text(seed, "made-up picture"), &examples->made_up));
    Path path = path_format("/proc/self/fd/%d", fileno(examples->made_up));
    TRY(image_set_open_list((const char *[]){path.text}, 1, NULL, &examples->images));
    return dataset_made_up(count, 1, 1, classes, seed, &examples->dataset);
}
