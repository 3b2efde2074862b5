#include "tools/job/classify/preprocessor.h"

Status source_read_preprocess(Source *source)
{
    Config *config = &source->config;
    ImageShape shape = {config->image.height, config->image.width, config->image.channels};
    const Place *places[] = {&source->adapter, &source->base};
    for (int i = 0; i < COUNT_OF(places) && !source->has_preprocess; i++) {
        const char *folder = places[i]->folder.text;
        bool has;
        TRY(place_fetch(places[i], PREPROCESS_FILE, &has));
        TRY(preprocess_read(folder[0] ? folder : NULL, shape, &source->preprocess, &source->has_preprocess));
        if (has)
            source->preprocess_file = path_join(folder, PREPROCESS_FILE);
    }
    shape = source->preprocess.shape;
    return config_set_image(config, shape.height, shape.width, shape.channels) == STATUS_OK
               ? STATUS_OK
               : FAIL("%s: its " PREPROCESS_FILE " does not suit it: %s", source->name.text,
                      status_message());
}
