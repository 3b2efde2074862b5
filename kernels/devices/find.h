/* From --device to an open device that can be trusted. */
#pragma once

#include "engine/base/reporter.h"
#include "kernels/cuda/plugin.h"
#include "tools/job/fitting/cards.h"
#include "tools/job/options/options.h"

typedef struct {
    const CudaPlugin *plugin;
    int count;
} Cards;

/* It fails where there are none, saying why and what would help. */
Status cards_find(Cards *cards);

/* It fails, naming the card, if that is too old for heft. */
Status card_check_age(const CudaCard *card);

Device *device_open_cpu(const Options *options);

/* A card that need not be here. It has a target and a description, and can only be closed. */
Device *device_imagine(const CardSpec *card);

/* Opens what --device asks for; for one of several ranks, the card of its place on the host. Where `auto`
 * finds no card to use, a note says why and the CPU is opened, unless the command is to run on --gpus. */
Status device_open(const Options *options, Command command, const Reporter *reporter, Device **device,
                   bool *is_card);

/* Tests a card's libraries and kernels in the formats that the options use. That also loads them, so what the
 * card then holds becomes its target's overhead. Nothing may be allocated on it. A plan that `compares` runs
 * has no one precision, so there a fault is only noted. */
Status card_prepare(Device *card, const Options *options, Command command, bool compares,
                    const Reporter *reporter);
