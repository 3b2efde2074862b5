/* Tells what a path holds, and opens it. image_index.c answers for an open set. */
#include "data/image/image_set.h"

#include <stdlib.h>

#include "data/image/folder_parts.h"
#include "data/image/image_folders.h"
#include "data/image/image_packs.h"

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
    return (format ? format->find(place.text, part, found) : folders_find_part(path, part, found)) &&
           (part == IMAGES_HELD_OUT || !text_equal(found->text, path));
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
    if (is_file(path_join(path, "batches.meta").text) || text_ends_with(path, "cifar-100-python"))
        return FAIL("%s: this is CIFAR's Python version, in pickles; download its binary version", path);
    if (is_folder(path))
        return folders_add_part(set, path, choice, reporter);
    if (!is_file(path))
        return FAIL("%s: there is no such file or folder", path);
    return FAIL(
        "%s: not a set of images; name a folder with a folder for each class, an IDX file of images or "
        "a CIFAR binary file, and unpack an archive first",
        path);
}

static Status add_unlabelled(ImageSet *set, const char *path, const Reporter *reporter)
{
    Path place, file;
    const PackFormat *format = find_packs(path, &place);
    if (format && format->find(place.text, IMAGES_MAIN, &file))
        return format->add(set, file.text, is_folder(path), false);
    return folders_add_unlabelled(set, path, reporter);
}

static Status start(ImageSet *set)
{
    TRY(temp_file_open(&set->entries));
    return temp_file_open(&set->contents);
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
                       (long long)set->skipped, set->skipped == 1 ? "" : "s", set->count);
    TRY(temp_file_flush(set->entries));
    TRY(temp_file_flush(set->contents));
    return warn_of_blanks(set, reporter);
}

static Status hand_over(Status status, ImageSet *made, ImageSet **set)
{
    if (status == STATUS_OK)
        *set = made;
    else
        image_set_close(made);
    return status;
}

Status image_set_open(const char *path, const ImageChoice *choice, const Reporter *reporter, ImageSet **set)
{
    ImageSet *made = host_zeroed(1, sizeof *made);
    Status status = start(made);
    if (status == STATUS_OK)
        status = add_part(made, path, choice, reporter);
    if (status == STATUS_OK)
        status = finish(made, choice->part == IMAGES_MAIN ? path : path_format("%s (held out)", path).text,
                        reporter);
    return hand_over(status, made, set);
}

Status image_set_open_list(const char *const *paths, int count, const Reporter *reporter, ImageSet **set)
{
    ImageSet *made = host_zeroed(1, sizeof *made);
    Status status = start(made);
    for (int i = 0; i < count && status == STATUS_OK; i++)
        status = add_unlabelled(made, paths[i], reporter);
    if (status == STATUS_OK)
        status = finish(made, count == 1 ? paths[0] : "the inputs", reporter);
    return hand_over(status, made, set);
}

void image_set_close(ImageSet *set)
{
    if (!set)
        return;
    temp_file_close(set->entries);
    temp_file_close(set->contents);
    for (int64_t i = 0; i < set->classes.count; i++)
        free(set->classes.items[i]);
    for (int64_t i = 0; i < set->packs.count; i++)
        free(set->packs.items[i].path);
    free(set->classes.items);
    free(set->packs.items);
    free(set);
}
