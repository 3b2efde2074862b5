#include "tools/report/html.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <utf8proc.h>

#define SECTION_START "<section id='"
#define SLACK 1e-6 /* of a step, so that rounding loses no tick at an end */

static bool is_printable(utf8proc_int32_t c)
{
    bool control = c < ' ' ? c != '\n' && c != '\t' : c >= 0x7f && c < 0xa0;
    return !control && c != 0xfffe && c != 0xffff;
}

void html_text(FILE *to, const char *text)
{
    const char *end = text ? text + strlen(text) : NULL;
    while (text != end) {
        utf8proc_int32_t c;
        utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)text, end - text, &c);
        if (length < 0 || !is_printable(c))
            fputs("&#xfffd;", to);
        else if (length == 1 && strchr("&<>\"'", c))
            fprintf(to, "&#%d;", c);
        else
            fwrite(text, 1, length, to);
        text += MAX(length, 1);
    }
}

void html_wrap(FILE *to, const char *before, const char *text, const char *after)
{
    fputs(before, to);
    html_text(to, text);
    fputs(after, to);
}

void html_section(FILE *to, const char *id, const char *title, const char *lesson)
{
    fprintf(to, SECTION_START "%s'>\n<h2>%s</h2>\n<p class='lesson'>%s</p>\n", id, title, lesson);
}

void html_contents(FILE *to, const char *body)
{
    fputs("<nav aria-label='Contents'>\n", to);
    char id[32], title[64];
    for (const char *at = strstr(body, SECTION_START); at; at = strstr(at + 1, SECTION_START))
        if (sscanf(at, SECTION_START "%31[^']'> <h2>%63[^<]", id, title) == 2)
            fprintf(to, "<a href='#%s'>%s</a>\n", id, title);
    fputs("</nav>\n", to);
}

void html_kind(FILE *to, const char *kind)
{
    html_wrap(to, "<span class='key'><i class='", kind, "'></i>");
    html_wrap(to, "", kind, "</span> ");
}

