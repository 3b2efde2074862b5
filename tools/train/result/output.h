/* What `train` writes to --out. A result is a draft beside what is there, and takes its place only when it is
 * whole. The calls are in the order in which a run makes them. Only rank 0 touches the folder. */
#pragma once

#include "models/weights.h"
#include "tools/train/result/model_files.h"
#include "tools/train/result/out_folder.h"
#include "tools/train/result/run_log.h"
#include "tools/train/setup.h"

/* The parameters that a job trains, and the name of the file that holds them. */
WeightSet trained_set(const Job *job);
const char *trained_file(const Job *job);

/* A path in the draft's folder. What a killed run leaves there is cleared by the next. */
Path output_draft(const Job *job, const char *name);

typedef struct {
    int lock;
    RunLog log;
    SavedChat chat;
    PathList small_files; /* the names of those in the draft */
} Output;

/* Refuses a folder that cannot be written, or where the run would lose an input. If it exists, takes it for
 * this run alone, and puts in place any whole result that a killed run left on its way there. Close `output`,
 * which starts zeroed, when the run is over, whatever this returns. */
Status output_open(Job *job, Output *output);
void output_close(Output *output);

Status output_clear_draft(const Job *job);

/* Makes and takes the folder, if it did not exist. */
Status output_make(const Job *job, Output *output);

/* Writes the configuration and the tokenizer to the draft, and opens the log: empty, or as a copy of the one
 * in the folder `resumed`. */
Status output_prepare(const Job *job, const char *resumed, Output *output);

/* Fails if --out is no longer the folder that the run prepared. */
Status output_check_place(const Job *job, const Output *output);

/* The name that this folder has now. If it was deleted, that is --out while nothing else is; or else empty.
 */
Path output_place_now(const Job *job, const Output *output);

/* Writes the model or the adapter as it is now into another folder, with the small files and the log. */
Status output_save_copy(const Job *job, Output *output, const char *folder);

/* Writes the model or the adapter to the draft. */
Status output_save(const Job *job);

/* Makes the draft whole, for replace_settle(): with the report, the trace and the model card if they can be
 * written, and the summary, to which it adds "warnings" and "files". */
Status output_finish(const Job *job, Output *output, json_t *summary);
