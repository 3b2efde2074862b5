#include "tools/cli/export/destination.h"

#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "tools/train/result/inputs.h"
#include "tools/train/result/model_card.h"
#include "tools/train/result/out_folder.h"
#include "tools/train/result/owned.h"
#include "tools/train/result/seals.h"

#define DRAFT_FOLDER ".exporting"
#define GGUF_ENDING ".gguf"
#define SMALL_FILES (32 * MIB) /* room for a large tokenizer's */

bool names_gguf_file(const char *out)
{
    size_t length = strlen(out), ending = strlen(GGUF_ENDING);
    return length >= ending && strcasecmp(out + length - ending, GGUF_ENDING) == 0 && !is_folder(out);
}

Status destination_choose(const char *out, bool as_gguf, bool overwrite, Destination *d)
{
    d->overwrite = overwrite;
    if (names_gguf_file(out)) {
        const char *name = path_name(out);
        d->folder = path_parent(out);
        d->file = path_format("%s", name);
        d->title = path_format("%.*s", (int)(strlen(name) - strlen(GGUF_ENDING)), name);
    } else {
        d->folder = path_format("%s", out);
        d->file = path_format("%s", as_gguf ? "model" GGUF_ENDING : "");
        d->title = path_resolved_name(out);
    }
    return folder_check_writable(d->folder.text);
}

static bool is_replaced(const void *destination, const char *name)
{
    const Destination *d = destination;
    return d->file.text[0] ? text_equal(name, d->file.text) : is_result_file(name);
}

/* A GGUF file is replaced by name, and a folder's files only if heft wrote them. */
static bool is_earlier(const Destination *d, const char *name)
{
    const char *folder = d->folder.text;
    return is_replaced(d, name) &&
           (d->file.text[0] || owned_file(folder, path_join(folder, SUMMARY_FILE).text, name));
}

static Status refuse_existing(const void *destination, const char *name)
{
    const Destination *d = destination;
    Path path = path_join(d->folder.text, name), next = destination_draft(d, name);
    if (!is_replaced(d, name))
        return STATUS_OK;
    if (is_folder(path.text) && !text_equal(name, MORE_TEMPLATES))
        return FAIL("%s is a folder; choose another --out", path.text);
    if (!is_earlier(d, name)) {
        bool clashes = d->drafting && path_exists(next.text) && !same_contents(path.text, next.text);
        return clashes || is_weights_file(name) ? owned_refuse(path.text) : STATUS_OK;
    }
    return d->overwrite
               ? STATUS_OK
               : FAIL(
                     "%s already holds a result (%s); choose another --out, or add --overwrite to replace it",
                     d->folder.text, name);
}

Status destination_check(const Destination *d, const Source *source)
{
    const char *folder = d->folder.text;
    if (!d->file.text[0] &&
        (same_file(folder, source->base.folder.text) || same_file(folder, source->adapter.folder.text)))
        return FAIL("%s holds the model that is being exported; choose another --out", folder);
    return folder_each(folder, refuse_existing, d);
}

static Clearing clearing_of(const Destination *d)
{
    return (Clearing){d->folder.text, is_replaced, d};
}

Status destination_spare_inputs(const Destination *d, const Options *options)
{
    return inputs_check_spared(options, NULL, clearing_of(d));
}

Status destination_spare_weights(const Destination *d, const WeightFiles *files)
{
    const char *checked = NULL;
    for (int i = 0; i < weight_files_count(files); i++) {
        const char *path = weight_files_at(files, i)->path;
        if (!text_equal(path, checked) && clearing_takes(clearing_of(d), path))
            return FAIL("%s holds the model that is being exported (%s links to it); choose another --out",
                        d->folder.text, path);
        checked = path;
    }
    return STATUS_OK;
}

Path destination_draft(const Destination *d, const char *name)
{
    return path_format("%s/" DRAFT_FOLDER "/%s", d->folder.text, name);
}

Status destination_begin(Destination *d, int64_t bytes)
{
    const char *folder = d->folder.text;
    Path draft = path_join(folder, DRAFT_FOLDER);
    d->made_folder = !is_folder(folder);
    TRY(folder_make(folder));
    TRY(folder_lock(folder, &d->lock));
    d->drafting = true;
    if (is_folder(draft.text)) /* of an export that was killed */
        TRY(path_remove(draft.text));
    int64_t needed = bytes + MIN(bytes, SMALL_FILES), available = folder_free_bytes(folder);
    if (needed > available)
        return FAIL(
            "%s: the export needs %lld MiB, and its disk has %lld MiB free; make room, or choose another "
            "--out or a smaller --dtype",
            folder, (long long)divide_up(needed, MIB), (long long)(available / MIB));
    return folder_make(draft.text);
}

/* The file without which the rest is no model. */
static const char *key_file(const Destination *d)
{
    return d->file.text[0] ? d->file.text : MODEL_CONFIG;
}

typedef struct {
    const Destination *destination;
    PathList *paths;
} Earlier;

static Status list_if_earlier(const void *context, const char *name)
{
    const Earlier *earlier = context;
    if (is_earlier(earlier->destination, name))
        path_list_add(earlier->paths, path_join(earlier->destination->folder.text, name).text);
    return STATUS_OK;
}

/* All are listed first, since some of them show that the others are heft's. */
static Status remove_earlier(const Destination *d)
{
    PathList paths = {0};
    Status status = folder_each(d->folder.text, list_if_earlier, &(Earlier){d, &paths});
    for (int64_t i = 0; status == STATUS_OK && i < paths.count; i++)
        status = path_remove(paths.items[i]);
    path_list_free(&paths);
    return status;
}

static Status move_up(const Destination *d, const char *name)
{
    return path_move(destination_draft(d, name).text, path_join(d->folder.text, name).text);
}

static Status move_up_unless_key(const void *destination, const char *name)
{
    return text_equal(name, key_file(destination)) ? STATUS_OK : move_up(destination, name);
}

/* The old files go first and config.json comes last, so no mixture of two results loads. */
static Status move_into_place(const Destination *d)
{
    if (!d->file.text[0])
        TRY(remove_earlier(d));
    TRY(folder_each(destination_draft(d, "").text, move_up_unless_key, d));
    TRY(move_up(d, key_file(d)));
    return path_sync(d->folder.text);
}

Status destination_finish(Destination *d, const Source *source)
{
    Path draft = path_join(d->folder.text, DRAFT_FOLDER);
    TRY(destination_check(d, source)); /* again, since the folder was not yet taken the first time */
    if (!d->file.text[0])
        TRY(owned_list_in_card(draft.text, sealed_name(d->folder.text, CARD_FILE, "").text));
    TRY(folder_sync(draft.text));
    d->drafting = d->made_folder = false;
    if (move_into_place(d) != STATUS_OK)
        return FAIL("%s; the export is whole, so move the rest of %s up yourself", status_message(),
                    draft.text);
    return path_remove(draft.text);
}

void destination_close(Destination *d)
{
    Path draft = path_join(d->folder.text, DRAFT_FOLDER);
    if (d->drafting && is_folder(draft.text))
        path_remove(draft.text);
    if (d->drafting && d->made_folder)
        rmdir(d->folder.text);
    if (d->lock > 0)
        close(d->lock);
}
