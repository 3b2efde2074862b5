/* What the tasks of a language model share: these fill a Task's members. */
#pragma once

#include "tools/train/stages/task.h"

Status language_read(Reader *reader, const Paths *paths, FilePurpose purpose, const Classes *known,
                     Examples *examples);

/* The defaults that do not depend on the objective. */
void language_defaults(Settings *settings);
