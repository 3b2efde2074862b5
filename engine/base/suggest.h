/* "Did you mean ...?" */
#pragma once

typedef struct {
    const char *typed;
    const char *best; /* null while no candidate is near */
    int distance;
} Suggestion;

/* Keeps `candidate` if it is the nearest so far: a few edits away, or what was typed is its start. */
void suggest(Suggestion *suggestion, const char *candidate);
