/* From the paths that the user gave to the files that hold the data, and what the user says of their layout.
 */
#pragma once

#include "data/string_list.h"
#include "engine/base/reporter.h"

/* Which files stand for a folder that has a training split and a validation or test split. */
typedef enum {
    FILES_ALL,
    FILES_TO_TRAIN,    /* all but the validation and test splits */
    FILES_TO_EVALUATE, /* the validation split, or else the test split */
    FILES_HELD_OUT     /* the same, but other folders and single files give nothing */
} FilePurpose;

typedef struct {
    FilePurpose purpose;
    const StringList *held_out; /* files to leave out, under any name, unless no other is left; may be null */
} FileChoice;

/* Fills `files`, which must be freed whatever this returns. The paths keep their order, and a folder stands
 * for the data files at any depth in it, by name. Skipped files are noted, unless they are hidden. */
Status choose_data_files(const StringList *paths, FileChoice choice, const Reporter *reporter,
                         StringList *files);
Status find_data_files(const StringList *paths, const Reporter *reporter,
                       StringList *files); /* all of them */

/* Whether some folder among `paths` has a held-out split. It goes by names. */
bool data_files_have_held_out(const StringList *paths);
bool data_files_hold_out_test(const StringList *paths); /* the same, and that is a test split */

typedef enum { HEADER_GUESSED, HEADER_PRESENT, HEADER_ABSENT } Header;

/* What the user says of a file's layout. Whatever is left zero is inferred from the file. */
typedef struct {
    const char *text_column;  /* --text-column: a name or a number from 1, or two with a comma for a pair */
    const char *label_column; /* --label-column */
    const char *separator;    /* --separator: one character, or "tab" */
    Header header;            /* --header and --no-header */
} FileLayout;