ShortText short_text(const char *format, ...)
{
    ShortText result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

static Unit unit_for(double bytes)
{
    static const Unit units[] = {{"GiB", GIB}, {"MiB", MIB}, {"KiB", KIB}, {"B", 1}};
    const Unit *unit = units;
    while (unit->size > 1 && bytes < unit->size)
        unit++;
    return *unit;
}

ShortText bytes_text(int64_t bytes)
{
    Unit unit = unit_for((double)bytes);
    double value = (double)bytes / unit.size;
    int decimals = value < 100 ? 2 : 1;
    return short_text("%.*f %s", bytes < KIB ? 0 : decimals, value, unit.name);
}

ShortText count_text(int64_t count)
{
    if (count >= 1000000000)
        return short_text("%.2f billion", (double)count / 1e9);
    if (count >= 1000000)
        return short_text("%.2f million", (double)count / 1e6);
    return short_text("%lld", (long long)count);
}

/* The least of 1, 2 and 5 times a power of ten that is at least `rough`. */
static double round_step(double rough)
{
    double power = pow(10, floor(log10(rough))), times = rough / power;
    return power * (times <= 1 ? 1 : times <= 2 ? 2 : times <= 5 ? 5 : 10);
}

Axis number_axis(double low, double high, int ticks, double from, double to)
{
    double least_range = MAX(fabs(high) * 1e-3, 1e-4);
    if (high - low < least_range)
        high = low + least_range;
    double step = round_step((high - low) / ticks);
    return (Axis){floor(low / step) * step, ceil(high / step) * step, step, from, to, {NULL, 1}};
}

Axis percent_axis(double low, int ticks, double from, double to)
{
    double step = round_step(100 * (1 - low) / ticks);
    return (Axis){floor(100 * low / step) * step / 100, 1, step / 100, from, to, {"%", 0.01}};
}

Axis bytes_axis(int64_t most, int ticks, double from, double to)
{
    double high = (double)MAX(most, ticks);
    Unit unit = unit_for(high);
    double step = round_step(high / unit.size / ticks) * unit.size;
    return (Axis){0, ceil(high / step) * step, step, from, to, unit};
}

Axis count_axis(int64_t most, int ticks, double from, double to)
{
    double high = (double)MAX(most, 1);
    return (Axis){0, high, round_step(MAX(high / ticks, 1)), from, to, {NULL, 1}};
}

double axis_at(const Axis *axis, double value)
{
    return axis->from + (value - axis->low) / (axis->high - axis->low) * (axis->to - axis->from);
}

static int tick_count(const Axis *axis)
{
    return (int)((axis->high - axis->low) / axis->step + SLACK) + 1;
}

static double tick_at(const Axis *axis, int tick)
{
    return axis_at(axis, axis->low + tick * axis->step);
}

static ShortText tick_label(const Axis *axis, int tick)
{
    double value = (axis->low + tick * axis->step) / axis->unit.size;
    int decimals = (int)ceil(-log10(axis->step / axis->unit.size) - SLACK);
    if (value == 0)
        return short_text("0");
    ShortText label =
        fabs(value) >= 1e8 ? short_text("%.4g", value) : short_text("%.*f", MAX(decimals, 0), value);
    if (axis->unit.name)
        text_append(label.text, sizeof label.text, " %s", axis->unit.name);
    return label;
}

void svg_open(FILE *to, double width, double height, const char *description)
{
    fprintf(to, "<svg viewBox='0 0 %g %g' role='img' aria-label='%s'>\n", width, height, description);
}

void svg_close(FILE *to)
{
    fputs("</svg>\n", to);
}

void svg_rect(FILE *to, const char *class, double x, double y, double width, double height)
{
    html_wrap(to, "<rect class='", class, "'");
    fprintf(to, " x='%.2f' y='%g' width='%.2f' height='%g'/>\n", x, y, width, height);
}

void svg_line(FILE *to, const char *class, double x1, double y1, double x2, double y2)
{
    fprintf(to, "<line class='%s' x1='%.2f' y1='%.2f' x2='%.2f' y2='%.2f'/>\n", class, x1, y1, x2, y2);
}

void svg_text(FILE *to, const char *class, double x, double y, Anchor anchor, const char *format, ...)
{
    static const char *const anchors[] = {"start", "middle", "end"};
    fprintf(to, "<text class='%s' x='%.1f' y='%.1f' text-anchor='%s'>", class, x, y, anchors[anchor]);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(to, format, arguments);
    va_end(arguments);
    fputs("</text>\n", to);
}

void svg_marker(FILE *to, const char *class, int shape, double x, double y)
{
    static const char *const shapes[] = {
        "m-5,0a5,5 0 1 0 10,0a5,5 0 1 0 -10,0z", /* circle */
        "m-4.5,-4.5h9v9h-9z",                    /* square */
        "m0,-6l6,11h-12z",                       /* triangle */
        "m0,-6.5l6.5,6.5l-6.5,6.5l-6.5,-6.5z",   /* diamond */
        "m0,6l6,-11h-12z",                       /* triangle on its tip */
    };
    fprintf(to, "<path class='marker %s' d='M%.2f,%.2f%s'/>\n", class, x, y,
            shapes[shape % COUNT_OF(shapes)]);
}

void svg_y_axis(FILE *to, const Axis *axis, double left, double right)
{
    for (int tick = 0; tick < tick_count(axis); tick++) {
        double y = tick_at(axis, tick);
        svg_line(to, "grid", left, y, right, y);
        svg_text(to, "tick", left - 8, y + 5, ANCHOR_END, "%s", tick_label(axis, tick).text);
    }
}

void svg_x_grid(FILE *to, const Axis *axis, double top, double bottom)
{
    for (int tick = 0; tick < tick_count(axis); tick++)
        svg_line(to, "grid", tick_at(axis, tick), top, tick_at(axis, tick), bottom);
}

void svg_x_labels(FILE *to, const Axis *axis, double y)
{
    for (int tick = 0; tick < tick_count(axis); tick++)
        svg_text(to, "tick", tick_at(axis, tick), y, ANCHOR_MIDDLE, "%s", tick_label(axis, tick).text);
}
