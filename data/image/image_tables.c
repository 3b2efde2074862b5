/* Parquet files with a column of images and one of labels, as `datasets` writes them. */
#include "data/formats/reader.h"
#include "data/formats/splits.h"
#include "data/image/image_index.h"

#define NAMES_SEARCHED 1000 /* for such a file, so that a folder of pictures is soon told apart */
#define DEPTH_SEARCHED 3

/* ---- Finding them ---- */

static bool is_table(const char *path)
{
    return format_by_name(path) == &PARQUET_FORMAT && !text_equal(path_name(path), "metadata.parquet");
}

/* One that cannot be opened counts, so that its fault is reported. */
static bool may_hold_images(const char *path)
{
    AUTO(location_release) Location at = {path};
    AUTO(reader_close) RecordReader reader = {0};
    return reader_open(&at, (ReadOptions){0}, &reader) != STATUS_OK ||
           json_array_size(reader.file_columns) > 0;
}

static bool search(const char *folder, int depth, int *names_left)
{
    AUTO(listing_close) FolderListing listing = {folder};
    bool found = false;
    for (const char *name; !found && (*names_left)-- > 0 && (name = listing_next(&listing));) {
        Path path = path_join(folder, name);
        found = is_folder(path.text) ? depth < DEPTH_SEARCHED && search(path.text, depth + 1, names_left)
                                     : is_table(name) && may_hold_images(path.text);
    }
    return found;
}

bool tables_lie_at(const char *path)
{
    return is_folder(path) ? search(path, 0, &(int){NAMES_SEARCHED}) : is_table(path);
}

/* The Parquet files of a part, but for those in `held_out`, which may be null. */
static Status choose_tables(const char *path, ImagePart part, const char *held_out, const Reporter *reporter,
                            StringList *tables)
{
    AUTO(string_list_free) StringList paths = {0}, spared = {0}, files = {0};
    string_list_add(&paths, path);
    if (held_out)
        string_list_add(&spared, held_out);
    FileChoice choice = {part == IMAGES_MAIN ? FILES_TO_TRAIN : FILES_HELD_OUT, &spared};
    TRY(choose_data_files(&paths, choice, reporter, &files));
    for (int64_t i = 0; i < files.count; i++) {
        const char *file = files.items[i];
        if (is_table(file) && !(held_out && lies_in(file, held_out) && !lies_in(path, held_out)))
            string_list_add(tables, file);
    }
    return STATUS_OK;
}

bool tables_find_part(const char *path, ImagePart part, Path *file)
{
    AUTO(string_list_free) StringList tables = {0};
    if (choose_tables(path, part, NULL, NULL, &tables) != STATUS_OK || tables.count == 0)
        return false;
    *file = path_format("%s", tables.items[0]);
    return true;
}

/* ---- Reading them ---- */

typedef struct {
    ImageSet *set;
    const ImageChoice *choice;
    const Reporter *reporter;
    Classes *classes; /* the set's, to find by name */
    int64_t unlabelled, held_back;

    /* Of the current file. `label_column` is null where no label is wanted. */
    const char *image_column, *label_column;
    const json_t *names;
} TableScan;

static void scan_release(TableScan *scan)
{
    classes_close(scan->classes);
}

static const char *find_column(const json_t *columns, const char *const *names)
{
    for (; *names; names++)
        for (size_t i = 0; i < json_array_size(columns); i++)
            if (keys_match(json_string_value(json_array_get(columns, i)), *names))
                return json_string_value(json_array_get(columns, i));
    return NULL;
}

static Status refuse_columns(const RecordReader *reader, const char *what, const char *remedy)
{
    NameList names = {0};
    for (size_t i = 0; i < json_array_size(reader->columns); i++)
        name_list_add(&names, json_string_value(json_array_get(reader->columns, i)));
    return FAIL_AT(reader->at, "cannot tell which column holds the %s: it has %s; %s", what, names.text,
                   remedy);
}

static Status choose_image_columns(TableScan *scan, const RecordReader *reader)
{
    scan->image_column = json_array_size(reader->file_columns) == 1
                             ? json_string_value(json_array_get(reader->file_columns, 0))
                             : find_column(reader->file_columns, NAMES("image", "img", "jpg", "png"));
    if (!scan->image_column)
        return refuse_columns(reader, "images",
                              "give a file whose column \"image\" holds their files' bytes");
    if (scan->choice->table.labelling.mode == LABELS_IGNORED)
        return STATUS_OK;
    const char *given = scan->choice->table.layout.label_column;
    double number;
    scan->label_column = find_column(
        reader->columns, given ? NAMES(given) : NAMES("label", "labels", "fine_label", "class", "category"));
    if (!scan->label_column && given && read_integer(given, &number) && number >= 1 && number <= INT32_MAX)
        scan->label_column = json_string_value(json_array_get(reader->columns, (size_t)number - 1));
    if (!scan->label_column && !given && json_object_size(reader->class_names) == 1)
        scan->label_column = json_object_iter_key(json_object_iter(reader->class_names));
    if (!scan->label_column)
        return refuse_columns(reader, "label", REMEDY_COLUMN);
    scan->names = json_object_get(reader->class_names, scan->label_column);
    return STATUS_OK;
}

