#include "engine/base/suggest.h"

#include <ctype.h>
#include <string.h>

#include "engine/base/util.h"

enum { LONGEST = 40, NEAR = 2 };

/* Levenshtein's, ignoring case. */
static int edit_distance(const char *a, const char *b)
{
    int row[LONGEST + 1], length = (int)strlen(b);
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (int i = 0; a[i]; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            int replaced = diagonal + (tolower((unsigned char)a[i]) != b[j - 1]);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

void suggest(Suggestion *suggestion, const char *candidate)
{
    if (strlen(candidate) > LONGEST || !suggestion->typed[0])
        return;
    int distance = edit_distance(suggestion->typed, candidate);
    if (text_starts_with(candidate, suggestion->typed))
        distance = MIN(distance, NEAR);
    if (distance <= NEAR && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}
