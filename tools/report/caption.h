/* What a run's memory switches do to its step, in sentences. */
#pragma once

#include "tools/report/runs.h"

/* `least` and `most` are each kind's live bytes, over the step. */
void put_caption(FILE *to, const ReportRun *run, const KindBytes *least, const KindBytes *most);
