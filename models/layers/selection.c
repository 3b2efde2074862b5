#include "models/layers/selection.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/util.h"
#include "models/config.h"

#define MAX_SKIPPED 4096

bool names_module(const char *name, size_t length, const char *module)
{
    if (strlen(module) < length)
        return false;
    const char *tail = module + strlen(module) - length;
    return strncmp(tail, name, length) == 0 && (tail == module || tail[-1] == '.');
}

bool list_names_module(const json_t *names, const char *module)
{
    size_t i;
    const json_t *name;
    json_array_foreach (names, i, name)
        if (json_is_string(name) && names_module(json_string_value(name), json_string_length(name), module))
            return true;
    return false;
}

typedef enum { MATCH_MALFORMED, MATCH_NONE, MATCH_FOUND } Match;

/* Python's re.fullmatch(). `number`, if given, gets the value of the last group. */
static Match match_whole(const char *regex, const char *text, long *number)
{
    int error;
    PCRE2_SIZE place;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)regex, PCRE2_ZERO_TERMINATED,
                                     PCRE2_ANCHORED | PCRE2_ENDANCHORED, &error, &place, NULL);
    if (!code)
        return MATCH_MALFORMED;
    pcre2_match_data *match = pcre2_match_data_create_from_pattern(code, NULL);
    int groups = pcre2_match(code, (PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL);
    if (groups > 1 && number)
        *number = strtol(text + pcre2_get_ovector_pointer(match)[2 * (size_t)(groups - 1)], NULL, 10);
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return groups > 0 ? MATCH_FOUND : MATCH_NONE;
}

/* A setting may be one value, or a list of them. */
static size_t value_count(const json_t *setting)
{
    return json_is_array(setting) ? json_array_size(setting) : setting != NULL;
}

static const json_t *value_at(const json_t *setting, size_t index)
{
    return json_is_array(setting) ? json_array_get(setting, index) : setting;
}

void selection_check(Fields f)
{
    static const char *const of_names[] = {"target_modules", "exclude_modules", "layers_pattern"};
    const json_t *parameters = json_member(f.object, "target_parameters");
    bool listed = !parameters || json_is_array(parameters);
    for (size_t i = 0; i < json_array_size(parameters); i++)
        listed &= json_is_string(json_array_get(parameters, i));
    if (!listed)
        fields_refuse(f, "\"target_parameters\" must be a list of names");
    if (!field_is_set(f, "target_modules") && !field_is_set(f, "target_parameters"))
        fields_refuse(f, "\"target_modules\" is missing; list the modules that the adapter was trained on");
    for (int k = 0; k < COUNT_OF(of_names); k++) {
        const json_t *setting = json_member(f.object, of_names[k]);
        bool sound =
            !json_is_string(setting) || match_whole(json_string_value(setting), "", NULL) != MATCH_MALFORMED;
        for (size_t i = 0; i < value_count(setting); i++)
            sound &= json_is_string(value_at(setting, i));
        if (!sound)
            fields_refuse(f, "\"%s\" must be a list of names, or a regular expression", of_names[k]);
    }
    const json_t *layers = json_member(f.object, "layers_to_transform");
    for (size_t i = 0; i < value_count(layers); i++)
        if (!json_is_integer(value_at(layers, i)))
            fields_refuse(f, "\"layers_to_transform\" must be a layer's number, or a list of them");
    if (value_count(layers) && json_is_string(json_member(f.object, "target_modules")))
        fields_refuse(f, "\"layers_to_transform\" needs \"target_modules\" to be a list of names");
}

/* The number after the first of the `patterns` that the module's path has, or -1. */
static long layer_of(const json_t *patterns, const char *module)
{
    long layer = -1;
    for (size_t i = 0; layer < 0 && i < MAX(value_count(patterns), 1); i++) {
        const char *stack = json_string_value(value_at(patterns, i));
        char *regex = text_format(".*\\.%s\\.(\\d+)\\..*", stack && stack[0] ? stack : "[^.]*");
        match_whole(regex, module, &layer);
        free(regex);
    }
    return layer;
}

static bool is_in_layers(const json_t *config, const char *module)
{
    const json_t *layers = json_member(config, "layers_to_transform");
    if (value_count(layers) == 0)
        return true;
    long layer = layer_of(json_member(config, "layers_pattern"), module);
    for (size_t i = 0; layer >= 0 && i < value_count(layers); i++)
        if (json_integer_value(value_at(layers, i)) == layer)
            return true;
    return false;
}

static bool is_named(const json_t *setting, const char *module)
{
    return json_is_string(setting) ? match_whole(json_string_value(setting), module, NULL) == MATCH_FOUND
                                   : list_names_module(setting, module);
}

bool selection_has(const json_t *config, const char *module, bool usual)
{
    const json_t *targets = json_member(config, "target_modules");
    if (is_named(json_member(config, "exclude_modules"), module) ||
        list_names_module(json_member(config, "modules_to_save"), module))
        return false;
    if (text_equal(json_string_value(targets), ALL_LINEAR))
        return usual;
    for (size_t i = 0; i < json_array_size(targets); i++) /* a whole path counts in any layer */
        if (text_equal(json_string_value(json_array_get(targets, i)), module))
            return true;
    return is_named(targets, module) && is_in_layers(config, module);
}

void skip_list_check(Fields f)
{
    const json_t *list = json_member(f.object, SKIP_LIST);
    bool sound = !list || (json_is_array(list) && json_array_size(list) <= MAX_SKIPPED);
    for (size_t i = 0; i < json_array_size(list); i++)
        sound &= json_is_string(json_array_get(list, i));
    if (!sound)
        fields_refuse(f, "\"" SKIP_LIST "\" must be a list of at most %d names", MAX_SKIPPED);
}

/* In transformers 4 an entry names the module or one around it. In 5 it is the end of the path, or a regular
 * expression for its start. */
static bool is_skipped_by(const char *entry, const char *module)
{
    if (text_starts_with(module, entry) || text_ends_with(module, entry) ||
        strstr(module, name_format("%s.", entry).text))
        return true;
    return strpbrk(entry, "*+?[(|^$\\{") &&
           match_whole(name_format("(?:%s).*", entry).text, module, NULL) == MATCH_FOUND;
}

/* The two versions put TEXT_MODEL in different places. */
bool skip_list_has(const json_t *list, const char *module)
{
    size_t i;
    const json_t *entry;
    json_array_foreach (list, i, entry)
        if (is_skipped_by(name_in_text_model(json_string_value(entry)).text, name_in_text_model(module).text))
            return true;
    return false;
}
