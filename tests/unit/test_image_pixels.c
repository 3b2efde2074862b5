/* From a file to a model's input, against Pillow, transformers and timm (tests/fixtures/make_images.py). */
#include "data/files.h"
#include "data/json.h"
#include "tests/unit/image_support.h"

static json_t *expected;

static void assert_shows(const char *file, const char *rgb_file, ImageShape shape, float tolerance)
{
    ImageSet *set = open_list(image_fixture(file));
    ImageShape native;
    assert_true(image_set_native_shape(set, &native));
    assert_true(native.height == shape.height && native.width == shape.width);
    float *values = values_of(set, 0, as_bytes(shape));
    Contents rgb = contents_of(image_fixture(rgb_file));
    assert_int_equal(rgb.size, image_shape_values(shape));
    for (size_t i = 0; i < rgb.size; i++)
        if (fabsf(values[i] - (float)(uint8_t)rgb.bytes[i]) > tolerance)
            fail_msg("%s: value %zu is %g, not %d", file, i, values[i], (uint8_t)rgb.bytes[i]);
    free(rgb.bytes);
    free(values);
    image_set_close(set);
}

/* JPEG's standard leaves the decoder's rounding open. */
TEST(every_format_gives_pillows_pixels)
{
    static const char *const files[] = {
        "baseline.jpg",   "progressive.jpg", "grey.jpg",    "cmyk.jpg",        "rgb.png",    "alpha.png",
        "grey-alpha.png", "palette.png",     "one-bit.png", "sixteen-bit.png", "lossy.webp", "alpha.webp",
        "moving.webp",    "moving.gif",      "rgb.bmp",     "rgb.ppm",         "grey.pgm"};
    for (int i = 0; i < COUNT_OF(files); i++)
        assert_shows(path_format("formats/%s", files[i]).text, path_format("formats/%s.rgb", files[i]).text,
                     (ImageShape){13, 19, 3}, text_ends_with(files[i], ".jpg") ? 2 : 0);
}

TEST(all_eight_orientations_come_out_upright)
{
    ImageShape shape = {16, 24, 3};
    for (int orientation = 1; orientation <= 8; orientation++) /* 8 allows for JPEG's loss */
        assert_shows(path_format("turned/%d.jpg", orientation).text, "turned/upright.rgb", shape, 8);
    assert_shows("turned/6.png", "turned/upright.rgb", shape, 0);
    assert_shows("turned/6.webp", "turned/upright.rgb", shape, 0);
}

TEST(a_turned_picture_is_resized_as_an_upright_one)
{
    Contents rgb = contents_of(image_fixture("turned/upright.rgb"));
    char ppm[13 + 24 * 16 * 3] = "P6 24 16 255\n";
    memcpy(ppm + 13, rgb.bytes, rgb.size);
    Preprocess preprocess = as_bytes((ImageShape){7, 5, 3});
    float *upright = values_of_file(scratch_bytes("upright.ppm", ppm, sizeof ppm), preprocess);
    float *turned = values_of_file(image_fixture("turned/6.png"), preprocess);
    assert_memory_equal(upright, turned, sizeof(float[7][5][3]));
    free(upright), free(turned), free(rgb.bytes);
}

static int32_t integer_at(const json_t *row, int index)
{
    return (int32_t)json_integer_value(json_array_get(row, index));
}

TEST(resizes_give_pillows_bytes)
{
    const json_t *row, *rows = json_member(expected, "resizes");
    size_t number;
    assert_int_equal(json_array_size(rows), 60);
    json_array_foreach (rows, number, row) {
        Preprocess preprocess =
            as_bytes((ImageShape){integer_at(row, 1), integer_at(row, 2), integer_at(row, 0)});
        preprocess.resample = (Resample)integer_at(row, 3);
        float *values = values_of_file(image_fixture("photo.png"), preprocess);
        uint32_t checksum = 0;
        for (int64_t i = 0; i < image_shape_values(preprocess.shape); i++)
            checksum = checksum_add(checksum, &(uint8_t){(uint8_t)values[i]}, 1);
        if (checksum != (uint32_t)integer_at(row, 4))
            fail_msg("resize %zu differs", number);
        free(values);
    }
}

static Preprocess read_settings(const char *file, const json_t *settings, int32_t channels)
{
    assert_ok(path_remove(scratch_path("model").text));
    assert_ok(json_write_file(scratch_file(path_format("model/%s", file).text, "").text, settings));
    Preprocess preprocess;
    SettingsPlace found;
    assert_ok(
        preprocess_read(scratch_path("model").text, (ImageShape){224, 224, channels}, &preprocess, &found));
    assert_int_not_equal(found, SETTINGS_NONE);
    return preprocess;
}

static Preprocess saved_and_read(Preprocess preprocess, bool as_timm)
{
    json_t *saved = as_timm ? json_pack("{s{}}", "pretrained_cfg") : preprocess_to_json(&preprocess);
    if (as_timm)
        preprocess_to_config(&preprocess, false, saved);
    preprocess = read_settings(as_timm ? "config.json" : PREPROCESS_FILE, saved, preprocess.shape.channels);
    json_decref(saved);
    return preprocess;
}