static Status find_class(TableScan *scan, const char *name, const Location *at, int32_t *number)
{
    *number = classes_find(scan->classes, name);
    if (*number != NO_CLASS)
        return STATUS_OK;
    *number = classes_add(scan->classes, name);
    return index_add_class(scan->set, name, location_text(at).text);
}

/* Leaves `*number` alone where the row has no label. */
static Status read_class(TableScan *scan, json_t *row, const Location *at, int32_t *number)
{
    const json_t *value = record_value(row, scan->label_column);
    Cell label = cell_of(value);
    if (cell_is_blank(value) || text_equal(label.text, "-1"))
        return STATUS_OK;
    if (!label.is_whole)
        return FAIL_AT(at, "%s must be one class's name or number; " REMEDY_COLUMN,
                       quoted(scan->label_column).text);
    const char *name = label.text;
    TRY_AT(at, name_class(scan->names, &name));
    return find_class(scan, name, at, number);
}

/* Where a row has only its image's path, that is tried beside the file first. */
static Status add_image(TableScan *scan, json_t *row, const Location *at, int32_t class_number)
{
    const json_t *cell = json_member(row, scan->image_column);
    const json_t *bytes = json_is_object(cell) ? json_member(cell, "bytes") : cell;
    const char *name = json_string_value(json_member(cell, "path"));
    ImageFile file;
    bool is_image;
    if (json_is_string(bytes))
        return index_add_encoded(scan->set, span_of_json(bytes), at, class_number);
    Path path = name ? path_beside(at->path, name) : location_text(at);
    if (name && !is_file(path.text))
        path = path_format("%s", name);
    if (!name)
        status_describe("%s: this row has no image", path.text);
    else if (index_check_file(scan->set, path.text, &file, &is_image) == STATUS_OK)
        return index_add_file(scan->set, path.text, path_name(name), &file, class_number);
    index_skip(scan->set, scan->reporter);
    return STATUS_OK;
}

static Status add_row(TableScan *scan, json_t *row, const Location *at)
{
    if (scan->choice->for_training && split_of_record(row) > SPLIT_TRAIN) {
        scan->held_back++;
        return STATUS_OK;
    }
    int32_t class_number = NO_IMAGE_CLASS;
    if (scan->label_column)
        TRY(read_class(scan, row, at, &class_number));
    if (!scan->label_column || class_number != NO_IMAGE_CLASS)
        return add_image(scan, row, at, class_number);
    scan->unlabelled++;
    return STATUS_OK;
}

static Status add_table(TableScan *scan, const char *path)
{
    AUTO(location_release) Location at = {path, 0, scan->reporter};
    AUTO(reader_close) RecordReader reader = {0};
    TRY(reader_open(&at, (ReadOptions){.keeps_bytes = true}, &reader));
    TRY(choose_image_columns(scan, &reader));
    for (size_t i = 0; i < json_array_size(scan->names); i++)
        TRY(find_class(scan, json_string_value(json_array_get(scan->names, i)), &at, &(int32_t){0}));
    scan->set->numbers_classes |= scan->names != NULL;
    index_add_pack(scan->set, path);
    for (json_auto_t *row = NULL;;) {
        TRY(reader_next(&reader, &row));
        if (!row)
            return STATUS_OK;
        TRY(add_row(scan, row, &at));
    }
}

Status tables_add_part(ImageSet *set, const char *path, const ImageChoice *choice, const Reporter *reporter)
{
    AUTO(string_list_free) StringList chosen = {0};
    AUTO(scan_release) TableScan scan = {set, choice, reporter, classes_create()};
    if (!choice->tables)
        TRY(choose_tables(path, choice->part, choice->held_out, reporter, &chosen));
    const StringList *tables = choice->tables ? choice->tables : &chosen;
    for (int64_t i = 0; i < tables->count; i++)
        TRY(add_table(&scan, tables->items[i]));
    if (scan.unlabelled > 0 && set->count == 0)
        return FAIL(
            "%s: no image has a label, as in a test set whose labels are withheld; give labelled data, "
            "hold some out with --eval-split, or classify these with `heft predict`",
            tables->items[0]);
    if (scan.unlabelled > 0)
        report_warning(reporter, "%s: left out %lld image%s with no label", path, (long long)scan.unlabelled,
                       PLURAL(scan.unlabelled));
    if (scan.held_back > 0)
        report_note(reporter, "%s: keeping %lld row%s out of training, as held-out data", path,
                    (long long)scan.held_back, PLURAL(scan.held_back));
    return STATUS_OK;
}

bool image_set_are_tables(const StringList *paths)
{
    bool all = true;
    for (int64_t i = 0; i < paths->count; i++)
        all &= is_table(paths->items[i]);
    return all;
}
