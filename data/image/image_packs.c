/* Packs: MNIST's IDX files and CIFAR's binary files. */
#include <errno.h>
#include <stdio.h>
#include <zlib.h>

#include "data/encoding.h"
#include "data/image/image_index.h"

#define BLANKS " \t"

/* Blank lines may only end the file, as they do CIFAR's: one among the names would shift the numbers. */
static Status add_named_classes(ImageSet *set, const char *path, char *text)
{
    for (int line = 1; text[strspn(text, BLANKS "\r\n")] != '\0'; line++) {
        char *name = text + strspn(text, BLANKS), *end = name + strcspn(name, "\r\n");
        text = end + (text_starts_with(end, "\r\n") ? 2 : *end != '\0');
        while (end > name && strchr(BLANKS, end[-1]))
            end--;
        *end = '\0';
        if (end == name)
            return FAIL("%s:%d: this line is empty; give each class's name on a line, in order", path, line);
        for (int64_t i = 0; i < set->classes.count; i++)
            if (text_equal(set->classes.items[i], name))
                return FAIL("%s:%d: \"%s\" names two classes; rename one", path, line, name);
        TRY(index_add_class(set, name, path_format("%s:%d", path, line).text));
    }
    return STATUS_OK;
}

/* Names the classes from `names_file` beside the pack, one a line; or, without that, by `count` numbers. */
static Status pack_name_classes(ImageSet *set, const char *pack, const char *names_file, int32_t count)
{
    Path path = path_beside(pack, names_file);
    set->numbers_classes = true;
    if (!is_file(path.text)) {
        for (int32_t i = 0; i < count; i++)
            TRY(index_add_class(set, path_format("%d", i).text, pack));
        return STATUS_OK;
    }
    AUTO_FREE SpanBuffer text = {0};
    TRY(text_file_read(path.text, 64 * KIB, &text));
    TRY(add_named_classes(set, path.text, text.items));
    if (set->classes.count < count)
        return FAIL("%s: it names %lld classes, and %s has %d; give each class's name on a line, in order",
                    path.text, (long long)set->classes.count, pack, count);
    return STATUS_OK;
}

/* ---- CIFAR: records of a label (CIFAR-100 has a coarse one first) and three 32 x 32 planes ---- */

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

