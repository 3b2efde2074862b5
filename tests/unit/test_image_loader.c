/* The loader: threads, augmentation, late failures and memory. */
#include <stdio.h>

#include "tests/unit/image_support.h"

/* A PPM whose red is the column and whose green is the row, each from 1. */
static Path write_grid(const char *name, int height, int width)
{
    Path path = scratch_file(name, "");
    FILE *file = fopen(path.text, "wb");
    fprintf(file, "P6\n# a grid\n%d %d\n255\n", width, height);
    uint8_t *row = host_zeroed(width, 3);
    for (int y = 0; y < height; y++) {
        for (int x = 0; x < width; x++) {
            row[3 * x] = (uint8_t)(x + 1);
            row[3 * x + 1] = (uint8_t)(y + 1);
        }
        fwrite(row, 3, width, file);
    }
    free(row);
    fclose(file);
    return path;
}

static void load(ImageLoader *loader, ImageRequest request, Dtype dtype, void *out)
{
    image_loader_request(loader, &request);
    assert_ok(image_loader_collect(loader, &(ImageSink){dtype, copy_slice, out}));
}

enum { BATCH = 6, SIDE = 64, VALUES = SIDE * SIDE * 3 }; /* a batch is more than one slice */

static const int32_t IMAGES[BATCH] = {5, 0, 9, 9, 16, 2};
static const uint64_t KEYS[BATCH] = {1, 2, 3, 4, 5, 6};
static const Augmentation BOTH = {.crop = true, .flip = true};

TEST(values_depend_on_neither_threads_nor_batches)
{
    static float alone[BATCH][VALUES], together[BATCH][VALUES];
    ImageSet *set = open_list(image_fixture("formats"));
    Preprocess preprocess = preprocess_default((ImageShape){SIDE, SIDE, 3});
    ImageLoader *one = open_loader(preprocess, 1, 1), *many = open_loader(preprocess, BATCH, 5);
    for (int i = 0; i < BATCH; i++)
        load(one, (ImageRequest){set, 1, &IMAGES[i], &KEYS[i], BOTH}, DTYPE_F32, alone[i]);
    assert_memory_not_equal(alone[2], alone[3], sizeof alone[2]);

    for (int round = 0; round < 10; round++) {
        image_loader_request(many, &(ImageRequest){set, BATCH, IMAGES});
        image_loader_request(many, &(ImageRequest){set, 0});
        image_loader_cancel(many);
        memset(together, 0, sizeof together);
        image_loader_request(many, &(ImageRequest){set, 5, IMAGES, KEYS, BOTH});
        image_loader_request(many, &(ImageRequest){set, 1, IMAGES + 5, KEYS + 5, BOTH});
        assert_ok(image_loader_collect(many, &(ImageSink){DTYPE_F32, copy_slice, together}));
        assert_ok(image_loader_collect(many, &(ImageSink){DTYPE_F32, copy_slice, together[5]}));
        assert_memory_equal(alone, together, sizeof alone);
    }

    static uint16_t narrow[BATCH * VALUES], wanted[BATCH * VALUES];
    for (Dtype dtype = DTYPE_BF16; dtype <= DTYPE_F16; dtype++) {
        load(many, (ImageRequest){set, BATCH, IMAGES, KEYS, BOTH}, dtype, narrow);
        dtype_from_floats(wanted, dtype, alone[0], COUNT_OF(wanted));
        assert_memory_equal(narrow, wanted, sizeof wanted);
    }
    load(many, (ImageRequest){set, 0}, DTYPE_F32, NULL);
    image_loader_request(many, &(ImageRequest){set, BATCH, IMAGES});
    image_loader_close(many);
    image_loader_close(one);
    image_set_close(set);
}

TEST(small_images_are_shifted_and_mirrored)
{
    ImageSet *set = open_list(write_grid("small.ppm", 28, 28));
    ImageLoader *loader = open_loader(as_bytes((ImageShape){28, 28, 3}), 1, 1);
    bool seen[2][5][5] = {0};
    for (uint64_t key = 0; key < 500; key++) {
        float pixels[28][28][3];
        load(loader, (ImageRequest){set, 1, &(int32_t){0}, &key, BOTH}, DTYPE_F32, pixels);
        bool mirrored = pixels[14][14][0] > pixels[14][15][0];
        int down = (int)pixels[14][14][1] - 15;
        int right = mirrored ? 14 - (int)pixels[14][14][0] : (int)pixels[14][14][0] - 15;
        assert_true(abs(down) <= 2 && abs(right) <= 2);
        seen[mirrored][down + 2][right + 2] = true;
        for (int y = 0; y < 28; y++)
            for (int x = 0; x < 28; x++) {
                bool inside = MIN(y + down, x + right) >= 0 && MAX(y + down, x + right) < 28;
                assert_int_equal(pixels[y][x][0], !inside ? 0 : mirrored ? 28 - x - right : x + right + 1);
            }
    }
    assert_null(memchr(seen, false, sizeof seen));
    image_loader_close(loader);
    image_set_close(set);
}

