/* How far a job could grow within its budget. */
#pragma once

#include "tools/train/setup.h"

/* Each with every other option as it is. A real plan shows that it fits, and another that one more does not
 * or is refused. They are 0 where nothing fits. The second is not for images. */
int64_t job_largest_batch(const Job *job);
int64_t job_longest_sequence(const Job *job);
