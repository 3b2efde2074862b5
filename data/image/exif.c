/* engine/base/util.h cannot be included here: libexif has a MIN and a MAX of its own. */
#include "data/image/exif.h"

#include <libexif/exif-data.h>
#include <stdbool.h>
#include <string.h>

static int64_t number_in(const ExifEntry *entry, ExifByteOrder order)
{
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
        return exif_get_short(entry->data, order);
    if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= 4)
        return exif_get_long(entry->data, order);
    return 0;
}

int32_t exif_orientation(const uint8_t *exif, int64_t size, int32_t otherwise)
{
    uint8_t block[sizeof EXIF_MARK + MAX_EXIF_BYTES];
    bool marked = size >= (int64_t)sizeof EXIF_MARK && memcmp(exif, EXIF_MARK, sizeof EXIF_MARK) == 0;
    int64_t start = marked ? 0 : sizeof EXIF_MARK;
    size = MIN(size, MAX_EXIF_BYTES);
    memcpy(block, EXIF_MARK, sizeof EXIF_MARK);
    memcpy(block + start, exif, size);

    ExifData *data = exif_data_new();
    if (!data)
        return otherwise;
    exif_data_unset_option(data, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    exif_data_load_data(data, block, (unsigned)(start + size));
    int64_t value = number_in(exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION),
                              exif_data_get_byte_order(data));
    exif_data_unref(data);
    return value >= 1 && value <= 8 ? (int32_t)value : otherwise;
}