TEST(photos_are_cropped_and_mirrored)
{
    ImageSet *set = open_list(write_grid("photo.ppm", 100, 120));
    Preprocess preprocess = as_bytes((ImageShape){2, 2, 3});
    preprocess.resample = RESAMPLE_BOX; /* so the two columns' means differ by half the crop's width */
    ImageLoader *loader = open_loader(preprocess, 1, 1);
    int mirrored = 0;
    float least = 1, most = 0;
    for (uint64_t key = 0; key < 300; key++) {
        float pixels[2][2][3];
        load(loader, (ImageRequest){set, 1, &(int32_t){0}, &key, BOTH}, DTYPE_F32, pixels);
        float width = 2 * (pixels[0][1][0] - pixels[0][0][0]),
              height = 2 * (pixels[1][0][1] - pixels[0][0][1]);
        mirrored += width < 0;
        assert_true(fabsf(width) / height > 0.7f && fabsf(width) / height < 1.42f);
        least = fminf(least, fabsf(width) * height / 12000);
        most = fmaxf(most, fabsf(width) * height / 12000);
    }
    assert_in_range(mirrored, 120, 180);
    assert_true(least > 0.23f && least < 0.3f && most > 0.9f);
    image_loader_close(loader);
    image_set_close(set);
}

TEST(flips_come_only_when_asked_and_change_no_crop)
{
    ImageSet *set = open_list(write_grid("plain.ppm", 28, 28));
    ImageLoader *loader = open_loader(as_bytes((ImageShape){28, 28, 3}), 1, 1);
    int mirrored = 0;
    for (uint64_t key = 0; key < 100; key++) {
        float cropped[28][28][3], flipped[28][28][3], both[28][28][3];
        load(loader, (ImageRequest){set, 1, &(int32_t){0}, &key, {.crop = true}}, DTYPE_F32, cropped);
        load(loader, (ImageRequest){set, 1, &(int32_t){0}, &key, {.flip = true}}, DTYPE_F32, flipped);
        load(loader, (ImageRequest){set, 1, &(int32_t){0}, &key, BOTH}, DTYPE_F32, both);
        assert_true(cropped[14][14][0] < cropped[14][15][0] && flipped[0][0][1] == 1);
        bool is_mirrored = flipped[0][0][0] == 28;
        assert_int_equal(both[14][14][0] != cropped[14][14][0], is_mirrored);
        mirrored += is_mirrored;
    }
    assert_in_range(mirrored, 35, 65);
    image_loader_close(loader);
    image_set_close(set);
}

TEST(a_labelled_image_that_goes_or_changes_is_never_given_as_grey)
{
    for (int i = 0; i < 40; i++)
        write_grid(path_format("going/%d/%d.ppm", i % 2, i).text, 2, 2);
    ImageSet *set = open_set("going", IMAGES_MAIN);
    ImageLoader *loader = open_loader(as_bytes((ImageShape){1, 1, 1}), 1, 1);
    ImageRequest request = {set, 1, &(int32_t){0}};
    ImageSink sink = {DTYPE_F32, copy_slice, &(float){0}};
    write_grid("going/0/0.ppm", 4, 1); /* as many bytes, and another shape */
    image_loader_request(loader, &request);
    assert_fails(image_loader_collect(loader, &sink), "0.ppm", "changed");
    assert_ok(path_remove(scratch_path("going/0/0.ppm").text));
    image_loader_request(loader, &request);
    assert_fails(image_loader_collect(loader, &sink), "0.ppm", "cannot open");
    write_grid("going/0/0.ppm", 2, 2);
    load(loader, request, DTYPE_F32, &(float){0});
    image_loader_close(loader);
    image_set_close(set);
}

TEST(a_picture_one_pixel_thin_loads)
{
    write_grid("thin/a.ppm", 1, 900);
    write_grid("thin/b.ppm", 900, 1);
    ImageSet *set = open_list(scratch_path("thin"));
    Preprocess preprocess = as_bytes((ImageShape){4, 4, 3});
    preprocess.resize = RESIZE_SHORTEST_EDGE;
    ImageLoader *loader = open_loader(preprocess, 2, 1);
    for (int augment = 0; augment < 2; augment++) {
        float pixels[2][16][3];
        load(loader, (ImageRequest){set, 2, (int32_t[]){0, 1}, KEYS, {augment, augment}}, DTYPE_F32, pixels);
        assert_true(pixels[0][15][1] == 1 && pixels[1][15][0] == 1);
    }
    image_loader_close(loader);
    image_set_close(set);
}

