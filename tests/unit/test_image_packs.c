/* IDX and CIFAR files. */
#include <unistd.h>
#include <zlib.h>

#include "tests/unit/image_support.h"

static Path write_idx_file(const char *name, const uint8_t *bytes, int size)
{
    Path path = scratch_file(name, "");
    gzFile file = gzopen(path.text, text_ends_with(name, ".gz") ? "wb" : "wbT");
    assert_int_equal(gzwrite(file, bytes, size), size);
    gzclose(file);
    return path;
}

/* Images of 2 x 3, whose bytes count up from 0. Image i has the label 2 - i % 3. */
static Path write_idx(const char *images_name, const char *labels_name, uint8_t count)
{
    uint8_t images[256] = {0, 0, 8, 3, 0, 0, 0, count, 0, 0, 0, 2, 0, 0, 0, 3};
    uint8_t labels[256] = {0, 0, 8, 1, 0, 0, 0, count};
    for (int i = 0; i < 6 * count; i++) {
        images[16 + i] = (uint8_t)i;
        labels[8 + i] = (uint8_t)(2 - i % 3);
    }
    write_idx_file(labels_name, labels, 8 + count);
    return write_idx_file(images_name, images, 16 + 6 * count);
}

/* Image i has the label first + i. A byte is 100 times its channel plus its column. */
static Path write_cifar(const char *name, int label_bytes, int first, int count)
{
    ARRAY(uint8_t) file = {0};
    for (int i = 0; i < count; i++) {
        if (label_bytes == 2)
            ARRAY_PUSH(&file, 19);
        ARRAY_PUSH(&file, (uint8_t)(first + i));
        for (int at = 0; at < 3072; at++)
            ARRAY_PUSH(&file, (uint8_t)(at / 1024 * 100 + at % 32));
    }
    Path path = scratch_bytes(name, file.items, file.count);
    free(file.items);
    return path;
}

static void assert_last_image(const char *path, ImagePart part, int32_t count, const char *class_name,
                              const char *ending)
{
    ImageSet *set = open_set(path, part);
    int32_t class_number;
    Path name;
    assert_int_equal(image_set_count(set), count);
    assert_ok(image_set_class(set, count - 1, &class_number));
    assert_string_equal(image_set_class_names(set)[class_number], class_name);
    assert_ok(image_set_name(set, count - 1, &name));
    assert_true(text_ends_with(name.text, ending));
    image_set_close(set);
}

TEST(idx_parts_are_found_from_the_folder_or_the_file)
{
    write_idx("mnist/raw/train-images-idx3-ubyte.gz", "mnist/raw/train-labels-idx1-ubyte", 5);
    assert_false(image_set_has_held_out(scratch_path("mnist").text));
    Path held = write_idx("mnist/raw/t10k-images-idx3-ubyte", "mnist/raw/t10k-labels-idx1-ubyte.gz", 3);
    const char *const paths[] = {"mnist", "mnist/raw", "mnist/raw/train-images-idx3-ubyte.gz"};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        assert_true(image_set_has_held_out(scratch_path(paths[i]).text));
        assert_last_image(paths[i], IMAGES_MAIN, 5, "1", "train-images-idx3-ubyte.gz#4");
        assert_last_image(paths[i], IMAGES_HELD_OUT, 3, "0", "t10k-images-idx3-ubyte#2");
    }
    assert_false(image_set_has_held_out(held.text));
    assert_last_image("mnist/raw/t10k-images-idx3-ubyte", IMAGES_MAIN, 3, "0", "#2");
}

TEST(idx_pixels_serve_one_channel_or_three_and_need_no_labels)
{
    Path images = write_idx("bare/images.idx3-ubyte", "bare/other", 4);
    assert_fails(try_set("bare", IMAGES_MAIN, &(ImageSet *){0}), "labels are not beside it");
    ImageSet *set = open_list(images);
    ImageShape shape;
    assert_true(image_set_native_shape(set, &shape));
    assert_memory_equal(&shape, (&(ImageShape){2, 3, 1}), sizeof shape);
    for (; shape.channels <= 3; shape.channels += 2) {
        float *values = values_of(set, 3, as_bytes(shape));
        for (int i = 0; i < image_shape_values(shape); i++)
            assert_int_equal(values[i], 18 + i / shape.channels);
        free(values);
    }
    image_set_close(set);
}

