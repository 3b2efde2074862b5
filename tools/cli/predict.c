#include <stdlib.h>
#include <unistd.h>

#include "tools/cli/commands.h"
#include "tools/train/tasks/predict.h"

typedef struct {
    const Classes *classes;
    int32_t shown;       /* of an input's classes */
    RankedClass *ranked; /* [classes] */
    bool as_json;
    int64_t count; /* of the predictions so far */
} Printer;

/* A line for each class: label, probability and input, between tabs. */
static void print_lines(const Printer *p, const Prediction *prediction)
{
    for (int32_t i = 0; i < p->shown; i++) {
        print_plain(stdout, classes_name(p->classes, p->ranked[i].number));
        printf("\t%.4f\t", p->ranked[i].probability);
        print_plain(stdout, prediction->input);
        if (prediction->pair) {
            putchar('\t');
            print_plain(stdout, prediction->pair);
        }
        putchar('\n');
    }
}

static json_t *class_json(const Printer *p, int32_t rank)
{
    return json_pack("{s:o, s:f}", "label", json_text(classes_name(p->classes, p->ranked[rank].number)),
                     "probability", p->ranked[rank].probability);
}

static json_t *prediction_json(const Printer *p, const Prediction *prediction)
{
    json_t *object = json_pack("{s:o}", "input", json_text(prediction->input));
    json_t *top = json_array(), *logits = json_array();
    if (prediction->pair)
        json_object_set_new(object, "pair", json_text(prediction->pair));
    for (int32_t i = 0; i < p->shown; i++)
        json_array_append_new(top, class_json(p, i));
    for (int32_t i = 0; i < classes_count(p->classes); i++)
        json_array_append_new(logits, json_real(prediction->logits[i]));
    json_object_update(object, json_array_get(top, 0));
    json_object_set_new(object, "top", top);
    json_object_set_new(object, "logits", logits);
    return object;
}

/* The JSON goes out a prediction at a time, since all the logits of a large folder would fill the memory. */
static void print_prediction(void *context, const Prediction *prediction)
{
    Printer *p = context;
    rank_classes(prediction->logits, classes_count(p->classes), p->ranked);
    if (!p->as_json) {
        print_lines(p, prediction);
        return;
    }
    json_t *object = prediction_json(p, prediction);
    fputs(p->count++ ? ",\n  " : "\n  ", stdout);
    json_dumpf(object, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    json_decref(object);
}

static Status print_predictions(Predictor *predictor, const LoadedRun *loaded)
{
    const Settings *settings = loaded->settings;
    int32_t classes = classes_count(settings->source.classes), top_k = (int32_t)settings->options.top_k;
    Printer printer = {settings->source.classes, top_k > 0 ? MIN(top_k, classes) : classes,
                       host_zeroed(classes, sizeof(RankedClass)), settings->options.json};
    clear_status();
    fputs(printer.as_json ? "{\"predictions\": [" : "", stdout);
    Status status = predictor_run(predictor, loaded, print_prediction, &printer);
    fputs(printer.as_json ? "\n]}\n" : "", stdout);
    free(printer.ranked);
    return status;
}

static Status predict(Setup *setup, Predictor *predictor)
{
    TRY(predictor_open((Reader){&setup->settings, &setup->text}, !isatty(STDIN_FILENO), &setup->data.main,
                       predictor));
    TRY(setup_follow_data(setup));
    TRY(setup_compile(setup));
    TRY(load_or_explain(setup));
    TRY(print_predictions(predictor, setup->loaded));
    long long failures = predictor->failures;
    return failures ? FAIL("%lld input%s could not be read", failures, plural(failures)) : STATUS_OK;
}

Status command_predict(const Options *options, Setup **setup)
{
    TRY(open_run(options, (Goal){MODE_PREDICT}, setup));
    Predictor predictor = {0};
    Status status = predict(*setup, &predictor);
    predictor_close(&predictor);
    return status;
}
