/* Fills an ImageSet from files and folders. */
#include <strings.h>

#include "data/image/image_index.h"

typedef struct {
    ImageSet *set;
    const Reporter *reporter;
    size_t root_length; /* of the paths' start that is no part of a file's place in the set */
    int32_t class_number;
    const ImageChoice *choice;
    int64_t held_back; /* folders and rows that are named as held out */
    bool listed;       /* some labels came from a metadata file */
} Scan;

/* The folders that led here, innermost first. */
typedef struct Trail {
    const char *folder;
    const struct Trail *outer;
} Trail;

/* What is plainly something else, such as a README, is passed over in silence unless it was asked for. */
static Status add_file(const Scan *scan, const char *path, bool asked_for)
{
    ImageFile file;
    bool is_image;
    if (index_check_file(scan->set, path, &file, &is_image) == STATUS_OK)
        return index_add_file(scan->set, path, path + scan->root_length, &file, scan->class_number);
    if (is_image || asked_for)
        index_skip(scan->set, scan->reporter);
    return STATUS_OK;
}

/* Whether `folder` is a link to a folder on the trail, or to one that holds it. */
static bool leads_back(const char *folder, const Trail *trail)
{
    Path target, passed;
    if (!realpath(folder, target.text))
        return false;
    target = path_join(target.text, "");
    for (; trail; trail = trail->outer)
        if (realpath(trail->folder, passed.text) &&
            text_starts_with(path_join(passed.text, "").text, target.text))
            return true;
    return false;
}

/* Whether it is --eval-data. */
static bool is_spared(const Scan *scan, const char *folder)
{
    return scan->choice->held_out && same_file(folder, scan->choice->held_out);
}

/* Whether a folder or a split of this name stays out of training. It counts those that do. */
static bool holds_back(Scan *scan, const char *name)
{
    bool held = scan->choice->for_training && is_held_out_name(name);
    scan->held_back += held;
    return held;
}

static Status add_tree(Scan *scan, const char *folder, const Trail *outer)
{
    if (leads_back(folder, outer)) {
        report_note(scan->reporter, "%s: not followed, since this link makes a loop", folder);
        return STATUS_OK;
    }
    AUTO(listing_close) FolderListing listing = {folder};
    for (const char *name; (name = listing_next(&listing));) {
        Path path = path_join(folder, name);
        if (!is_folder(path.text))
            TRY(add_file(scan, path.text, false));
        else if (!is_spared(scan, path.text) && !holds_back(scan, name))
            TRY(add_tree(scan, path.text, &(Trail){folder, outer}));
    }
    return listing.status;
}

/* The images that a metadata file lists. */
typedef struct {
    Scan *scan;
    const char *folder; /* those outside it are another part's */
    Classes *labels;    /* the last of the set's classes */
    int64_t rows, unlabelled;
} Listed;

static bool is_held_row(Scan *scan, MetadataRow row)
{
    Path folder = path_format("%s", row.image);
    for (char *slash; (slash = strrchr(folder.text + scan->root_length, '/'));) {
        *slash = '\0';
        if (is_spared(scan, folder.text) || holds_back(scan, path_name(folder.text)))
            return true;
    }
    return holds_back(scan, row.split);
}

static Status add_row(void *context, MetadataRow row)
{
    Listed *listed = context;
    Scan *scan = listed->scan;
    ImageSet *set = scan->set;
    if (!lies_in(row.image, listed->folder))
        return STATUS_OK;
    listed->rows++;
    listed->unlabelled += !*row.label;
    if (!*row.label || is_held_row(scan, row))
        return STATUS_OK;
    int32_t known = classes_find(listed->labels, row.label), before = set->count;
    scan->class_number =
        (int32_t)set->classes.count - (known == NO_CLASS ? 0 : classes_count(listed->labels) - known);
    TRY(add_file(scan, row.image, true));
    if (known != NO_CLASS || set->count == before)
        return STATUS_OK;
    classes_add(listed->labels, row.label);
    return index_add_class(set, row.label, row.image);
}

