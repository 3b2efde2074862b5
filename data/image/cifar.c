/* CIFAR's binary files: records of a label (CIFAR-100 has a coarse one first) and three 32 x 32 planes. */
#include <errno.h>
#include <stdio.h>

#include "data/image/image_packs.h"

#define SIDE 32
#define PLANE_BYTES ((int64_t)SIDE * SIDE)
#define IMAGE_BYTES (3 * PLANE_BYTES)
#define TRAINING_FILES 5 /* CIFAR-10's */

typedef struct {
    int label_bytes, classes;
    const char *training, *held_out, *names; /* files */
} Edition;

static const Edition CIFAR_10 = {1, 10, "data_batch_1.bin", "test_batch.bin", "batches.meta.txt"};
static const Edition CIFAR_100 = {2, 100, "train.bin", "test.bin", "fine_label_names.txt"};

static bool holds_whole_records(const char *file, const Edition *edition)
{
    return file_bytes(file) % (edition->label_bytes + IMAGE_BYTES) == 0;
}

/* The files have no header. Names decide where they can, so that a truncated file is still known. */
static const Edition *edition_of(const char *file)
{
    const char *name = path_name(file);
    if (!text_ends_with(name, ".bin") || file_bytes(file) == 0)
        return NULL;
    if (text_starts_with(name, "data_batch_") || text_equal(name, CIFAR_10.held_out))
        return &CIFAR_10;
    if (is_file(path_beside(file, CIFAR_100.names).text) || holds_whole_records(file, &CIFAR_100))
        return &CIFAR_100;
    return holds_whole_records(file, &CIFAR_10) ? &CIFAR_10 : NULL;
}

static bool cifar_find(const char *path, ImagePart part, Path *file)
{
    const char *const firsts[] = {CIFAR_10.training, CIFAR_100.training, CIFAR_10.held_out,
                                  CIFAR_100.held_out};
    Path first = path_format("%s", path);
    for (int i = 0; is_folder(path) && i < COUNT_OF(firsts) && !edition_of(first.text); i++)
        first = path_join(path, firsts[i]);
    const Edition *edition = edition_of(first.text);
    if (!edition)
        return false;
    *file = part == IMAGES_MAIN ? first : path_beside(first.text, edition->held_out);
    return part == IMAGES_MAIN || (is_file(file->text) && !same_file(file->text, first.text));
}

static Status add_records(ImageSet *set, const char *file, FILE *stream, const Edition *edition,
                          bool labelled)
{
    int64_t record_bytes = edition->label_bytes + IMAGE_BYTES, count = file_bytes(file) / record_bytes;
    if (!holds_whole_records(file, edition))
        return FAIL(
            "%s: not a whole number of CIFAR-%d records; it is truncated, so copy or download it again", file,
            edition->classes);
    index_add_pack(set, file);
    for (int64_t number = 0; number < count; number++) {
        uint8_t record[2 + IMAGE_BYTES], pixels[IMAGE_BYTES];
        TRY(read_at(fileno(stream), file, record, record_bytes, number * record_bytes));
        const uint8_t *planes = record + edition->label_bytes, label = planes[-1];
        if (label >= edition->classes)
            return FAIL("%s: image %lld has the label %d, so this is not a CIFAR-%d file", file,
                        (long long)number, label, edition->classes);
        for (int i = 0; i < PLANE_BYTES; i++)
            for (int channel = 0; channel < 3; channel++)
                pixels[3 * i + channel] = planes[channel * PLANE_BYTES + i];
        TRY(index_add_pixels(set, pixels, (ImageShape){SIDE, SIDE, 3}, labelled ? label : NO_IMAGE_CLASS));
    }
    return STATUS_OK;
}

static Status add_file(ImageSet *set, const char *file, const Edition *edition, bool labelled)
{
    FILE *stream = fopen(file, "rbe");
    if (!stream)
        return FAIL("%s: cannot open it: %s", file, strerror(errno));
    Status status = add_records(set, file, stream, edition, labelled);
    fclose(stream);
    return status;
}

static Status cifar_add(ImageSet *set, const char *file, bool whole_part, bool labelled)
{
    const Edition *edition = edition_of(file);
    if (!edition)
        return FAIL("%s: not a CIFAR file; copy or download it again", file);
    TRY(add_file(set, file, edition, labelled));
    bool continues = whole_part && text_equal(path_name(file), CIFAR_10.training);
    for (int number = 2; continues && number <= TRAINING_FILES; number++) {
        Path next = path_beside(file, path_format("data_batch_%d.bin", number).text);
        if (is_file(next.text))
            TRY(add_file(set, next.text, edition, labelled));
    }
    return labelled ? pack_name_classes(set, file, edition->names, edition->classes) : STATUS_OK;
}

const PackFormat cifar_format = {cifar_find, cifar_add};
