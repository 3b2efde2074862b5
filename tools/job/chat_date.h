/* The day that a chat template is told. It is part of the tokens, so a run keeps the one that it began on. */
#pragma once

#include "tools/train/options/options.h"

typedef struct Job Job;

typedef struct {
    char text[sizeof "YYYY-MM-DD"];
} ChatDate;

/* Refuses a --chat-date that is no day of the calendar. */
Status chat_date_check(const Options *options);

ChatDate chat_date_today(void); /* in the local time zone */

/* Sets the job's date: --chat-date, or else that of the run which it resumes, or else today. Rank 0 chooses
 * for all. */
Status chat_date_choose(Job *job);
