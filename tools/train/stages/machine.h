/* A job's side of a run on several ranks: its peers, and what the ranks must settle among them. But for the
 * first, these do nothing for a rank alone. */
#pragma once

#include "tools/job/job.h"

/* Gives the job's options this process's ranks and threads, and refuses what several ranks cannot do. */
Status team_take_seat(Job *job);

/* Opens the job's peers and proves them. A card's target then has their measured overhead. */
Status team_connect(Job *job);

/* All fail, naming a rank and an option, unless the resolved options are the same wherever that matters. */
Status team_agree_on_options(const Job *job);

/* Lowers the job's budgets until it has as little to spare, beyond its overhead, as the poorest rank. */
Status team_agree_on_budget(Job *job);