/* By their names, and not in a held-out folder. */
static int64_t count_images(const char *folder, const Trail *outer)
{
    if (leads_back(folder, outer))
        return 0;
    AUTO(listing_close) FolderListing listing = {folder};
    int64_t count = 0;
    for (const char *name; (name = listing_next(&listing));) {
        Path path = path_join(folder, name);
        if (named_as_image(name))
            count++;
        else if (is_folder(path.text) && !is_held_out_name(name))
            count += count_images(path.text, &(Trail){folder, outer});
    }
    return count;
}

/* Adds `folder`'s images by the metadata file in `place`, if there is one that has labels. */
static Status add_listed(Scan *scan, const char *place, const char *folder, bool *labelled)
{
    Path file;
    *labelled = false;
    if (!metadata_find(place, &file))
        return STATUS_OK;
    Listed listed = {scan, folder, classes_create()};
    Status status =
        metadata_read(file.text, &scan->choice->table, scan->reporter, add_row, &listed, labelled);
    classes_close(listed.labels);
    if (status != STATUS_OK || !*labelled)
        return status;
    if (listed.rows == listed.unlabelled)
        return FAIL("%s: it gives no image in %s a label; add their rows, or remove the file", file.text,
                    folder);
    scan->listed = true;
    report_note(scan->reporter, "%s gives the classes of the images in %s", file.text, folder);
    int64_t missing = listed.unlabelled + MAX(count_images(folder, NULL) - listed.rows, 0);
    if (missing > 0)
        report_warning(scan->reporter,
                       "%s: it has no row, an empty label or -1 for %lld of the images, which are not used",
                       file.text, (long long)missing);
    return STATUS_OK;
}

/* The name of the folder that a file manager would have copied to make this one, or else its own. */
static Path original_name(const char *name)
{
    static const char *const marks[] = {" - Copy", " copy", " (copy)", " (1)", " (2)"};
    for (int i = 0; i < COUNT_OF(marks); i++)
        if (text_ends_with(name, marks[i]))
            return path_format("%.*s", (int)(strlen(name) - strlen(marks[i])), name);
    return path_format("%s", name);
}

static Status check_class(const Scan *scan, const char *root, const char *name)
{
    Path folder = path_join(root, name), original = original_name(name);
    if (!scan->choice->for_training || !is_folder(folder.text))
        return STATUS_OK;
    if (holds_siblings(root, name))
        return FAIL("%s: it holds folders named like the classes beside it, so it may not be a class; move "
                    "it out, or "
                    "give it as --eval-data",
                    folder.text);
    bool may_be_class = strcasecmp(name, "valid") == 0 || strcasecmp(name, "dev") == 0;
    if (is_held_out_name(name) && !may_be_class)
        return FAIL(
            "%s: by its name this is held-out data and not a class; move it out, or rename it if it is one",
            folder.text);
    if (is_held_out_name(name) ||
        (!text_equal(original.text, name) && is_folder(path_join(root, original.text).text)))
        report_warning(scan->reporter, "%s is taken as a class; move it out if it is %s", folder.text,
                       is_held_out_name(name) ? "held-out data" : "a copy");
    return STATUS_OK;
}

static Status add_class(Scan *scan, const char *root, const char *name)
{
    Path folder = path_join(root, name);
    bool is_part =
        is_held_out_name(name) && (holds_siblings(root, name) || metadata_find(folder.text, &(Path){""}));
    if (is_part || is_spared(scan, folder.text)) {
        report_note(scan->reporter, "%s is held-out data, and not a class", folder.text);
        return STATUS_OK;
    }
    bool labelled;
    TRY(add_listed(scan, folder.text, folder.text, &labelled));
    if (labelled)
        return STATUS_OK;
    int32_t before = scan->set->count;
    scan->class_number = (int32_t)scan->set->classes.count;
    TRY(add_tree(scan, folder.text, &(Trail){root}));
    if (scan->set->count == before) {
        report_note(scan->reporter, "%s: no readable image is in it, so it is not a class", folder.text);
        return STATUS_OK;
    }
    return index_add_class(scan->set, name, folder.text);
}

