#include "tools/train/result/inputs.h"

#include <string.h>

#include "data/dataset/data_files.h"
#include "tools/train/result/owned.h"

static bool lies_in_taken(Clearing c, Path path)
{
    for (; strlen(path.text) > 1; path = path_parent(path.text))
        if (c.takes(c.context, path_name(path.text)) && same_file(path_parent(path.text).text, c.folder))
            return true;
    return false;
}

bool clearing_takes(Clearing c, const char *path)
{
    Path link = path_join(path_resolved(path_parent(path).text).text, path_name(path));
    bool names_itself = !text_equal(path_name(path), "..");
    return lies_in_taken(c, path_resolved(path)) || (names_itself && lies_in_taken(c, link));
}

/* `path` may be null or empty. */
static Status spare(Clearing c, const char *option, const char *path)
{
    if (!path || !path[0] || !clearing_takes(c, path))
        return STATUS_OK;
    return FAIL("%s is an input (--%s), and writing to %s would replace or remove it; move it, or choose "
                "another --out",
                path, option, c.folder);
}

static Status spare_all(Clearing c, const char *option, const PathList *paths)
{
    for (int64_t i = 0; i < paths->count; i++)
        TRY(spare(c, option, paths->items[i]));
    return STATUS_OK;
}

/* A fault in a folder is left for its reader to report. */
static Status spare_data(Clearing c, const char *option, const PathList *paths, bool searches_folders)
{
    TRY(spare_all(c, option, paths));
    PathList files = {0};
    if (searches_folders)
        find_data_files(paths, NULL, &files);
    Status status = spare_all(c, option, &files);
    path_list_free(&files);
    return status;
}

typedef struct {
    Clearing clearing;
    const char *option, *folder;
} ModelFolder;

static Status spare_model_file(const void *context, const char *name)
{
    const ModelFolder *model = context;
    bool is_read = is_result_file(name) || text_ends_with(name, ".safetensors");
    return is_read ? spare(model->clearing, model->option, path_join(model->folder, name).text) : STATUS_OK;
}

static Status spare_model(Clearing c, const char *option, const Place *place)
{
    const char *folder = place->folder.text;
    if (!folder[0] || same_file(folder, c.folder))
        return STATUS_OK;
    TRY(spare(c, option, folder));
    return folder_each(folder, spare_model_file, &(ModelFolder){c, option, folder});
}

Status inputs_check_spared(const Options *o, const Source *source, Clearing c)
{
    if (!is_folder(c.folder))
        return STATUS_OK;
    bool has_text = source && !source->config.takes_images;
    TRY(spare_data(c, "data", &o->data.list, has_text));
    TRY(spare_data(c, "eval-data", &o->eval_data.list, has_text));
    TRY(spare(c, "config", o->config));
    const char *template = o->chat_template;
    if (template && !text_equal(path_name(template), CHAT_TEMPLATE_FILE)) /* which a result writes back */
        TRY(spare(c, "chat-template", template));
    if (!source)
        return STATUS_OK;
    if (!source->base.folder.text[0] && !source_is_preset(source))
        TRY(spare(c, "model", source->name.text));
    TRY(spare_model(c, "model", &source->base));
    return spare_model(c, o->adapter ? "adapter" : "model", &source->adapter);
}
