/* The page: its head, what was run, its contents, and then the sections. */
#include "tools/report/report.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "data/files.h"
#include "tools/report/sections.h"

static void put_head(FILE *to, const char *title)
{
    fputs("<!DOCTYPE html>\n<html lang='en'>\n<head>\n<meta charset='utf-8'/>\n"
          "<meta name='viewport' content='width=device-width, initial-scale=1'/>\n"
          "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src "
          "'unsafe-inline'\"/>\n"
          "<title>heft: ",
          to);
    html_text(to, title);
    fputs("</title>\n<style>\n", to);
    for (const char *const *line = PAGE_STYLE; *line; line++)
        fprintf(to, "%s\n", *line);
    fputs("</style>\n</head>\n", to);
}

/* What all the runs have in common. */
static void put_facts(FILE *to, const Runs *runs)
{
    const ReportRun *run = runs->items;
    while (run < runs->end && !run->memory)
        run++;
    if (run == runs->end)
        return;
    fputs("<p class='facts'>", to);
    if (!runs->models_differ)
        fprintf(to, "<span>%s parameters</span> ", count_text(run->parameters).text);
    if (runs->count == 1 && !runs->inference &&
        integer_in(run->json, "trainable_parameters") != run->parameters)
        fprintf(to, "<span>%s trained</span> ",
                count_text(integer_in(run->json, "trainable_parameters")).text);
    bool may_be_shorter = json_member(run->options, "data") && !json_member(run->json, "image_shape");
    if (!runs->batches_differ && run->batch.text[0])
        fprintf(to, "<span>%s of %s%s</span> ", runs->inference ? "generation" : "batches",
                may_be_shorter ? "up to " : "", run->batch.text);
    if (!runs->ranks_differ && run->ranks > 1)
        fprintf(to, "<span>on each of %lld ranks</span> ", (long long)run->ranks);
    if (!runs->devices_differ && run->device)
        html_wrap(to, "<span>", run->device, "</span>");
    fputs("</p>\n", to);
}

/* Whoever trained a model on their own data asks first whether it learned. */
static bool is_training(const Runs *runs)
{
    const ReportRun *run = runs->items;
    return runs->count == 1 && json_array_size(json_member(run->json, "metrics")) > 0 &&
           json_member(run->options, "data");
}

static void put_learning(FILE *to, const Runs *runs)
{
    section_losses(to, runs);
    section_classes(to, runs);
}

static void put_sections(FILE *to, const Runs *runs)
{
    if (is_training(runs))
        put_learning(to, runs);
    section_sweep(to, runs);
    section_bars(to, runs);
    section_kinds(to, runs);
    section_step(to, runs);
    section_tensors(to, runs);
    if (!is_training(runs))
        put_learning(to, runs);
}

static void put_page(FILE *to, const char *title, const Runs *runs, const char *sections)
{
    put_head(to, title);
    fprintf(to, "<body>\n<header>\n<p class='brand'>heft " HEFT_VERSION " %s report</p>\n<h1>",
            is_training(runs) ? "training" : "memory");
    html_text(to, title);
    fputs("</h1>\n", to);
    put_facts(to, runs);
    html_contents(to, sections);
    fprintf(to, "</header>\n%s</body>\n</html>\n", sections);
}

/* Whether all was written to a stream, which may be null. */
static bool finish(FILE *to)
{
    bool whole = to && !ferror(to);
    return to && fclose(to) == 0 && whole;
}

/* The sections are made first, since the contents list names those that had something to show. */
static bool render(const char *title, const Runs *runs, char **page, size_t *size)
{
    AUTO_FREE char *sections = NULL;
    FILE *to = open_memstream(&sections, size);
    if (to)
        put_sections(to, runs);
    if (!finish(to))
        return false;
    to = open_memstream(page, size);
    if (to)
        put_page(to, title, runs, sections);
    return finish(to);
}

/* In the C locale, since a decimal comma would break every drawing. */
static bool render_plainly(const char *title, const json_t *array, char **page, size_t *size)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return false;
    locale_t before = uselocale(plain);
    Runs runs = runs_read(array);
    bool is_done = render(title, &runs, page, size);
    free(runs.items);
    uselocale(before);
    freelocale(plain);
    return is_done;
}

Status report_write(const char *path, const char *title, const json_t *runs)
{
    char *page = NULL;
    size_t size = 0;
    Status status = render_plainly(title, runs, &page, &size)
                        ? file_write(path, page, size)
                        : FAIL("%s: cannot make it: %s", path, strerror(errno));
    free(page);
    return status;
}