static void assert_input(const char *name, Preprocess preprocess, ImageShape shape)
{
    assert_memory_equal(&preprocess.shape, &shape, sizeof shape);
    Contents wanted = contents_of(image_fixture(path_format("inputs/%s.f32", name).text));
    float *values = values_of_file(image_fixture("photo.png"), preprocess);
    for (int64_t i = 0; i < image_shape_values(shape); i++)
        if (!(fabsf(values[i] - ((float *)wanted.bytes)[i]) < 1e-6f))
            fail_msg("%s: value %d is %g, not %g", name, (int)i, values[i], ((float *)wanted.bytes)[i]);
    free(values);
    free(wanted.bytes);
}

TEST(preprocessors_give_their_libraries_inputs_before_and_after_saving)
{
    const char *name;
    json_t *entry, *entries = json_member(expected, "preprocessors");
    assert_int_equal(json_object_size(entries), 12);
    json_object_foreach (entries, name, entry) {
        const json_t *sizes = json_member(entry, "shape");
        ImageShape shape = {integer_at(sizes, 0), integer_at(sizes, 1), integer_at(sizes, 2)};
        Preprocess preprocess = read_settings(json_string_value(json_member(entry, "file")),
                                              json_member(entry, "settings"), shape.channels);
        assert_input(name, preprocess, shape);
        assert_input(name, saved_and_read(preprocess, false), shape);
        if (text_starts_with(name, "timm"))
            assert_input(name, saved_and_read(preprocess, true), shape);
    }
}

static Status try_text(const char *file, const char *text, Preprocess *preprocess, SettingsPlace *found)
{
    assert_ok(path_remove(scratch_path("model").text));
    scratch_file(path_format("model/%s", file).text, text);
    return preprocess_read(scratch_path("model").text, (ImageShape){32, 32, 3}, preprocess,
                           found ? found : &(SettingsPlace){0});
}

TEST(a_new_size_keeps_the_crops_share_and_survives_saving)
{
    Preprocess original;
    assert_ok(try_text(PREPROCESS_FILE, "{\"size\": 224, \"crop_pct\": 0.875}", &original, NULL));
    assert_int_equal(original.resize_height, 256);
    for (int32_t side = 1; side < 600; side += 13) {
        Preprocess changed = original;
        preprocess_set_size(&changed, side, side);
        for (int as_timm = 0; as_timm < 2; as_timm++) {
            Preprocess read = saved_and_read(changed, as_timm);
            assert_int_equal(read.resize, RESIZE_SHORTEST_EDGE);
            assert_int_equal(read.shape.width, side);
            assert_int_equal(read.resize_height, side * 8 / 7);
        }
    }
}

TEST(convnext_does_not_crop_from_384_pixels)
{
    Preprocess preprocess;
    assert_ok(try_text(PREPROCESS_FILE, "{\"size\": 384, \"crop_pct\": 0.875}", &preprocess, NULL));
    assert_int_equal(preprocess.resize, RESIZE_EXACT);
    assert_int_equal(preprocess.resize_width, 384);
}

TEST(a_model_without_settings_gets_its_own_size)
{
    Preprocess preprocess;
    SettingsPlace found;
    assert_ok(try_text("config.json", "{\"model_type\": \"resnet\"}", &preprocess, &found));
    assert_int_equal(found, SETTINGS_NONE);
    assert_int_equal(preprocess.shape.height, 32);
}

TEST(bad_settings_are_refused_by_name)
{
    static const char *const cases[][3] = {
        {PREPROCESS_FILE, "{\"size\": 0}", "\"size\""},
        {PREPROCESS_FILE, "{\"size\": 1e9}", "\"size\""},
        {PREPROCESS_FILE, "{\"size\": {\"shortest_edge\": 8, \"longest_edge\": 9}}", "alone"},
        {PREPROCESS_FILE, "{\"image_std\": [1, 0, 1]}", "image_std"},
        {PREPROCESS_FILE, "{\"image_mean\": [1, 2]}", "image_mean"},
        {PREPROCESS_FILE, "{\"resample\": 9}", "resample"},
        {PREPROCESS_FILE, "{\"do_resize\": \"no\"}", "do_resize"},
        {PREPROCESS_FILE, "{\"crop_pct\": 87.5}", "crop_pct"},
        {PREPROCESS_FILE, "{\"image_processor_type\": \"LevitImageProcessor\"}", "Levit"},
        {"config.json", "{\"pretrained_cfg\": {\"crop_mode\": \"border\"}}", "crop_mode"},
        {"config.json", "{\"pretrained_cfg\": {\"interpolation\": \"random\"}}", "interpolation"},
        {"config.json", "{\"pretrained_cfg\": {\"input_size\": [224]}}", "input_size"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_fails(try_text(cases[i][0], cases[i][1], &(Preprocess){0}, NULL), cases[i][0], cases[i][2]);
}

int main(void)
{
    if (json_read_object(image_fixture("expected.json").text, &expected) != STATUS_OK)
        return EXIT_FAILURE;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_gives_pillows_pixels),
        cmocka_unit_test(all_eight_orientations_come_out_upright),
        cmocka_unit_test(a_turned_picture_is_resized_as_an_upright_one),
        cmocka_unit_test(resizes_give_pillows_bytes),
        cmocka_unit_test(preprocessors_give_their_libraries_inputs_before_and_after_saving),
        cmocka_unit_test(a_new_size_keeps_the_crops_share_and_survives_saving),
        cmocka_unit_test(convnext_does_not_crop_from_384_pixels),
        cmocka_unit_test(a_model_without_settings_gets_its_own_size),
        cmocka_unit_test(bad_settings_are_refused_by_name),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    json_decref(expected);
    return failed;
}
