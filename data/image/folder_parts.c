/* Tells a set's splits, such as train/ and val/, from its classes. */
#include <ctype.h>

#include "data/image/image_index.h"

/* In order of preference, and in any case of letters. */
static const char *const TRAINING_NAMES[] = {"train", "training", NULL};
static const char *const HELD_OUT_NAMES[] = {"val",        "valid", "validation", "dev", "eval",
                                             "evaluation", "test",  "testing",    NULL};

bool is_training_name(const char *name)
{
    return text_is_among_any_case(name, TRAINING_NAMES);
}

bool is_held_out_name(const char *name)
{
    return text_is_among_any_case(name, HELD_OUT_NAMES);
}

static Path lower_case(const char *name)
{
    Path lower = path_format("%s", name);
    for (char *at = lower.text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return lower;
}

/* As listing_next(), of folders only, and with the path too. */
static const char *next_folder(FolderListing *listing, Path *folder)
{
    for (const char *name; (name = listing_next(listing));) {
        *folder = path_join(listing->folder, name);
        if (is_folder(folder->text))
            return name;
    }
    return NULL;
}

bool holds_folders(const char *folder)
{
    AUTO(listing_close) FolderListing listing = {folder};
    return next_folder(&listing, &(Path){""}) != NULL;
}

static bool holds_images(const char *folder)
{
    AUTO(listing_close) FolderListing listing = {folder};
    bool found = false, is_image;
    for (const char *name; !found && (name = listing_next(&listing));) {
        Path path = path_join(folder, name);
        ImageFile file;
        found = is_file(path.text) && image_file_scan(path.text, &file, &is_image) == STATUS_OK;
    }
    return found;
}

/* Whether both hold a folder of one name, in any case of letters. */
static bool share_a_class(const char *first, const char *second)
{
    json_auto_t *names = NULL;
    AUTO(listing_close) FolderListing ours = {first}, theirs = {second};
    Path folder;
    for (const char *name; (name = next_folder(&ours, &folder));)
        json_set_add(&names, lower_case(name).text);
    for (const char *name; (name = next_folder(&theirs, &folder));)
        if (json_object_get(names, lower_case(name).text))
            return true;
    return false;
}

bool folders_repeat_inside(const char *path)
{
    AUTO(listing_close) FolderListing listing = {path};
    Path first, other;
    bool repeat = next_folder(&listing, &first) && !holds_images(first.text);
    while (repeat && next_folder(&listing, &other))
        repeat = !holds_images(other.text) && share_a_class(first.text, other.text);
    return repeat;
}

bool holds_siblings(const char *root, const char *name)
{
    Path folder = path_join(root, name), inner;
    if (holds_images(folder.text))
        return false;
    AUTO(listing_close) FolderListing listing = {folder.text};
    bool found = false;
    for (const char *other; !found && (other = next_folder(&listing, &inner));)
        found = !text_equal(other, name) && holds_images(path_join(root, other).text);
    return found;
}

typedef struct {
    const char *const *names;
    bool within;          /* the name may be part of a longer one, as in seg_train */
    const char *training; /* the part that it must share a class with, or null */
    bool listed;          /* a metadata file beside the parts gives the classes */
} Wanted;

/* With no metadata file, a train/ of pictures is a class, and a test/ of pictures has no labels. */
static bool is_wanted(const char *folder, Wanted wanted)
{
    if (wanted.within && holds_images(folder))
        return false;
    if (!wanted.within && (wanted.listed || metadata_find(folder, &(Path){""})))
        return true;
    return wanted.training ? !text_equal(folder, wanted.training) && share_a_class(wanted.training, folder)
                           : holds_folders(folder);
}

static bool find_named_part(const char *path, Wanted wanted, Path *folder)
{
    bool found = false;
    for (const char *const *word = wanted.names; *word && !found; word++) {
        AUTO(listing_close) FolderListing listing = {path};
        for (const char *name; !found && (name = listing_next(&listing));) {
            Path lower = lower_case(name);
            if (wanted.within ? !strstr(lower.text, *word) : !text_equal(lower.text, *word))
                continue;
            *folder = path_join(path, name);
            Path doubled = path_join(folder->text, name); /* as unpacking an archive may leave it */
            if (wanted.within && holds_folders(doubled.text))
                *folder = doubled;
            found = is_wanted(folder->text, wanted);
        }
    }
    return found;
}

static bool find_held_out(const char *path, const char *training, Path *folder)
{
    bool has_parts = !text_equal(path, training), listed = has_parts && metadata_find(path, &(Path){""});
    return find_named_part(path, (Wanted){HELD_OUT_NAMES, false, training, listed}, folder) ||
           (has_parts && find_named_part(path, (Wanted){HELD_OUT_NAMES, true, training}, folder));
}

/* A longer name may be a class's, as trainers/ is, so it counts only with a held-out part to match. */
static bool find_training(const char *path, Path *folder)
{
    bool listed = metadata_find(path, &(Path){""}) &&
                  find_named_part(path, (Wanted){HELD_OUT_NAMES, .listed = true}, folder);
    return find_named_part(path, (Wanted){TRAINING_NAMES, .listed = listed}, folder) ||
           (find_named_part(path, (Wanted){TRAINING_NAMES, true}, folder) &&
            find_held_out(path, folder->text, &(Path){""}));
}

bool folders_find_part(const char *path, ImagePart part, Path *folder)
{
    Path training;
    if (!find_training(path, &training))
        training = path_format("%s", path);
    if (part == IMAGES_HELD_OUT)
        return find_held_out(path, training.text, folder);
    *folder = training;
    return true;
}

bool lies_in(const char *path, const char *folder)
{
    return text_starts_with(path_join(path, "").text, path_join(folder, "").text);
}

Status note_unused_folders(const char *path, const char *training, const Reporter *reporter)
{
    Path held_out, folder;
    bool has_held_out = find_held_out(path, training, &held_out);
    AUTO(listing_close) FolderListing listing = {path};
    for (const char *name; (name = next_folder(&listing, &folder));) {
        if (lies_in(training, folder.text) || (has_held_out && lies_in(held_out.text, folder.text)))
            continue;
        if (!is_held_out_name(name))
            report_note(reporter, "%s: not used, since the classes are the folders in %s", folder.text,
                        training);
        else if (!holds_folders(folder.text))
            report_note(reporter, "%s: not used, since it has no class folders", folder.text);
        else if (!share_a_class(training, folder.text))
            report_warning(reporter, "%s: not used, since it shares no class with %s", folder.text, training);
    }
    return listing.status;
}
