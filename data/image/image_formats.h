/* Checks of each format's structure. The decoders cannot do this: they take some truncated files for whole
 * ones, and read no orientation. */
#pragma once

#include "data/files.h"
#include "data/image/image_file.h"

/* Each fills in the shape, the orientation if there is one, and the decoder's own working memory. */
Status scan_jpeg(const OpenFile *in, ImageFile *file);
Status scan_png(const OpenFile *in, ImageFile *file);
Status scan_webp(const OpenFile *in, ImageFile *file);
Status scan_gif(const OpenFile *in, ImageFile *file);
Status scan_bmp(const OpenFile *in, ImageFile *file);
Status scan_netpbm(const OpenFile *in, ImageFile *file);
