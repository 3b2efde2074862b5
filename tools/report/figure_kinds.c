/* The bars again, as numbers, and what each kind of memory is. */
#include "tools/report/figures.h"

const Part PARTS[PART_COUNT] = {
    {"weights", "The parameters, in the format that the model computes with."},
    {"master", "An fp32 copy of each trained 16-bit parameter, so that small updates are not rounded away."},
    {"gradients", "One number for each trained parameter. A frozen parameter has none."},
    {"optimizer", "What the update rule remembers. Adam keeps two numbers for each trained parameter."},
    {"activations",
     "Inputs, and the results that later operations need. They grow with the size of a batch."},
    {"workspace", "Scratch space that one operation uses and gives back."},
    {"padding", "Alignment, and gaps that no tensor could fill."},
    {"overhead", "Outside the plan, and so an estimate: the program, its libraries and a GPU's context."},
    {"host", "Whatever is offloaded to the computer's own memory. On a GPU it is not part of the peak."},
};

static void put_cell(FILE *to, const ReportRun *run, int64_t bytes, int span)
{
    fprintf(to, span > 1 ? "<td class='span' colspan='%d'>" : "<td>", span);
    if (bytes > 0)
        fprintf(to, "%s<small>%.2f</small></td>", bytes_figure(bytes).text,
                (double)bytes / (double)MAX(run->parameters, 1));
    else
        fputs(NO_FIGURE "</td>", to);
}

static void put_planned(FILE *to, const ReportRun *run, const bool *used)
{
    fputs("<tr class='planned again'><td class='wide'>planned</td>", to);
    for (int part = 0; part < PART_COUNT; part++)
        if (used[part])
            put_cell(to, run, run_bytes(run, PARTS[part].name), 1);
    fputs("</tr>\n", to);
}

/* Only whole regions can be measured. The arena's figure spans its parts, and the overhead is the rest. */
static void put_measured(FILE *to, const ReportRun *run, const json_t *regions, const bool *used)
{
    fprintf(to, "<tr class='again'><td class='wide'>%s</td>",
            run_is_simulated(run) ? "simulated" : "measured");
    int64_t host = integer_in(regions, region_name(REGION_HOST));
    int64_t left = run_bytes(run, "measured") - (run_host_beside(run) ? 0 : host);
    for (Region region = 0; region < REGION_HOST; region++) {
        int64_t bytes = integer_in(regions, region_name(region));
        int span = region == REGION_ARENA ? used[KIND_ACTIVATIONS] + used[KIND_WORKSPACE] + used[PART_PADDING]
                                          : used[region];
        if (span > 0)
            put_cell(to, run, bytes, span);
        left -= bytes;
    }
    if (used[PART_OVERHEAD])
        put_cell(to, run, left, 1);
    if (used[PART_HOST])
        put_cell(to, run, host, 1);
    fputs("</tr>\n", to);
}

static void put_rows(FILE *to, const Runs *runs, const ReportRun *run, const bool *used)
{
    int columns = 1;
    for (int part = 0; part < PART_COUNT; part++)
        columns += used[part];
    fprintf(to, "<tbody>\n<tr><td class='wide' colspan='%d'>", columns);
    html_run_label(to, runs, run);
    fputs("</td></tr>\n", to);
    put_planned(to, run, used);
    const json_t *regions = json_member(run->memory, "measured_regions");
    if (regions)
        put_measured(to, run, regions, used);
    fputs("</tbody>\n", to);
}

static void put_meanings(FILE *to, const bool *used)
{
    fputs("<dl>\n", to);
    for (int part = 0; part < PART_COUNT; part++) {
        if (!used[part])
            continue;
        fputs("<div><dt>", to);
        html_kind(to, PARTS[part].name);
        fprintf(to, "</dt><dd>%s</dd></div>\n", PARTS[part].meaning);
    }
    fputs("</dl>\n", to);
}

void figure_kinds(FILE *to, const Runs *runs)
{
    bool used[PART_COUNT] = {false}, any = false;
    for (int i = 0; i < runs->count; i++)
        for (int part = 0; part < PART_COUNT; part++)
            if (run_bytes(&runs->items[i], PARTS[part].name) > 0)
                any = used[part] = true;
    if (!any)
        return;
    html_section(
        to, "kinds", "Kind by kind",
        "The bars as numbers, with the bytes a parameter under each. A number takes 4 bytes in fp32, 2 in "
        "bf16 or fp16, and about half a byte in NF4. Every method is a choice of which kinds to keep, for "
        "which parameters, and how wide.");
    fputs("<div class='scroll'><table class='kinds'>\n<thead><tr><th class='wide'></th>", to);
    for (int part = 0; part < PART_COUNT; part++) {
        if (!used[part])
            continue;
        fputs("<th>", to);
        html_kind(to, PARTS[part].name);
        fputs("</th>", to);
    }
    fputs("</tr></thead>\n", to);
    for (int i = 0; i < runs->count; i++)
        if (runs->items[i].memory)
            put_rows(to, runs, &runs->items[i], used);
    fputs("</table></div>\n", to);
    put_meanings(to, used);
    fputs("</section>\n", to);
}
