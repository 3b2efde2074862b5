#include "tools/train/stages/history.h"

#include <math.h>

static Evaluation copy_of(const Evaluation *e)
{
    return (Evaluation){e->loss, e->targets, json_incref(e->scores), .details = json_incref(e->details)};
}

/* In fp32, so that a tie is still one after a checkpoint has rounded the loss. */
bool beats_best(const History *h, double loss)
{
    return isfinite(loss) && (h->best_step == 0 || (float)loss < (float)h->best.loss);
}

void history_add(History *h, int64_t step, const Evaluation *e)
{
    if (step == 0) {
        h->before = (Evaluation){e->loss, e->targets, json_incref(e->scores)};
    } else if (beats_best(h, e->loss)) {
        evaluation_free(&h->best);
        *h = (History){h->before, copy_of(e), step};
    } else {
        h->since_best++;
    }
}

void history_free(History *h)
{
    evaluation_free(&h->before);
    evaluation_free(&h->best);
}

void history_log_before(const History *h, json_t *object)
{
    if (h->before.targets > 0)
        evaluation_log(&h->before, "_before", object);
}

static json_t *stored(const Evaluation *e)
{
    return e->targets > 0 ? json_pack("{s:o, s:I, s:O*, s:O*}", "loss", json_finite(e->loss), "targets",
                                      (json_int_t)e->targets, "scores", e->scores, "details", e->details)
                          : json_null();
}

json_t *history_json(const History *h)
{
    return json_pack("{s:o, s:o, s:I, s:I}", "before", stored(&h->before), "best", stored(&h->best),
                     "best_step", (json_int_t)h->best_step, "since_best", (json_int_t)h->since_best);
}

static Evaluation read_stored(Fields f)
{
    return (Evaluation){field_number(f, "loss", NAN, -INFINITY, INFINITY),
                        (int64_t)field_number(f, "targets", 0, 0, 0x1p53), json_member(f.object, "scores"),
                        .details = json_member(f.object, "details")};
}

History history_read(Fields f, int64_t last_step)
{
    return (History){read_stored(field_object(f, "before")), read_stored(field_object(f, "best")),
                     field_count(f, "best_step", 0, 0, (int32_t)last_step),
                     field_count(f, "since_best", 0, 0, (int32_t)last_step)};
}

History history_copy(const History *h)
{
    return (History){copy_of(&h->before), copy_of(&h->best), h->best_step, h->since_best};
}
