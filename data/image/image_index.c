#include "data/image/image_index.h"

#include <assert.h>
#include <stdlib.h>

#include "data/files.h"
#include "data/image/picture.h"

#define MAX_CLASSES 100000
#define MAX_SHARED_DECODE_BYTES (512 * MIB)

static void add_to_fingerprint(ImageSet *set, const void *bytes, int64_t size)
{
    set->fingerprint = checksum_add(set->fingerprint, bytes, size);
}

static Status add_entry(ImageSet *set, ImageEntry entry, const void *stored)
{
    if (set->count == INT32_MAX)
        return FAIL("there are more than %d images; train on a part of them", INT32_MAX);
    entry.stored_at = temp_file_size(set->contents);
    TRY(temp_file_append(set->contents, stored, entry.stored_bytes));
    TRY(temp_file_append(set->entries, &entry, sizeof entry));

    ImageShape shape = upright_shape(entry.file.shape, entry.file.orientation);
    if (set->count++ == 0)
        set->shape = shape;
    if (shape.height != set->shape.height || shape.width != set->shape.width)
        set->shape.height = 0;
    set->shape.channels = MAX(set->shape.channels, shape.channels);
    set->max_decode_bytes = MAX(set->max_decode_bytes, entry.file.decode_bytes);
    set->total_decode_bytes += entry.file.decode_bytes;
    int64_t facts[] = {entry.class_number, shape.height, shape.width, entry.file.file_bytes};
    add_to_fingerprint(set, facts, sizeof facts);
    return STATUS_OK;
}

Status index_add_file(ImageSet *set, const char *path, const char *place, const ImageFile *file,
                      int32_t class_number)
{
    add_to_fingerprint(set, place, (int64_t)strlen(place) + 1);
    return add_entry(set, (ImageEntry){*file, class_number, (int32_t)strlen(path) + 1}, path);
}

void index_add_pack(ImageSet *set, const char *path)
{
    ARRAY_PUSH(&set->packs, (Pack){text_copy(path), set->count});
}

Status index_add_pixels(ImageSet *set, const uint8_t *pixels, ImageShape shape, int32_t class_number)
{
    int64_t bytes = image_shape_values(shape);
    add_to_fingerprint(set, pixels, bytes);
    ImageFile file = {.shape = shape, .orientation = 1, .decode_bytes = bytes};
    return add_entry(set, (ImageEntry){file, class_number, (int32_t)bytes}, pixels);
}

Status index_add_class(ImageSet *set, const char *name, const char *source)
{
    json_t *as_json = json_string(name);
    bool is_utf8 = as_json != NULL;
    json_decref(as_json);
    if (!is_utf8)
        return FAIL("%s: a class's name must be UTF-8 text; rename it", source);
    if (set->classes.count == MAX_CLASSES)
        return FAIL("%s: there are more than %d classes; a class is a folder of images", source, MAX_CLASSES);
    ARRAY_PUSH(&set->classes, text_copy(name));
    add_to_fingerprint(set, name, (int64_t)strlen(name) + 1);
    return STATUS_OK;
}

Status index_entry(const ImageSet *set, int32_t image, ImageEntry *entry)
{
    assert(image >= 0 && image < set->count);
    return temp_file_read(set->entries, entry, sizeof *entry, image * (int64_t)sizeof *entry);
}

static Status read_stored(const ImageSet *set, const ImageEntry *entry, void *bytes)
{
    return temp_file_read(set->contents, bytes, entry->stored_bytes, entry->stored_at);
}

Status index_decode(const ImageSet *set, const ImageEntry *entry, uint8_t **pixels, Look *look)
{
    *look = LOOK_PLAIN;
    if (entry->file.file_bytes > 0) {
        Path path;
        TRY(read_stored(set, entry, path.text));
        return image_file_decode(path.text, &entry->file, pixels, look);
    }
    uint8_t *bytes = host_resize(NULL, entry->stored_bytes, 1);
    Status status = read_stored(set, entry, bytes);
    if (status == STATUS_OK)
        *pixels = bytes;
    else
        free(bytes);
    return status;
}

int32_t image_set_count(const ImageSet *set)
{
    return set->count;
}

int64_t image_set_skipped(const ImageSet *set)
{
    return set->skipped;
}

int32_t image_set_class_count(const ImageSet *set)
{
    return (int32_t)set->classes.count;
}

const char *const *image_set_class_names(const ImageSet *set)
{
    return (const char *const *)set->classes.items;
}

bool image_set_numbers_classes(const ImageSet *set)
{
    return set->packs.count > 0;
}

Status image_set_class(const ImageSet *set, int32_t image, int32_t *class_number)
{
    ImageEntry entry;
    TRY(index_entry(set, image, &entry));
    *class_number = entry.class_number;
    return STATUS_OK;
}

Status image_set_name(const ImageSet *set, int32_t image, Path *name)
{
    ImageEntry entry;
    TRY(index_entry(set, image, &entry));
    if (entry.file.file_bytes > 0)
        return read_stored(set, &entry, name->text);
    const Pack *pack = &set->packs.items[set->packs.count - 1];
    while (pack->first > image)
        pack--;
    *name = path_format("%s#%d", pack->path, image - pack->first);
    return STATUS_OK;
}

bool image_set_native_shape(const ImageSet *set, ImageShape *shape)
{
    if (set->shape.height > 0)
        *shape = set->shape;
    return set->shape.height > 0;
}

uint32_t image_set_fingerprint(const ImageSet *set)
{
    return set->fingerprint;
}

int64_t image_set_decode_bytes(const ImageSet *set, int threads)
{
    int64_t usual = divide_up(set->total_decode_bytes, set->count);
    return MAX(set->max_decode_bytes, MIN(threads * usual, MAX_SHARED_DECODE_BYTES));
}
