/* Memory by kind: a stacked bar for each run, and then the same figures as a table. */
#include "tools/report/sections.h"

#define WIDTH 700
#define LEFT 8
#define RIGHT (WIDTH - 48) /* space for half of the last label */
#define BAR_TOP 8
#define BAR_HEIGHT 28
#define TIER_HEIGHT 10
#define TIER_GAP 3
#define FEW_ROWS 4   /* more have the scale below them too */
#define FAR_BUDGET 2 /* times the longest bar: one beyond that would squash the bars, and is left off */

/* The parts of a predicted peak, in the order of a bar: the device's kinds, and then these. The last two
 * are the tiers that tensors are offloaded to. */
enum { PART_PADDING = KIND_HOST, PART_OVERHEAD, PART_HOST, PART_DISK, PART_COUNT };

typedef struct {
    const char *name; /* its key in "memory", and its CSS class */
    const char *meaning;
} Part;

static const Part PARTS[PART_COUNT] = {
    {"weights", "The parameters, in the format that the model computes with."},
    {"master", "An fp32 copy of each trained 16-bit parameter, so that small updates are not rounded away."},
    {"gradients", "One number for each trained parameter. A frozen parameter has none."},
    {"optimizer", "The optimizer's state."},
    {"activations", "Inputs, and the results that later operations need. They grow with the batch size."},
    {"workspace", "Temporary space for a single operation."},
    {"padding", "Alignment, and gaps that no tensor could fill."},
    {"overhead", "An estimate of what is outside the plan: the program, its libraries and the CUDA context."},
    {"host", "Tensors offloaded to the host's RAM. On a GPU it is not part of the peak."},
    {"disk",
     "Tensors offloaded to a file, which is no part of the peak. They pass through buffers in host RAM."},
};

static bool any_run_has(const Runs *runs, const char *key)
{
    for (const ReportRun *run = runs->items; run < runs->end; run++)
        if (run_bytes(run, key) > 0)
            return true;
    return false;
}

/* The bars share one scale. They are a table's rows, so that labels and errors of any length wrap. */
typedef struct {
    FILE *to;
    const Runs *runs;
    Axis axis;
    bool any_bar, any_measured, any_host, any_budget, any_simulated;
} Bars;

static bool shows_budget(const Bars *b, const ReportRun *run)
{
    return run_bytes(run, "budget") > 0 && (double)run_bytes(run, "budget") <= b->axis.high;
}

static Bars bars_for(FILE *to, const Runs *runs)
{
    Bars b = {to, runs, .any_measured = any_run_has(runs, "measured"), .any_host = any_run_has(runs, "host")};
    int64_t longest = 0;
    for (const ReportRun *run = runs->items; run < runs->end; run++) {
        longest = MAX(longest, MAX(run_bytes(run, "predicted"), run_bytes(run, "measured")));
        longest = MAX(longest, MAX(run_bytes_apart(run, "host"), run_bytes_apart(run, "disk")));
        b.any_bar |= run->memory != NULL;
        b.any_simulated |= run_is_simulated(run);
    }
    int64_t most = longest;
    for (const ReportRun *run = runs->items; run < runs->end; run++)
        if (run_bytes(run, "budget") / FAR_BUDGET <= longest)
            most = MAX(most, run_bytes(run, "budget"));
    b.axis = bytes_axis(most, 7, LEFT, RIGHT);
    for (const ReportRun *run = runs->items; run < runs->end; run++)
        b.any_budget |= shows_budget(&b, run);
    return b;
}

static void draw_part(const Bars *b, const char *name, int64_t before, int64_t bytes, double y, double height)
{
    double x = axis_at(&b->axis, (double)before);
    if (bytes > 0)
        svg_rect(b->to, name, x, y, axis_at(&b->axis, (double)(before + bytes)) - x, height);
}

/* A tier that the peak leaves out has a thin bar of its own. */
static void draw_bar(const Bars *b, const ReportRun *run)
{
    int thin = (run_bytes_apart(run, "host") > 0) + (run_bytes_apart(run, "disk") > 0);
    double bottom = BAR_TOP + BAR_HEIGHT, height = bottom + 6 + thin * (TIER_HEIGHT + TIER_GAP);
    svg_open(b->to, WIDTH, height, "planned memory by kind");
    svg_x_grid(b->to, &b->axis, 0, height);
    int64_t sum = 0;
    double below = bottom + TIER_GAP;
    for (const Part *part = PARTS; part < PARTS + PART_COUNT; part++) {
        int64_t bytes = run_bytes(run, part->name);
        if (part >= PARTS + PART_HOST && run_bytes_apart(run, part->name) > 0) {
            draw_part(b, part->name, 0, bytes, below, TIER_HEIGHT);
            below += TIER_HEIGHT + TIER_GAP;
        } else {
            draw_part(b, part->name, sum, bytes, BAR_TOP, BAR_HEIGHT);
            sum += bytes;
        }
    }
    double budget = axis_at(&b->axis, (double)run_bytes(run, "budget"));
    if (shows_budget(b, run)) {
        svg_line(b->to, "halo", budget, 0, budget, bottom + 6);
        svg_line(b->to, "budget", budget, 0, budget, bottom + 6);
    }
    if (run_bytes(run, "measured") > 0)
        fprintf(b->to, "<path class='measured' d='M%.2f,%d l6,-9h-12zv%d'/>\n",
                axis_at(&b->axis, (double)run_bytes(run, "measured")), BAR_TOP + 2, BAR_HEIGHT + 1);
    svg_close(b->to);
}

