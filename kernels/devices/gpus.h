/* The GPUs that `plan --card` knows, by their makers' figures. */
#pragma once

#include "engine/base/util.h"

/* The most that a device does in a second. */
typedef struct {
    double tensor_teraflops; /* dense 16-bit products, added up in fp32 */
    double fp32_teraflops;
    double memory_gigabytes;
    double link_gigabytes; /* to or from the host */
    double peer_gigabytes; /* to the next rank, and as much from the one before; from card_rates() */
} Rates;

#define BRIDGED_CARDS 2 /* that an NVLink bridge joins */
#define BOARD_CARDS 8   /* in one machine, where a switch joins them */

typedef struct {
    double gigabytes; /* a second, one way; 0 where the card has none */
    int cards;
} NvLink;

typedef struct {
    const char *name;  /* for --card */
    const char *title; /* which ends with the size on the box */
    int64_t mebibytes; /* nvidia-smi's total */
    int architecture;
    Rates rates;
    NvLink nvlink;
} CardSpec;

typedef ARRAY(const CardSpec *) CardList;

static inline int64_t card_bytes(const CardSpec *card)
{
    return card->mebibytes * MIB;
}

/* What a process can have of that. The driver keeps the rest, which on Linux is reported as 350 to 870 MiB,
 * by the GPU and the driver's version. This rule covers each report in tests/cli/test_cards.py. */
static inline int64_t card_usable_bytes(const CardSpec *card)
{
    return (card->mebibytes - 512 - card->mebibytes / 200) * MIB;
}

/* A ring is as slow as its slowest link, so a bridge serves only a pair. Several boards need a network too,
 * which is not counted. */
static inline bool card_has_nvlink(const CardSpec *card, int ranks)
{
    return card->nvlink.cards == BOARD_CARDS || ranks <= card->nvlink.cards;
}

/* Of one of so many, with the fastest link that can join them. */
static inline Rates card_rates(const CardSpec *card, int ranks)
{
    Rates rates = card->rates;
    rates.peer_gigabytes = card_has_nvlink(card, ranks) ? card->nvlink.gigabytes : rates.link_gigabytes;
    return rates;
}

/* It takes "rtx4090", "RTX 4090" and "4090" alike, and fails with a suggestion. */
Status card_named(const char *typed, const CardSpec **found);

/* Appends the cards of --card, each once: "all", or names between commas. */
Status cards_named(const char *typed, CardList *cards);

/* The card that a driver's name for one mentions, or else a typical one. */
const CardSpec *card_like(const char *description);
