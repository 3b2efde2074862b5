#include "tools/report/caption.h"

#include "optim/optimizer.h"

static const char *offload_place(const ReportRun *run)
{
    return run_bytes(run, "disk") > 0 ? "on disk" : "in the host's RAM";
}

/* How many layers a switch covers: all, unless its option counts fewer. */
static long long layers_under(const ReportRun *run, const char *option)
{
    int64_t all = integer_in(run->profile, "layers");
    return json_member(run->options, option) ? MIN(integer_in(run->options, option), all) : all;
}

static void put_checkpointing(FILE *to, const ReportRun *run)
{
    long long all = integer_in(run->profile, "layers"), count = layers_under(run, "checkpoint-layers");
    if (count < all)
        fprintf(
            to,
            "Checkpointing covers the first %lld of the %lld layers. Forward keeps only their inputs, and "
            "backward recomputes the rest, with a spike for each. The other layers keep their "
            "activations, which backward has freed by then. ",
            count, all);
    else
        fprintf(to,
                "With checkpointing, forward keeps only each layer's input. Backward recomputes each layer's "
                "other activations just before it needs them, which makes one spike for each of the %lld "
                "layers. ",
                all);
}

static void put_gradients(FILE *to, const ReportRun *run)
{
    if (run_has(run, "step-in-backward"))
        fputs("Each layer is updated as soon as its gradients are complete, so they never all exist at once. "
              "A trained embedding table is updated last: if it is tied to the head, its gradient is held "
              "throughout backward. ",
              to);
    else if (run->zero >= ZERO_GRADIENTS)
        fputs("Full gradients exist only in buckets: the ranks reduce each bucket, and each rank keeps its "
              "shard. ",
              to);
    else
        fputs("All the gradients wait for one update, so their memory is held throughout. ", to);
}

static void put_streaming(FILE *to, const ReportRun *run, bool trains)
{
    long long all = integer_in(run->profile, "layers"), count = layers_under(run, "offload-layers");
    ShortText share = count < all ? short_text("%lld of the %lld", count, all) : short_text("all %lld", all);
    fprintf(to,
            "The base model's matrices in %s layers, and those outside the layers, stay %s. They are "
            "fetched just ahead of each use, and their space is reused after it. ",
            share.text, offload_place(run));
    if (trains && integer_in(run->json, "trainable_parameters") == run->parameters)
        fputs("They go back after their update. ", to);
    long long pieces = integer_in(run->profile, "head_pieces");
    if (pieces > 0)
        fprintf(to, "The head comes in %lld pieces of the vocabulary%s. ", pieces,
                trains ? ", once for the loss and again for the gradients" : "");
}

static void put_offloaded_state(FILE *to, const ReportRun *run)
{
    if (!run_uses_adafactor(run)) {
        fprintf(to, "The optimizer's state stays %s, and is copied to the device in chunks. ",
                offload_place(run));
        return;
    }
    fputs("Adafactor's state is so small that it stays on the device. ", to);
    if (text_equal(run_text(run->options, "master-weights"), "on") &&
        !text_equal(run_text(run->options, "precision"), "fp32"))
        fprintf(to, "The master copies stay %s, and come for their update. ", offload_place(run));
}

void put_caption(FILE *to, const ReportRun *run, const KindBytes *least, const KindBytes *most)
{
    bool trains = most->of[KIND_GRADIENTS] > 0;
    fputs("<figcaption>", to);
    if (run_has(run, "grad-checkpoint"))
        put_checkpointing(to, run);
    if (trains)
        put_gradients(to, run);
    if (run->zero == ZERO_WEIGHTS)
        fputs("Each rank keeps a shard of the weights, and gathers a layer's full weights one layer ahead of "
              "their use. ",
              to);
    if (run_offloads(run, "weights"))
        put_streaming(to, run, trains);
    if (trains && run_offloads(run, "activations"))
        fprintf(to, "Saved activations wait %s, and are prefetched one layer ahead of their use. ",
                offload_place(run));
    if (trains && run_offloads(run, "optimizer"))
        put_offloaded_state(to, run);
    if (most->of[KIND_WORKSPACE] * 10 > most->of[KIND_ACTIVATIONS] - least->of[KIND_ACTIVATIONS])
        fputs("A spike of workspace is one operation's scratch space. ", to);
    fprintf(to, "At most %s is live at once, in the %s that the plan reserves.</figcaption>\n",
            bytes_text(integer_in(run->peak, "bytes")).text, bytes_text(run_bytes(run, "planned")).text);
}