static void put_prediction(const Bars *b, const ReportRun *run)
{
    int64_t predicted = run_bytes(run, "predicted"), budget = run_bytes(run, "budget");
    fprintf(b->to, "<td><b>%s</b>", bytes_text(predicted).text);
    if (budget > 0)
        fprintf(b->to, predicted > budget ? "<small class='bad'>over %s</small>" : "<small>fits %s</small>",
                bytes_text(budget).text);
    fputs("</td>", b->to);
}

static void put_measurement(const Bars *b, const ReportRun *run)
{
    int64_t measured = run_bytes(run, "measured"), predicted = run_bytes(run, "predicted");
    if (measured > 0 && predicted > 0)
        fprintf(b->to, "<td><b>%s</b><small>&#160;</small></td><td>%+.1f%%<small>&#160;</small></td>",
                bytes_text(measured).text, 100 * (double)(predicted - measured) / (double)measured);
    else
        fputs("<td>" DASH "<small>&#160;</small></td><td></td>", b->to);
}

static void put_figures(const Bars *b, const ReportRun *run)
{
    put_prediction(b, run);
    if (b->any_measured)
        put_measurement(b, run);
    int64_t state = 0, host = run_bytes(run, "host"), disk = run_bytes(run, "disk");
    for (Kind kind = 0; region_of(kind) < REGION_ARENA; kind++)
        state += run_bytes(run, kind_name(kind));
    double parameters = (double)MAX(run->parameters, 1);
    fprintf(b->to, "<td><b>%.2f</b><small>%.2f in total</small></td>", (double)state / parameters,
            (double)run_bytes(run, "predicted") / parameters);
    if (b->any_host) /* as any run that uses a disk has */
        fprintf(b->to, "<td>%s<small>%s</small></td>", host ? bytes_text(host).text : DASH,
                disk ? bytes_text(disk).text : "&#160;");
}

static void put_row(const Bars *b, const ReportRun *run)
{
    bool continues = run > b->runs->items && text_equal(run[-1].method, run->method);
    fprintf(b->to, "<tr class='%s'><td class='wide' colspan='%d'>", continues ? "run again" : "run",
            run->memory ? 1 : 3 + 2 * b->any_measured + b->any_host);
    html_run_label(b->to, b->runs, run);
    if (run->error)
        html_wrap(b->to, "<p class='reason'><b>No result:</b> ", run->error, "</p>");
    if (run->memory)
        draw_bar(b, run);
    fputs("</td>", b->to);
    if (run->memory)
        put_figures(b, run);
    fputs("</tr>\n", b->to);
}

static void put_legend(const Bars *b)
{
    fputs("<p class='legend'>", b->to);
    for (const Part *part = PARTS; part < PARTS + PART_COUNT; part++)
        if (any_run_has(b->runs, part->name))
            html_kind(b->to, part->name);
    if (b->any_measured)
        fprintf(b->to, "<span class='key'><i class='measured'></i>%s peak</span> ",
                b->any_simulated ? "simulated" : "measured");
    if (b->any_budget)
        fputs("<span class='key'><i class='budget'></i>budget</span>", b->to);
    fputs("</p>\n", b->to);
}

static const char *lesson_for(const Runs *runs)
{
    if (runs->inference)
        return "Each bar is the <em>planned</em> memory of generation, with the expected overhead at its "
               "end. Nothing is trained, so there are no gradients and no optimizer. The weights are fixed, "
               "and the activations are mostly the KV cache, which grows with every token of context.";
    if (runs->sweep)
        return "Each bar is one run's <em>planned</em> memory, with the expected overhead at its end. Within "
               "one method, the state (weights, master, gradients, optimizer) stays the same, while the "
               "activations grow with the batch size. A figure in bytes per parameter counts only the state, "
               "so it is a lower bound, and large batches need far more.";
    return "Each bar is one run's <em>planned</em> memory, with the expected overhead at its end. It starts "
           "with the state (weights, master, gradients, optimizer), whose size follows from the parameters "
           "and the method: this is what a figure in bytes per parameter counts. The activations come on "
           "top, and grow with the batch size.";
}

static void put_scale(const Bars *b)
{
    if (!b->any_bar)
        return;
    svg_open(b->to, WIDTH, 20, "the scale of the bars");
    svg_x_labels(b->to, &b->axis, 15);
    svg_close(b->to);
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
    fputs(described ? "<p><b>Off by</b> is the prediction's error, positive if it was too high.</p>\n"
                    : "<p><b>No memory was measured</b> for this page, on any device.</p>\n",
          to);
    fputs("</div>\n", to);
}

