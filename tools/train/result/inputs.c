#include "tools/train/result/inputs.h"

#include <string.h>

#include "data/formats/data_files.h"

/* Whether the command may replace or remove this name at the folder's top, with all that it holds. */
static bool may_remove(const OutFolder *out, const char *name)
{
    if (out_has_result_name(out, name))
        return true;
    if (!out->of_run)
        return false;
    if (text_ends_with(name, CARD_FILE))
        return text_equal(name, checksummed_name(out->path.text, CARD_FILE, "").text);
    return text_equal(name, RUN_DRAFT) || text_equal(name, RUN_MOVING) || checkpoint_step_in_name(name, "") ||
           checkpoint_step_in_name(name, DAMAGED_ENDING) || checkpoint_step_in_name(name, REPLACED_ENDING);
}

static bool lies_in_removed(const OutFolder *out, Path path)
{
    for (; strlen(path.text) > 1; path = path_parent(path.text))
        if (may_remove(out, path_name(path.text)) && same_file(path_parent(path.text).text, out->path.text))
            return true;
    return false;
}

/* Whether `path` would be lost, or what that links to. */
static bool is_lost(const OutFolder *out, const char *path)
{
    Path link = path_join(path_resolved(path_parent(path).text).text, path_name(path));
    bool names_itself = !text_equal(path_name(path), "..");
    return lies_in_removed(out, path_resolved(path)) || (names_itself && lies_in_removed(out, link));
}

/* `path` may be null or empty. */
static Status spare(const OutFolder *out, const char *option, const char *path)
{
    if (!path || !path[0] || !is_lost(out, path))
        return STATUS_OK;
    return FAIL("%s is an input (--%s), and writing to %s would replace or remove it; move it, or choose "
                "another --out",
                path, option, out->path.text);
}

/* A fault in a folder is left for its reader to report. */
static Status spare_data(const OutFolder *out, const char *option, const StringList *paths,
                         bool searches_folders)
{
    for (int64_t i = 0; i < paths->count; i++)
        TRY(spare(out, option, paths->items[i]));
    if (!searches_folders)
        return STATUS_OK;
    StringList files = {0};
    find_data_files(paths, NULL, &files);
    Status status = spare_data(out, option, &files, false);
    string_list_free(&files);
    return status;
}

typedef struct {
    const OutFolder *out;
    const char *option, *folder;
} ModelFolder;

static Status spare_model_file(const void *context, const char *name)
{
    const ModelFolder *model = context;
    bool is_read = is_result_file(name) || text_ends_with(name, ".safetensors");
    return is_read ? spare(model->out, model->option, path_join(model->folder, name).text) : STATUS_OK;
}

static Status spare_model(const OutFolder *out, const char *option, const Place *place)
{
    const char *folder = place->folder.text;
    if (!folder[0] || same_file(folder, out->path.text))
        return STATUS_OK;
    TRY(spare(out, option, folder));
    return folder_each(folder, spare_model_file, &(ModelFolder){out, option, folder});
}

Status inputs_check_spared(const OutFolder *out, const Options *o, const Source *source)
{
    if (!is_folder(out->path.text))
        return STATUS_OK;
    bool has_text = source && !source->config.takes_images;
    TRY(spare_data(out, "data", &o->data.list, has_text));
    TRY(spare_data(out, "eval-data", &o->eval_data.list, has_text));
    TRY(spare(out, "config", o->config));
    const char *template = o->chat_template;
    if (template && !text_equal(path_name(template), CHAT_TEMPLATE_FILE)) /* which a result writes back */
        TRY(spare(out, "chat-template", template));
    if (!source)
        return STATUS_OK;
    if (!source->base.folder.text[0] && !source_is_preset(source))
        TRY(spare(out, "model", source->name.text));
    TRY(spare_model(out, "model", &source->base));
    return spare_model(out, o->adapter ? "adapter" : "model", &source->adapter);
}

Status inputs_check_weights_spared(const OutFolder *out, const WeightFiles *files)
{
    const char *checked = NULL;
    for (int i = 0; i < weight_files_count(files); i++) {
        const char *path = weight_files_at(files, i)->path;
        if (!text_equal(path, checked) && is_lost(out, path))
            return FAIL("%s holds the model that is being exported (%s links to it); choose another --out",
                        out->path.text, path);
        checked = path;
    }
    return STATUS_OK;
}
