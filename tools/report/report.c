/* The page: its head, what was run and where its figures come from, and then the sections. */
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
    if (!runs->batches_differ && run->batch.text[0])
        fprintf(to, "<span>%s %s</span> ", runs->inference ? "generation of" : "batches of", run->batch.text);
    if (!runs->ranks_differ && run->ranks > 1)
        fprintf(to, "<span>on each of %lld ranks</span> ", (long long)run->ranks);
    if (!runs->devices_differ && run->device)
        html_wrap(to, "<span>", run->device, "</span>");
    fputs("</p>\n", to);
}

static const char *measured_source(const ReportRun *run)
{
    if (run_is_simulated(run))
        return "<b class='bad'>Simulated</b> figures were not measured on a GPU: they come from a simulator";
    if (run->device && text_starts_with(run->device, "CPU"))
        return "<b>Measured</b> memory is what the operating system saw resident in a real run";
    return "<b>Measured</b> memory is what the driver saw in use in a real run";
}

static void put_sources(FILE *to, const Runs *runs)
{
    fputs("<div class='sources'>\n<p><b>Planned</b> memory comes from the memory plan, which places every "
          "tensor before anything runs. <b>Predicted</b> adds the expected overhead.</p>\n",
          to);
    if (runs->several_ranks)
        fputs("<p>Every size is <b>one rank's</b>, and bytes per parameter divide it by the whole model's "
              "parameter count.</p>\n",
              to);
    const ReportRun *described = NULL;
    for (const ReportRun *run = runs->items; run < runs->end; run++) {
        if (run_bytes(run, "measured") == 0 || (described && text_equal(described->device, run->device)))
            continue;
        fprintf(to, "<p>%s (", measured_source(run));
        html_text(to, run->device);
        fputs(").</p>\n", to);
        described = run;
    }
    if (!described)
        fputs("<p><b>No memory was measured</b> for this page, on any device.</p>\n", to);
    fputs("</div>\n", to);
}

static void put_page(FILE *to, const char *title, const json_t *array)
{
    Runs runs = runs_read(array);
    put_head(to, title);
    fputs("<body>\n<header>\n<p class='brand'>heft " HEFT_VERSION " memory report</p>\n<h1>", to);
    html_text(to, title);
    fputs("</h1>\n", to);
    put_facts(to, &runs);
    put_sources(to, &runs);
    fputs("</header>\n", to);
    section_bars(to, &runs);
    section_kinds(to, &runs);
    section_step(to, &runs);
    section_tensors(to, &runs);
    section_losses(to, &runs);
    section_classes(to, &runs);
    fputs("</body>\n</html>\n", to);
    free(runs.items);
}

/* In the C locale, since a decimal comma would break every drawing. */
static bool render(const char *title, const json_t *runs, char **page, size_t *size)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return false;
    locale_t before = uselocale(plain);
    FILE *to = open_memstream(page, size);
    if (to)
        put_page(to, title, runs);
    uselocale(before);
    freelocale(plain);
    bool whole = to && !ferror(to);
    return to && fclose(to) == 0 && whole;
}

Status report_write(const char *path, const char *title, const json_t *runs)
{
    char *page = NULL;
    size_t size = 0;
    Status status = render(title, runs, &page, &size) ? file_write(path, page, size)
                                                      : FAIL("%s: cannot make it: %s", path, strerror(errno));
    free(page);
    return status;
}
