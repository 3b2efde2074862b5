/* A classifier's default learning rates, batch size, epochs and warm-up. */
#pragma once

#include "tools/train/setup.h"

/* For a job that has followed its data. It changes only options that the user left out, and with --lr only
 * --head-lr, since the others were chosen to go with the default rates. */
Status classifier_choose_defaults(Job *job);
