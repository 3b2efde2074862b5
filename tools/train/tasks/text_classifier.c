/* Text classification: one class for each text, or pair of texts. */
#include "models/layers/layers.h"
#include "tools/train/tasks/classifier.h"
#include "tools/train/tasks/tasks.h"

static Status read_examples(Reader *reader, const Paths *paths, FilePurpose purpose, const Classes *known,
                            Examples *examples)
{
    return text_read(reader, paths, purpose, classifier_labelling(purpose, known), examples);
}

const Task TEXT_CLASSIFIER_TASK = {
    .name = "text",
    .description = "classifies texts",
    .hub_tag = "text-classification",
    .features = HAS_TEXT | HAS_CLASSES,
    .usual_method = METHOD_MIXED,
    .token_unit = "tokens",
    .target_unit = "examples",
    .has_held_out = text_has_held_out,
    .read = read_examples,
    .synthesise = text_synthesise,
    .resolve = classifier_resolve,
    .follow_data = classifier_follow_data,
    .choose_defaults = classifier_choose_defaults,
    .follow_weights = classifier_follow_weights,
    .add_loss = class_head,
    .host_bytes = classifier_host_bytes,
    .size_batch = classifier_size_batch,
    .evaluate = classifier_evaluate,
    .check_learning = classifier_check_learning,
};
