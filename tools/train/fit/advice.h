/* What to say of a run that does not fit. */
#pragma once

#include "tools/job/job.h"

/* Fails with STATUS_NO_FIT if the job's plan is over its budget. The message lists the options that would
 * help, each with the size of its own real plan. */
Status job_check_fit(const Job *job);