static Status add_file(ImageSet *set, const char *file, const Edition *edition, bool labelled)
{
    AUTO(file_close) OpenFile in = {0};
    TRY(file_open(file, &in));
    int64_t record_bytes = edition->label_bytes + IMAGE_BYTES, count = file_bytes(file) / record_bytes;
    if (!holds_whole_records(file, edition))
        return FAIL(
            "%s: not a whole number of CIFAR-%d records; it is truncated, so copy or download it again", file,
            edition->classes);
    index_add_pack(set, file);
    for (int64_t number = 0; number < count; number++) {
        uint8_t record[2 + IMAGE_BYTES], pixels[IMAGE_BYTES];
        TRY(read_at(in.descriptor, file, record, record_bytes, number * record_bytes));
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

/* ---- IDX, plain or gzipped: a file of images, and one of labels whose name follows from it ---- */

#define BYTES_MAGIC 0x800 /* plus the number of dimensions */

typedef struct {
    const char *path;
    gzFile stream;
    int64_t sizes[3];
} IdxFile;

static Status read_bytes(const IdxFile *file, void *bytes, int64_t size)
{
    if (gzread(file->stream, bytes, (unsigned)size) != size)
        return FAIL("%s: it is truncated or damaged, so copy or download it again", file->path);
    return STATUS_OK;
}

/* Close the file whatever this returns. */
static Status idx_open(IdxFile *file, const char *path, int dimensions)
{
    *file = (IdxFile){path, gzopen(path, "rbe")};
    if (!file->stream)
        return FAIL("%s: cannot open it: %s", path, strerror(errno));
    uint8_t number[4];
    TRY(read_bytes(file, number, 4));
    if (big_endian(number, 4) != BYTES_MAGIC + dimensions)
        return FAIL("%s: not an IDX file of %s in bytes", path, dimensions == 1 ? "labels" : "images");
    for (int i = 0; i < dimensions; i++) {
        TRY(read_bytes(file, number, 4));
        file->sizes[i] = big_endian(number, 4);
    }
    return STATUS_OK;
}

static void idx_close(IdxFile *file)
{
    if (file->stream)
        gzclose(file->stream);
}

/* Reading on to the end makes zlib compare its checksum. */
static Status check_end(const IdxFile *file)
{
    int error = Z_OK;
    bool ended = gzgetc(file->stream) < 0;
    gzerror(file->stream, &error);
    if (!ended || error != Z_OK)
        return FAIL("%s: it does not end as it should, so copy or download it again", file->path);
    return STATUS_OK;
}

static bool holds_images(const char *path)
{
    AUTO(idx_close) IdxFile file = {0};
    return file_bytes(path) > 0 && idx_open(&file, path, 3) == STATUS_OK;
}

static Path renamed(const char *path, const char *word, const char *replacement)
{
    const char *at = strstr(path_name(path), word);
    return at ? path_format("%.*s%s%s", (int)(at - path), path, replacement, at + strlen(word))
              : path_format("%s", path);
}

/* Whether the file is there, gzipped or not, and is not `other`. */
static bool find_either_form(Path *path, const char *other)
{
    if (!is_file(path->text))
        *path = text_ends_with(path->text, ".gz")
                    ? path_format("%.*s", (int)strlen(path->text) - 3, path->text)
                    : path_format("%s.gz", path->text);
    return is_file(path->text) && !same_file(path->text, other);
}

/* The first file of images whose name holds `word`. */
static bool find_in_folder(const char *folder, const char *word, Path *file)
{
    AUTO(listing_close) FolderListing listing = {folder};
    bool found = false;
    for (const char *name; !found && (name = listing_next(&listing));)
        if (strstr(name, "idx3") && strstr(name, "ubyte") && strstr(name, word)) {
            *file = path_join(folder, name);
            found = is_file(file->text);
        }
    return found;
}

static bool idx_find(const char *path, ImagePart part, Path *file)
{
    Path images = path_format("%s", path);
    bool found = is_folder(path) ? find_in_folder(path, "train", &images) || find_in_folder(path, "", &images)
                                 : holds_images(path);
    *file = images;
    if (!found || part == IMAGES_MAIN)
        return found;
    *file = renamed(images.text, "train", "t10k");
    if (find_either_form(file, images.text))
        return true;
    *file = renamed(images.text, "train", "test");
    return find_either_form(file, images.text);
}

/* `labels` may be null. */
static Status add_images(ImageSet *set, const IdxFile *images, const IdxFile *labels)
{
    const int64_t *sizes = images->sizes;
    if (MIN(sizes[1], sizes[2]) < 1 || MAX(sizes[1], sizes[2]) > MAX_INPUT_SIDE)
        return FAIL("%s: images of %lld x %lld pixels; a side must be from 1 to %d", images->path,
                    (long long)sizes[2], (long long)sizes[1], MAX_INPUT_SIDE);
    if (labels && labels->sizes[0] != sizes[0])
        return FAIL("%s: it has %lld labels, and %s has %lld images; they are not a pair", labels->path,
                    (long long)labels->sizes[0], images->path, (long long)sizes[0]);
    ImageShape shape = {(int32_t)sizes[1], (int32_t)sizes[2], 1};
    AUTO_FREE uint8_t *pixels = host_resize(NULL, image_shape_values(shape), 1);
    uint8_t label = 0, highest = 0;
    index_add_pack(set, images->path);
    for (int64_t i = 0; i < sizes[0]; i++) {
        TRY(read_bytes(images, pixels, image_shape_values(shape)));
        if (labels)
            TRY(read_bytes(labels, &label, 1));
        TRY(index_add_pixels(set, pixels, shape, labels ? label : NO_IMAGE_CLASS));
        highest = MAX(highest, label);
    }
    TRY(check_end(images));
    if (!labels)
        return STATUS_OK;
    TRY(check_end(labels));
    return pack_name_classes(set, images->path, "classes.txt", highest + 1);
}

static Status idx_add(ImageSet *set, const char *file, bool whole_part, bool labelled)
{
    (void)whole_part; /* a part is one file */
    AUTO(idx_close) IdxFile images = {0}, labels = {0};
    TRY(idx_open(&images, file, 3));
    if (!labelled)
        return add_images(set, &images, NULL);
    Path path = renamed(renamed(file, "images", "labels").text, "idx3", "idx1");
    if (!find_either_form(&path, file))
        return FAIL("%s: its labels are not beside it; they are found by name, as train-labels-idx1-ubyte is "
                    "for train-images-idx3-ubyte",
                    file);
    TRY(idx_open(&labels, path.text, 1));
    return add_images(set, &images, &labels);
}

const PackFormat idx_format = {idx_find, idx_add};
