/* Listing folders, and what works on a whole folder. */
#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#include "data/string_list.h"

#define PAGE_NAMES 16384

static bool is_junk(const char *name)
{
    return name[0] == '.' || text_is_among(name, NAMES("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN",
                                                       "lost+found", "System Volume Information"));
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void keep_only(FolderListing *listing, int64_t count)
{
    while (listing->names.count > count)
        free(listing->names.items[--listing->names.count]);
}

/* Sorts, and returns the page's last name if that leaves some out. */
static const char *cut_to_page(FolderListing *listing, int64_t page)
{
    if (listing->names.count > 1)
        qsort(listing->names.items, listing->names.count, sizeof(char *), compare_names);
    if (listing->names.count <= page)
        return NULL;
    keep_only(listing, page);
    listing->on_last_page = false;
    return listing->names.items[page - 1];
}

/* Loads the first page of the names that come after `after`. */
static Status load_page(FolderListing *listing, const char *after)
{
    keep_only(listing, 0);
    listing->given = 0;
    listing->on_last_page = true;
    DIR *folder = opendir(listing->folder);
    if (!folder)
        return FAIL("%s: cannot list it: %s", listing->folder, strerror(errno));
    int64_t page = listing->page ? listing->page : PAGE_NAMES;
    const char *before = NULL;
    for (const struct dirent *entry; errno = 0, (entry = readdir(folder));) {
        const char *name = entry->d_name;
        bool is_left_out = listing->lists_all ? text_is_among(name, NAMES(".", "..")) : is_junk(name);
        if (strcmp(name, after) > 0 && (!before || strcmp(name, before) < 0) && !is_left_out)
            string_list_add(&listing->names, name);
        if (listing->names.count == 2 * page)
            before = cut_to_page(listing, page);
    }
    Status status = errno ? FAIL("%s: cannot list it: %s", listing->folder, strerror(errno)) : STATUS_OK;
    closedir(folder);
    cut_to_page(listing, page);
    return status;
}

const char *listing_next(FolderListing *listing)
{
    if (listing->given == listing->names.count && !listing->on_last_page && listing->status == STATUS_OK) {
        AUTO_FREE char *after = text_copy(listing->given ? listing->names.items[listing->given - 1] : "");
        listing->status = load_page(listing, after);
    }
    bool ended = listing->status != STATUS_OK || listing->given == listing->names.count;
    return ended ? NULL : listing->names.items[listing->given++];
}

void listing_close(FolderListing *listing)
{
    string_list_free(&listing->names);
}

Status folder_each(const char *folder, Status (*visit)(const void *context, const char *name),
                   const void *context)
{
    AUTO(listing_close) FolderListing listing = {folder, .lists_all = true};
    for (const char *name; is_folder(folder) && (name = listing_next(&listing));)
        TRY(visit(context, name));
    return listing.status;
}

Status folder_sync(const char *folder)
{
    AUTO(listing_close) FolderListing listing = {folder, .lists_all = true};
    for (const char *name; (name = listing_next(&listing));)
        TRY(path_sync(path_join(folder, name).text));
    TRY(listing.status);
    return path_sync(folder);
}

int64_t folder_bytes(const char *folder)
{
    AUTO(listing_close) FolderListing listing = {folder, .lists_all = true};
    int64_t bytes = 0;
    for (const char *name; is_folder(folder) && (name = listing_next(&listing));)
        bytes += file_bytes(path_join(folder, name).text);
    return bytes;
}

Status path_copy(const char *from, const char *to)
{
    if (!is_folder(from))
        return file_copy(from, to);
    TRY(folder_make(to));
    AUTO(listing_close) FolderListing listing = {from, .lists_all = true};
    for (const char *name; (name = listing_next(&listing));)
        TRY(path_copy(path_join(from, name).text, path_join(to, name).text));
    return listing.status;
}

Status folder_make(const char *path)
{
    if (is_folder(path))
        return STATUS_OK;
    Path parent = path_parent(path);
    if (!text_equal(parent.text, path))
        TRY(folder_make(parent.text));
    if (mkdir(path, 0777) != 0) {
        int cause = errno;
        if (!is_folder(path))
            return FAIL("%s: cannot make this folder: %s", path, strerror(cause));
    }
    return STATUS_OK;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

Status path_remove(const char *path)
{
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0 && errno != ENOENT)
        return FAIL("%s: cannot remove it: %s", path, strerror(errno));
    return STATUS_OK;
}
