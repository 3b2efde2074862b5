/* Parquet files: the footer, the pages and the rows that they make. An input is the whole file. */
#include "data/formats/reader.h"
#include "tests/fuzz/frame/fuzz.h"

#define ROWS_READ 2000 /* a few bytes can hold millions */

const int FUZZ_MUTATIONS = 1500;

/* Each record has all the columns, and is JSON that can be written, so its texts are UTF-8. */
static Status read_rows(const char *path)
{
    AUTO(location_release) Location at = {path};
    AUTO(reader_close) RecordReader reader = {0};
    json_auto_t *record = NULL;
    TRY(reader_open(&at, (ReadOptions){0}, &reader));
    for (int64_t row = 1; row <= ROWS_READ; row++) {
        TRY(reader_next(&reader, &record));
        if (!record)
            break;
        REQUIRE(at.line == row && json_object_size(record) == json_array_size(reader.columns));
        REQUIRE(json_dumpb(record, NULL, 0, JSON_COMPACT) > 0);
    }
    return STATUS_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Path path = fuzz_file("d.parquet", (FuzzBytes){data, size});
    if (!ACCEPTS(read_rows(path.text)))
        REQUIRE(text_starts_with(status_message(), path.text));
    return 0;
}