TEST(an_unlabelled_images_late_failure_is_told_once_and_many_stop_the_run)
{
    for (int i = 0; i < 4; i++)
        write_grid(path_format("late/%d.ppm", i).text, 2, 2);
    ImageSet *set = open_list(scratch_path("late"));
    ImageLoader *loader = open_loader(as_bytes((ImageShape){1, 1, 1}), 4, 2);
    float values[4];
    bool undecoded[4];
    ImageRequest request = {set, 4, (int32_t[]){0, 1, 2, 3}};
    ImageSink sink = {DTYPE_F32, copy_slice, values, undecoded};
    write_grid("late/1.ppm", 4, 1); /* as many bytes, and another shape */
    for (int epoch = 0; epoch < 5; epoch++) {
        notes[0] = '\0';
        image_loader_request(loader, &request);
        assert_ok(image_loader_collect(loader, &sink));
        assert_memory_equal(undecoded, ((bool[]){false, true, false, false}), sizeof undecoded);
        assert_true(values[1] == 128 && values[0] < 3);
        assert_int_equal(strstr(notes, "1.ppm: it has changed") != NULL, epoch == 0);
    }
    assert_ok(path_remove(scratch_path("late").text));
    image_loader_request(loader, &request);
    assert_fails(image_loader_collect(loader, &sink), "2.ppm: cannot open", "3 of 4 images");
    image_loader_close(loader);
    image_set_close(set);
}

TEST(a_file_that_only_the_decoder_refuses_does_not_stop_the_run)
{
    scratch_copy("flawed/a/0.jpg", "formats/baseline.jpg");
    scratch_copy("flawed/b/1.jpg", "formats/baseline.jpg");
    ImageSet *set = open_set("flawed", IMAGES_MAIN);
    Contents jpeg = contents_of(image_fixture("formats/baseline.jpg"));
    char *scan = memmem(jpeg.bytes, jpeg.size, "\xff\xda", 2);
    scan[4] = 0x77; /* its count of components */
    scratch_bytes("flawed/a/0.jpg", jpeg.bytes, jpeg.size);
    float *value = &(float){0};
    ImageLoader *loader = open_loader(as_bytes((ImageShape){1, 1, 1}), 1, 1);
    load(loader, (ImageRequest){set, 1, &(int32_t){0}}, DTYPE_F32, value);
    assert_true(*value == 128);
    assert_noted("0.jpg: its pixels cannot be decoded");
    free(jpeg.bytes);
    image_loader_close(loader);
    image_set_close(set);
}

static int64_t status_bytes(const char *field)
{
    char *text;
    assert_ok(file_read("/proc/self/status", MIB, &text, NULL));
    int64_t bytes = KIB * strtoll(strstr(text, field) + strlen(field), NULL, 10);
    free(text);
    return bytes;
}

TEST(large_pictures_take_turns_and_their_memory_goes_back)
{
#ifdef __SANITIZE_ADDRESS__
    skip(); /* the sanitizer keeps what is freed */
#endif
    ImageSet *set = open_list(write_grid("large.ppm", 1500, 2000));
    ImageLoaderOptions options = {as_bytes((ImageShape){8, 8, 3}), 8, 4, image_set_decode_bytes(set, 1)};
    int64_t before = status_bytes("VmRSS:");
    ImageLoader *loader;
    assert_ok(image_loader_open(&options, NULL, &loader));
    float pixels[8][8 * 8 * 3];
    load(loader, (ImageRequest){set, 8, (int32_t[8]){0}}, DTYPE_F32, pixels);
    assert_true(llabs(status_bytes("VmHWM:") - before - image_loader_host_bytes(&options)) < 3 * MIB);
    assert_true(status_bytes("VmRSS:") - before < 2 * MIB);
    image_loader_close(loader);
    image_set_close(set);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_depend_on_neither_threads_nor_batches),
        cmocka_unit_test(small_images_are_shifted_and_mirrored),
        cmocka_unit_test(photos_are_cropped_and_mirrored),
        cmocka_unit_test(flips_come_only_when_asked_and_change_no_crop),
        cmocka_unit_test(a_labelled_image_that_goes_or_changes_is_never_given_as_grey),
        cmocka_unit_test(a_picture_one_pixel_thin_loads),
        cmocka_unit_test(an_unlabelled_images_late_failure_is_told_once_and_many_stop_the_run),
        cmocka_unit_test(a_file_that_only_the_decoder_refuses_does_not_stop_the_run),
        cmocka_unit_test(large_pictures_take_turns_and_their_memory_goes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