TEST(a_file_names_idx_classes)
{
    ImageSet *set;
    write_idx("named/train-images-idx3-ubyte", "named/train-labels-idx1-ubyte", 3);
    scratch_file("named/classes.txt", "\xef\xbb\xbfT-shirt/top \r\nAnkle boot\r\nBag\r\n\r\n");
    assert_last_image("named", IMAGES_MAIN, 3, "T-shirt/top", "#2");
    scratch_file("named/classes.txt", "a\nb");
    assert_fails(try_set("named", IMAGES_MAIN, &set), "names 2 classes");
    scratch_file("named/classes.txt", "a\n\nb\nc");
    assert_fails(try_set("named", IMAGES_MAIN, &set), "classes.txt:2", "empty");
    scratch_file("named/classes.txt", "a\nb\na");
    assert_fails(try_set("named", IMAGES_MAIN, &set), "classes.txt:3", "two classes");
}

TEST(broken_idx_files_are_refused)
{
    ImageSet *set;
    const char *images = "broken/train-images-idx3-ubyte.gz", *labels = "broken/train-labels-idx1-ubyte";
    Path path = write_idx(images, labels, 30);
    assert_int_equal(truncate(path.text, file_bytes(path.text) - 40), 0);
    assert_fails(try_set("broken", IMAGES_MAIN, &set), images, "download it again");

    Contents file = contents_of(write_idx(images, labels, 30));
    file.bytes[file.size - 6] ^= 1; /* gzip's checksum */
    scratch_bytes(images, file.bytes, file.size);
    free(file.bytes);
    assert_fails(try_set("broken", IMAGES_MAIN, &set), images, "download it again");

    write_idx(images, "broken/other", 29);
    assert_fails(try_set("broken", IMAGES_MAIN, &set), "30 labels", "29 images");
    write_idx_file(images, (uint8_t[]){0, 0, 8, 3, 0, 0, 0, 30, 255, 0, 0, 0, 255, 0, 0, 0}, 16);
    assert_fails(try_set("broken", IMAGES_MAIN, &set), "a side must be");
}

TEST(cifar_10_joins_its_batches)
{
    write_cifar("ten/data_batch_1.bin", 1, 0, 2);
    write_cifar("ten/data_batch_2.bin", 1, 5, 3);
    write_cifar("ten/test_batch.bin", 1, 9, 1);
    scratch_file("ten/batches.meta.txt", "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n\n");
    assert_last_image("ten", IMAGES_MAIN, 5, "h", "data_batch_2.bin#2");
    assert_last_image("ten", IMAGES_HELD_OUT, 1, "j", "test_batch.bin#0");
    assert_last_image("ten/data_batch_1.bin", IMAGES_MAIN, 2, "b", "data_batch_1.bin#1");

    float *values = values_of_file(scratch_path("ten"), as_bytes((ImageShape){32, 32, 3}));
    for (int i = 0; i < 3072; i++)
        assert_int_equal(values[i], i % 3 * 100 + i / 3 % 32);
    free(values);
}

TEST(cifar_100_takes_the_fine_label)
{
    write_cifar("data/cifar-100-binary/train.bin", 2, 97, 3);
    write_cifar("data/cifar-100-binary/test.bin", 2, 40, 2);
    assert_last_image("data", IMAGES_MAIN, 3, "99", "train.bin#2");
    assert_last_image("data", IMAGES_HELD_OUT, 2, "41", "test.bin#1");
}

TEST(broken_cifar_files_are_refused)
{
    ImageSet *set;
    Path path = write_cifar("cut/data_batch_1.bin", 1, 9, 2);
    assert_fails(try_set("cut", IMAGES_MAIN, &set), "image 1 has the label 10");
    assert_int_equal(truncate(path.text, 5000), 0);
    assert_fails(try_set("cut", IMAGES_MAIN, &set), "truncated");
    scratch_file("pickled/batches.meta", "x");
    assert_fails(try_set("pickled", IMAGES_MAIN, &set), "binary version");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(idx_parts_are_found_from_the_folder_or_the_file),
        cmocka_unit_test(idx_pixels_serve_one_channel_or_three_and_need_no_labels),
        cmocka_unit_test(a_file_names_idx_classes),
        cmocka_unit_test(broken_idx_files_are_refused),
        cmocka_unit_test(cifar_10_joins_its_batches),
        cmocka_unit_test(cifar_100_takes_the_fine_label),
        cmocka_unit_test(broken_cifar_files_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