/* Says what is amiss where the folders that were found are unlikely to be the classes that were meant. */
static Status check_layout(const Scan *scan, const char *root, int64_t loose)
{
    const ImageSet *set = scan->set;
    if (loose > 0 && set->count == 0)
        return FAIL(
            "%s: its images have no classes; put each in a folder that is named for its class, or list "
            "them in a metadata.csv with the columns file_name and label",
            root);
    if (loose > 0)
        report_warning(scan->reporter, "%s: %lld image%s in no class's folder, and so not used", root,
                       (long long)loose, loose == 1 ? " is" : "s are");
    int64_t parts = 0;
    for (int64_t i = 0; i < set->classes.count; i++)
        parts += is_training_name(set->classes.items[i]) || is_held_out_name(set->classes.items[i]);
    if (parts > 1 && parts == set->classes.count)
        return FAIL(
            "%s: %s/ and %s/ look like parts, not classes; give train/ a folder for each class, or name "
            "the part to use",
            root, set->classes.items[0], set->classes.items[1]);
    for (int64_t i = 0; i < set->classes.count; i++)
        TRY(check_class(scan, root, set->classes.items[i]));
    if (set->classes.count == 1 && holds_folders(path_join(root, set->classes.items[0]).text))
        report_note(scan->reporter, "%s has only one class; if the classes are the folders in %s, name that",
                    root, path_join(root, set->classes.items[0]).text);
    if (set->classes.count > 1 && folders_repeat_inside(root) && scan->held_back == 0)
        report_warning(
            scan->reporter,
            "%s: %s/ and %s/ are taken as classes, though they hold only folders, with names that repeat; "
            "if those are the classes, name one part, as in --data %s, and another as --eval-data",
            root, set->classes.items[0], set->classes.items[1], path_join(root, set->classes.items[0]).text);
    return STATUS_OK;
}

static Status add_classes(Scan *scan, const char *root)
{
    AUTO(listing_close) FolderListing listing = {root};
    int64_t loose = 0;
    for (const char *name; (name = listing_next(&listing));) {
        Path entry = path_join(root, name);
        ImageFile file;
        bool is_image;
        if (is_folder(entry.text))
            TRY(add_class(scan, root, name));
        else
            loose += image_file_scan(entry.text, &file, &is_image) == STATUS_OK;
    }
    TRY(listing.status);
    return check_layout(scan, root, loose);
}

Status folders_add_part(ImageSet *set, const char *path, const ImageChoice *choice, const Reporter *reporter)
{
    Path root;
    if (!folders_find_part(path, choice->part, &root))
        return FAIL("%s: it has no val/, valid/, validation/ or test/ of its classes", path);
    bool is_part = !text_equal(root.text, path), labelled;
    if (choice->part == IMAGES_MAIN && is_part)
        TRY(note_unused_folders(path, root.text, reporter));
    Scan scan = {set, reporter, strlen(path_join(root.text, "").text), .choice = choice};
    TRY(add_listed(&scan, metadata_find(root.text, &(Path){""}) ? root.text : path, root.text, &labelled));
    if (!labelled)
        TRY(add_classes(&scan, root.text));
    if (choice->for_training && choice->table.layout.label_column && !scan.listed)
        return FAIL_USAGE(
            "--label-column is for a metadata.csv or metadata.jsonl, and %s has none; leave it out",
            root.text);
    if (scan.held_back > 0)
        report_warning(reporter,
                       "%s: %lld folders or rows in it are named as val or test, and are not used; to "
                       "evaluate on them, gather them in a val/ with a folder for each class",
                       root.text, (long long)scan.held_back);
    return STATUS_OK;
}

Status folders_add_unlabelled(ImageSet *set, const char *path, const Reporter *reporter)
{
    Scan scan = {set, reporter, strlen(path), NO_IMAGE_CLASS, &(ImageChoice){IMAGES_MAIN}};
    return is_folder(path) ? add_tree(&scan, path, NULL) : add_file(&scan, path, true);
}
