#include "data/weights/pieces.h"

#include <stdlib.h>
#include <string.h>

const Parting NUMBERED_PIECES[] = {{"gate_up_proj", 2, {"w1", "w3"}}, {"down_proj", 1, {"w2"}}};
const Parting NAMED_PIECES[] = {{"gate_up_proj", 2, {"gate_proj", "up_proj"}},
                                {"down_proj", 1, {"down_proj"}}};

int64_t piece_count(const StoredTensor *whole)
{
    return whole->shape[0] * whole->parting->count;
}

Path piece_name(const StoredTensor *whole, int64_t index)
{
    const Parting *parting = whole->parting;
    return path_format("%.*s%lld.%s.weight", (int)(strlen(whole->name) - strlen(parting->whole)), whole->name,
                       (long long)(index / parting->count), parting->pieces[index % parting->count]);
}

StoredTensor piece_form(const StoredTensor *whole, const char *name)
{
    return (StoredTensor){name, whole->dtype, 2, {whole->shape[1] / whole->parting->count, whole->shape[2]}};
}

static bool is_alike(const StoredTensor *piece, const StoredTensor *first)
{
    return piece && piece->dtype == first->dtype && piece->rank == 2 && piece->shape[0] == first->shape[0] &&
           piece->shape[1] == first->shape[1];
}

static void gather_pieces(const StoredTensor *first, const StoredTensors *sorted, StoredTensor *whole)
{
    ARRAY(StoredTensor) pieces = {0};
    for (const StoredTensor *piece = first; is_alike(piece, first);
         piece = stored_find(sorted, piece_name(whole, pieces.count).text))
        ARRAY_PUSH(&pieces, *piece);
    whole->pieces = pieces.items;
    whole->packed = NULL;
    whole->rank = 3;
    whole->shape[0] = pieces.count / whole->parting->count;
    whole->shape[1] = first->shape[0] * whole->parting->count;
    whole->shape[2] = first->shape[1];
}

bool pieces_join(const StoredTensor *first, const StoredTensors *sorted, StoredTensor *whole)
{
    const Parting *const partings[] = {NUMBERED_PIECES, NUMBERED_PIECES + 1, NAMED_PIECES, NAMED_PIECES + 1};
    const char *experts = strstr(first->name, ".experts.0.");
    if (!experts || first->rank != 2 || stored_elements(first) == 0)
        return false;
    for (int i = 0; i < COUNT_OF(partings); i++) {
        Path name =
            path_format("%.*s.experts.%s", (int)(experts - first->name), first->name, partings[i]->whole);
        StoredTensor candidate = *first;
        candidate.name = name.text;
        candidate.parting = partings[i];
        if (!text_equal(piece_name(&candidate, 0).text, first->name))
            continue;
        candidate.name = text_copy(name.text);
        gather_pieces(first, sorted, &candidate);
        *whole = candidate;
        return true;
    }
    return false;
}

void pieces_free(const StoredTensor *whole)
{
    free((void *)whole->name);
    free((void *)whole->pieces);
}