void section_bars(FILE *to, const Runs *runs)
{
    Bars b = bars_for(to, runs);
    html_section(to, "bars", "Where the bytes go", lesson_for(runs));
    if (b.any_host)
        fputs("<p class='note'>What is offloaded counts under host or disk, and not in the state. Where the "
              "peak "
              "leaves it out, it has a thin bar of its own, to the same scale.</p>\n",
              to);
    put_legend(&b);
    fputs("<div class='scroll'><table class='bars'>\n<thead><tr><th class='wide'>", to);
    put_scale(&b);
    fputs("</th><th>Predicted<small>and budget</small></th>", to);
    if (b.any_measured)
        fprintf(to, "<th>%s<small>peak</small></th><th>Off by<small>&#160;</small></th>",
                b.any_simulated ? "Simulated" : "Measured");
    fputs("<th>State<small>bytes per parameter</small></th>", to);
    if (b.any_host)
        fprintf(to, "<th>Host<small>%s</small></th>", any_run_has(runs, "disk") ? "and disk" : "planned");
    fputs("</tr></thead>\n<tbody>\n", to);
    for (const ReportRun *run = runs->items; run < runs->end; run++)
        put_row(&b, run);
    if (runs->count > FEW_ROWS) {
        fputs("<tr class='again'><td class='wide'>", to);
        put_scale(&b);
        fputs("</td></tr>\n", to);
    }
    fputs("</tbody></table></div>\n", to);
    put_sources(to, runs);
    fputs("</section>\n", to);
}

static void put_cell(FILE *to, const ReportRun *run, int64_t bytes, int span)
{
    fprintf(to, span > 1 ? "<td class='span' colspan='%d'>" : "<td>", span);
    if (bytes > 0)
        fprintf(to, "%s<small>%.2f</small></td>", bytes_text(bytes).text,
                (double)bytes / (double)MAX(run->parameters, 1));
    else
        fputs(DASH "</td>", to);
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
    int64_t left = run_bytes(run, "measured") - (run_bytes_apart(run, "host") ? 0 : host);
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
    if (used[PART_DISK])
        put_cell(to, run, integer_in(regions, region_name(REGION_DISK)), 1);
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

/* What these runs add to a part's meaning. */
static void put_particulars(FILE *to, const Runs *runs, int part)
{
    bool streams = false, adam = false, adafactor = false;
    for (const ReportRun *run = runs->items; run < runs->end; run++) {
        const char *optimizer = run_text(run->options, "optimizer");
        streams |= run_offloads(run, "weights");
        adam |= optimizer && text_starts_with(optimizer, "adam");
        adafactor |= run_uses_adafactor(run);
    }
    if (part == KIND_WEIGHTS && streams)
        fputs(" Of those that are offloaded, only the ones in use and on their way count here.", to);
    if (part == KIND_OPTIMIZER && adam)
        fputs(" Adam keeps two numbers for each trained parameter.", to);
    if (part == KIND_OPTIMIZER && adafactor)
        fputs(" Adafactor keeps one number for each row and each column of a matrix.", to);
}

static void put_meanings(FILE *to, const Runs *runs, const bool *used)
{
    fputs("<dl>\n", to);
    for (int part = 0; part < PART_COUNT; part++) {
        if (!used[part])
            continue;
        fputs("<div><dt>", to);
        html_kind(to, PARTS[part].name);
        fprintf(to, "</dt><dd>%s", PARTS[part].meaning);
        put_particulars(to, runs, part);
        fputs("</dd></div>\n", to);
    }
    fputs("</dl>\n", to);
}

void section_kinds(FILE *to, const Runs *runs)
{
    bool used[PART_COUNT], any = false;
    for (int part = 0; part < PART_COUNT; part++)
        any |= used[part] = any_run_has(runs, PARTS[part].name);
    if (!any)
        return;
    html_section(to, "kinds", "Memory by kind",
                 "The bars as numbers, with the bytes per parameter under each. A number takes 4 bytes in "
                 "fp32, 2 in bf16 or fp16, and about half a byte in NF4. The methods differ in which kinds "
                 "they keep, for which parameters, and in what precision.");
    fputs("<div class='scroll'><table class='kinds'>\n<thead><tr><th class='wide'></th>", to);
    for (int part = 0; part < PART_COUNT; part++) {
        if (!used[part])
            continue;
        fputs("<th>", to);
        html_kind(to, PARTS[part].name);
        fputs("</th>", to);
    }
    fputs("</tr></thead>\n", to);
    for (const ReportRun *run = runs->items; run < runs->end; run++)
        if (run->memory)
            put_rows(to, runs, run, used);
    fputs("</table></div>\n", to);
    put_meanings(to, runs, used);
    fputs("</section>\n", to);
}
