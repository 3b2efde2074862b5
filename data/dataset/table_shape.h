/* A table's separator and header, from its first rows. */
#pragma once

#include "data/dataset/dataset.h"
#include "data/formats/table_rows.h"

#define NO_HEADER (-1)

/* Sets the separator of `rows`, and leaves them rewound. `*header` is the number of rows above the header,
 * such as a title, or NO_HEADER. */
Status find_table_shape(TableRows *rows, const FileLayout *layout, int64_t *header);

/* Whether it is the row of 0, 1, 2 and so on that pandas writes for columns with no names. */
bool is_numbered_header(const json_t *row);
