/* The command line: the only code that prints. Results go to standard output, and all else to standard
 * error. With --json, standard output gets one object and nothing more. */
#pragma once

#include <stdio.h>

#include "tools/train/setup.h"

/* A command that takes a model gets an open job. */
Status command_train(Job *job);
Status command_plan(Job *job);
Status command_eval(Job *job);
Status command_generate(Job *job);
Status command_predict(Job *job);
Status command_data(Job *job);
Status command_export(const Options *options);
Status command_devices(const Options *options);
Status command_measure(const Options *options, Job **job); /* it leaves a job open for main to close */

/* arguments.c. It moves the inputs of `predict` to the front of `arguments`, which the options borrow. */
Status parse_arguments(char **arguments, Command command, Options *options, bool *wants_help);
void print_options_help(Command command);

/* console.c */
extern const Reporter CONSOLE;
FILE *table_stream(const Job *job);
void print_json(const json_t *object);
json_t *ids_json(const int32_t *ids, int64_t count);
bool takes_colour(FILE *stream); /* a terminal, unless NO_COLOR or TERM says otherwise */

/* For text that came from files: control characters, and bytes that are not UTF-8, are written as \xNN. A
 * message keeps its line breaks, and gets a last one. */
void print_plain(FILE *to, const char *text);
void print_message(const char *prefix, const char *text);
void print_prose(FILE *to, const char *text); /* keeps line breaks and tabs */

/* A line that the next one replaces, on a terminal. Elsewhere it stays, so it is printed only now and then,
 * or if it is `final`. */
void show_status(bool final, const char *format, ...) PRINTF_LIKE(2);

/* Clears it, before anything else is printed. */
void clear_status(void);

/* data.c */
void print_data_size(FILE *to, DatasetCounts counts, const Classes *classes); /* with no line end */
void print_lost_targets(FILE *to, const Job *job);                            /* a line, if any are lost */

/* card_table.c */
Path batch_text(const json_t *summary, double examples); /* "4 x 128 tokens", "4 images of 32 x 32 pixels" */
void print_comparison(const Job *job, const json_t *rows);
void print_outlook(const Job *job, const json_t *outlook);

/* profile_table.c. It prints the summary's "profile", if it has one. `step` is what to call a step. */
void print_profile(FILE *to, const json_t *summary, const char *step);

/* memory_table.c */
typedef struct {
    char text[40];
} Grouped;

Grouped grouped(double value, int decimals); /* with commas between the thousands, whatever the locale */
void print_plan(const Job *job);
void print_memory_table(const Job *job, const Measured *measured); /* null before a run */

/* Loads a planned job, and shows the plan if it is too large. */
Status load_or_explain(Job *job);
