/* MNIST's format, plain or gzipped: a file of images, and one of labels whose name follows from it. */
#include <errno.h>
#include <stdlib.h>
#include <zlib.h>

#include "data/files.h"
#include "data/image/byte_order.h"
#include "data/image/image_packs.h"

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
    IdxFile file = {0};
    bool holds = file_bytes(path) > 0 && idx_open(&file, path, 3) == STATUS_OK;
    idx_close(&file);
    return holds;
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
    uint8_t *pixels = host_resize(NULL, image_shape_values(shape), 1), label = 0, highest = 0;
    Status status = STATUS_OK;
    index_add_pack(set, images->path);
    for (int64_t i = 0; i < sizes[0] && status == STATUS_OK; i++) {
        status = read_bytes(images, pixels, image_shape_values(shape));
        if (status == STATUS_OK && labels)
            status = read_bytes(labels, &label, 1);
        if (status == STATUS_OK)
            status = index_add_pixels(set, pixels, shape, labels ? label : NO_IMAGE_CLASS);
        highest = MAX(highest, label);
    }
    free(pixels);
    TRY(status);
    TRY(check_end(images));
    if (!labels)
        return STATUS_OK;
    TRY(check_end(labels));
    return pack_name_classes(set, images->path, "classes.txt", highest + 1);
}

static Status add_labelled_images(ImageSet *set, const IdxFile *images)
{
    Path path = renamed(renamed(images->path, "images", "labels").text, "idx3", "idx1");
    if (!find_either_form(&path, images->path))
        return FAIL("%s: its labels are not beside it; they are found by name, as train-labels-idx1-ubyte is "
                    "for train-images-idx3-ubyte",
                    images->path);
    IdxFile labels;
    Status status = idx_open(&labels, path.text, 1);
    if (status == STATUS_OK)
        status = add_images(set, images, &labels);
    idx_close(&labels);
    return status;
}

static Status idx_add(ImageSet *set, const char *file, bool whole_part, bool labelled)
{
    (void)whole_part; /* a part is one file */
    IdxFile images;
    Status status = idx_open(&images, file, 3);
    if (status == STATUS_OK)
        status = labelled ? add_labelled_images(set, &images) : add_images(set, &images, NULL);
    idx_close(&images);
    return status;
}

const PackFormat idx_format = {idx_find, idx_add};
