/* A resumed run keeps the options that it was started with, whatever their defaults are now. */
#pragma once

#include "tools/job/job.h"

/* Gives a job that resumes each recorded option that decides its result and that the user left out. Every
 * rank calls it, before the options are resolved, and gets what rank 0 finds. */
Status recorded_adopt(Job *job);
