/* Tells what a path holds, and opens it. image_index.c answers for an open set. */
#include "data/image/image_set.h"

#include <assert.h>

#include "data/image/image_index.h"
#include "data/image/picture.h"

#define MAX_SHARED_DECODE_BYTES (512 * MIB)
#define TRIAL_DECODE_BYTES (256 * MIB)
#define LISTED_FILES 20 /* of those that are skipped */

static void add_to_fingerprint(ImageSet *set, const void *bytes, int64_t size)
{
    set->fingerprint = checksum_add(set->fingerprint, bytes, size);
}

static Status add_entry(ImageSet *set, ImageEntry entry, const void *stored)
{
    if (set->count == INT32_MAX)
        return FAIL("there are more than %d images; train on a part of them", INT32_MAX);
    if (stored) { /* else the caller has stored it */
        entry.stored_at = temp_file_size(set->contents);
        TRY(temp_file_append(set->contents, stored, entry.stored_bytes));
    }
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

/* Only decoding finds every fault. That is too slow for a large set, so a second or so of it is done: enough
 * for a small set, where each image counts. */
static Status check_image(ImageSet *set, const OpenFile *in, ImageFile *file, bool *is_image)
{
    TRY(image_scan(in, file, is_image));
    if (set->total_decode_bytes + file->decode_bytes > TRIAL_DECODE_BYTES)
        return STATUS_OK;
    uint8_t *pixels;
    Look look;
    TRY(image_decode(in, file, &pixels, &look));
    free(pixels);
    set->decoded++;
    if (set->looks[look].count++ == 0)
        set->looks[look].first = set->count;
    return STATUS_OK;
}

Status index_check_file(ImageSet *set, const char *path, ImageFile *file, bool *is_image)
{
    *is_image = named_as_image(path);
    AUTO(file_close) OpenFile in = {0};
    TRY(file_open(path, &in));
    return check_image(set, &in, file, is_image);
}

void index_skip(ImageSet *set, const Reporter *reporter)
{
    if (++set->skipped <= LISTED_FILES)
        report_note(reporter, "skipped %s", status_message());
}

Status index_add_file(ImageSet *set, const char *path, const char *place, const ImageFile *file,
                      int32_t class_number)
{
    add_to_fingerprint(set, place, (int64_t)strlen(place) + 1);
    return add_entry(set, (ImageEntry){*file, class_number, (int32_t)strlen(path) + 1}, path);
}

void index_add_pack(ImageSet *set, const char *path)
{
    string_list_add(&set->packs, path);
    set->pack_start = set->count;
}

Status index_add_pixels(ImageSet *set, const uint8_t *pixels, ImageShape shape, int32_t class_number)
{
    int64_t bytes = image_shape_values(shape);
    add_to_fingerprint(set, pixels, bytes);
    ImageFile file = {.shape = shape, .orientation = 1, .decode_bytes = bytes};
    ImageEntry entry = {file,
                        class_number,
                        (int32_t)bytes,
                        .kind = STORED_PIXELS,
                        .pack = (int32_t)set->packs.count - 1,
                        .number = set->count - set->pack_start};
    return add_entry(set, entry, pixels);
}

static Path packed_name(const ImageSet *set, const ImageEntry *entry)
{
    return path_format("%s#%lld", set->packs.items[entry->pack], (long long)entry->number);
}

static OpenFile stored_file(const ImageSet *set, const ImageEntry *entry, const Path *name)
{
    OpenFile file = temp_file_part(set->contents, entry->stored_at, entry->stored_bytes);
    file.path = name->text;
    return file;
}

Status index_add_encoded(ImageSet *set, Span bytes, const Location *at, int32_t class_number)
{
    ImageEntry entry = {.class_number = class_number,
                        .stored_bytes = (int32_t)bytes.size,
                        .stored_at = temp_file_size(set->contents),
                        .kind = STORED_FILE,
                        .pack = (int32_t)set->packs.count - 1,
                        .number = at->line - 1};
    TRY(temp_file_append(set->contents, bytes.bytes, bytes.size));
    TRY(temp_file_flush(set->contents));
    Path name = packed_name(set, &entry);
    OpenFile in = stored_file(set, &entry, &name);
    if (check_image(set, &in, &entry.file, &(bool){false}) != STATUS_OK) {
        index_skip(set, at->reporter);
        return STATUS_OK;
    }
    add_to_fingerprint(set, bytes.bytes, bytes.size);
    return add_entry(set, entry, NULL);
}

Status index_add_class(ImageSet *set, const char *name, const char *source)
{
    if (!text_is_utf8(name))
        return FAIL("%s: a class's name must be UTF-8 text; rename it", source);
    if (set->classes.count == CLASS_LIMIT)
        return FAIL("%s: there are more than %d classes; a class is a folder of images", source, CLASS_LIMIT);
    string_list_add(&set->classes, name);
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
    if (entry->kind == STORED_FILE) {
        Path name = packed_name(set, entry);
        OpenFile in = stored_file(set, entry, &name);
        return image_decode(&in, &entry->file, pixels, look);
    }
    if (entry->kind == STORED_PATH) {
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
    return set->numbers_classes;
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
    if (entry.kind == STORED_PATH)
        return read_stored(set, &entry, name->text);
    *name = packed_name(set, &entry);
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

/* ---- Opening ---- */

/* The format of the packs at `path`, if it has any. `place` is `path`, or the folder in it where an archive
 * or torchvision puts them. */
static const PackFormat *find_packs(const char *path, Path *place)
{
    static const PackFormat *const formats[] = {&idx_format, &cifar_format};
    static const char *const inner[] = {NULL, "raw", "cifar-10-batches-bin", "cifar-100-binary"};
    for (int i = 0; i < COUNT_OF(inner); i++) {
        *place = inner[i] ? path_join(path, inner[i]) : path_format("%s", path);
        Path file;
        for (int format = 0; format < COUNT_OF(formats); format++)
            if (formats[format]->find(place->text, IMAGES_MAIN, &file))
                return formats[format];
    }
    return NULL;
}

bool image_set_find_part(const char *path, ImagePart part, Path *found)
{
    Path place;
    const PackFormat *format = find_packs(path, &place);
    bool has_part = format                ? format->find(place.text, part, found)
                    : tables_lie_at(path) ? tables_find_part(path, part, found)
                                          : folders_find_part(path, part, found);
    return has_part && (part == IMAGES_HELD_OUT || !text_equal(found->text, path));
}

bool image_set_has_held_out(const char *path)
{
    return image_set_find_part(path, IMAGES_HELD_OUT, &(Path){""});
}

static Status add_part(ImageSet *set, const char *path, const ImageChoice *choice, const Reporter *reporter)
{
    Path place, file;
    const PackFormat *format = find_packs(path, &place);
    if (format && !format->find(place.text, choice->part, &file))
        return FAIL("%s: it has no held-out file (t10k-images-idx3-ubyte, test_batch.bin or test.bin)", path);
    if (format)
        return format->add(set, file.text, is_folder(path), true);
    if (choice->tables || tables_lie_at(path))
        return tables_add_part(set, path, choice, reporter);
    if (is_file(path_join(path, "batches.meta").text) || text_ends_with(path, "cifar-100-python"))
        return FAIL("%s: this is CIFAR's Python version, in pickles; download its binary version", path);
    if (is_folder(path))
        return folders_add_part(set, path, choice, reporter);
    if (!is_file(path))
        return FAIL("%s: there is no such file or folder", path);
    return FAIL("%s: not a set of images; name a folder with a folder for each class, a Parquet file, an IDX "
                "file of images or "
                "a CIFAR binary file, and unpack an archive first",
                path);
}

static Status add_unlabelled(ImageSet *set, const char *path, const Reporter *reporter)
{
    Path place, file;
    const PackFormat *format = find_packs(path, &place);
    if (format && format->find(place.text, IMAGES_MAIN, &file))
        return format->add(set, file.text, is_folder(path), false);
    if (tables_lie_at(path))
        return tables_add_part(set, path, &(ImageChoice){.table.labelling.mode = LABELS_IGNORED}, reporter);
    return folders_add_unlabelled(set, path, reporter);
}

static Status warn_of_blanks(const ImageSet *set, const Reporter *reporter)
{
    static const char *const texts[LOOK_COUNT] = {
        [LOOK_INK] =
            "wholly or partly flat without their transparency. heft lays dark ink on white and light ink on "
            "black; other programs will not see that ink unless you do the same",
        [LOOK_LOW_BYTE] =
            "16-bit with no value above 255, so flat black at their full range. heft takes those "
            "values as 8-bit ones; if they are just dark, convert the set to 8 bits",
        [LOOK_DIM] = "16-bit with no value above 4095, so nearly flat black; scale the set to 8 bits",
        [LOOK_FLAT] = "one flat colour; check that they are not blank by mistake",
    };
    for (Look look = 0; look < LOOK_COUNT; look++) {
        if (!texts[look] || set->looks[look].count == 0)
            continue;
        Path first;
        TRY(image_set_name(set, set->looks[look].first, &first));
        report_warning(reporter, "%s: %d of the %d pictures that were checked, from this one on, are %s",
                       first.text, set->looks[look].count, set->decoded, texts[look]);
    }
    return STATUS_OK;
}

static Status finish(ImageSet *set, const char *name, const Reporter *reporter)
{
    if (set->count == 0)
        return FAIL("%s: no readable image is there; heft reads JPEG, PNG, WebP, GIF, BMP, PGM and PPM",
                    name);
    if (set->skipped > 0)
        report_warning(reporter, "%s: skipped %lld unreadable file%s, and kept %d", name,
                       (long long)set->skipped, PLURAL(set->skipped), set->count);
    TRY(temp_file_flush(set->entries));
    TRY(temp_file_flush(set->contents));
    return warn_of_blanks(set, reporter);
}

static Status create(ImageSet **set)
{
    *set = host_zeroed(1, sizeof **set);
    TRY(temp_file_open(&(*set)->entries));
    return temp_file_open(&(*set)->contents);
}

static Status close_on_failure(Status status, ImageSet **set)
{
    if (status != STATUS_OK) {
        image_set_close(*set);
        *set = NULL;
    }
    return status;
}

Status image_set_open(const char *path, const ImageChoice *choice, const Reporter *reporter, ImageSet **set)
{
    TRY(close_on_failure(create(set), set));
    TRY(close_on_failure(add_part(*set, path, choice, reporter), set));
    Path name = path_format("%s%s", path, choice->part == IMAGES_MAIN ? "" : " (held out)");
    return close_on_failure(finish(*set, name.text, reporter), set);
}

Status image_set_open_list(const char *const *paths, int count, const Reporter *reporter, ImageSet **set)
{
    TRY(close_on_failure(create(set), set));
    for (int i = 0; i < count; i++)
        TRY(close_on_failure(add_unlabelled(*set, paths[i], reporter), set));
    return close_on_failure(finish(*set, count == 1 ? paths[0] : "the inputs", reporter), set);
}

void image_set_close(ImageSet *set)
{
    if (!set)
        return;
    temp_file_close(set->entries);
    temp_file_close(set->contents);
    string_list_free(&set->classes);
    string_list_free(&set->packs);
    free(set);
}
