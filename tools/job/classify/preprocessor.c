#include "tools/job/classify/preprocessor.h"

Status source_read_preprocess(Source *source)
{
    Config *config = &source->config;
    ImageShape shape = {config->image.height, config->image.width, config->image.channels};
    const Place *places[] = {&source->adapter, &source->base};
    for (int i = 0; i < COUNT_OF(places) && !source->has_preprocess; i++) {
        const char *folder = places[i]->folder.text;
        bool has;
        SettingsPlace found;
        TRY(place_fetch(places[i], PROCESSOR_FILE, &has));
        TRY(place_fetch(places[i], PREPROCESS_FILE, &has));
        TRY(preprocess_read(folder[0] ? folder : NULL, shape, &source->preprocess, &found));
        source->has_preprocess = found != SETTINGS_NONE;
        if (found == SETTINGS_OF_PREPROCESSOR)
            source->preprocess_file = path_join(folder, PREPROCESS_FILE);
    }
    shape = source->preprocess.shape;
    return config_set_image(config, shape.height, shape.width, shape.channels) == STATUS_OK
               ? STATUS_OK
               : FAIL("%s: its " PREPROCESS_FILE " does not suit it: %s", source->name.text,
                      status_message());
}

void source_assume_preprocess(Source *source, const Reporter *reporter)
{
    if (source->has_preprocess || !source->base.folder.text[0] ||
        config_task(&source->config) != TASK_IMAGE_CLASSES)
        return;
    bool resnet = source->config.batch_norm;
    if (resnet)
        preprocess_use_imagenet(&source->preprocess);
    source->has_preprocess = resnet; /* so that a checkpoint of a run on other values is told apart */
    report_warning(reporter,
                   "%s has no " PREPROCESS_FILE ", so heft assumes %s, as most such models take; if this "
                   "one was trained otherwise, add that file",
                   source->name.text,
                   resnet ? "ImageNet's mean and deviation" : "a mean and a deviation of 0.5");
}
