/* Class folders and lists of files: what counts as an image or a class, and what is skipped. */
#include <sys/stat.h>
#include <unistd.h>

#include "data/files.h"
#include "tests/unit/image_support.h"

static void plant(const char *root, const char *const *files)
{
    for (; *files; files++)
        scratch_copy(path_format("%s/%s", root, *files).text, "formats/rgb.png");
}

#define PLANT(root, ...) plant(root, (const char *[]){__VA_ARGS__, NULL})

/* `wanted` lists each image as "CLASS:FILE ". */
static void assert_holds(const char *root, ImagePart part, const char *wanted)
{
    ImageSet *set = open_set(root, part);
    char found[512] = "";
    int32_t class_number = NO_IMAGE_CLASS;
    for (int32_t image = 0; image < image_set_count(set); image++) {
        Path name;
        assert_ok(image_set_class(set, image, &class_number));
        assert_ok(image_set_name(set, image, &name));
        text_append(found, sizeof found, "%s:%s ", image_set_class_names(set)[class_number],
                    strrchr(name.text, '/') + 1);
    }
    assert_string_equal(found, wanted);
    assert_int_equal(image_set_class_count(set), class_number + 1);
    image_set_close(set);
}

static uint32_t fingerprint_of(const char *root)
{
    ImageSet *set = open_set(root, IMAGES_MAIN);
    uint32_t fingerprint = image_set_fingerprint(set);
    image_set_close(set);
    return fingerprint;
}

TEST(classes_are_sorted_by_bytes_and_files_are_known_by_contents)
{
    PLANT("plain", "dog/b.JPG", "dog/a", "cat/deep/er/c.png", "Zebra/d.png", "10/e.png", "9/f.png");
    assert_holds("plain", IMAGES_MAIN, "10:e.png 9:f.png Zebra:d.png cat:c.png dog:a dog:b.JPG ");
    assert_string_equal(notes, "");
    assert_false(image_set_has_held_out(scratch_path("plain").text));
}

TEST(junk_changes_no_count_and_no_label)
{
    PLANT("junk", "cat/a.png", "dog/b.png");
    uint32_t clean = fingerprint_of("junk");
    PLANT("junk", "cat/._a.png", "__MACOSX/cat/a.png", ".ipynb_checkpoints/a.png",
          "cat/.ipynb_checkpoints/a.png", "dog/@eaDir/b.png/thumb.jpg");
    scratch_file("junk/.DS_Store", "x");
    scratch_file("junk/cat/.DS_Store", "x");
    scratch_file("junk/cat/Thumbs.db", "x");
    scratch_file("junk/dog/notes.txt", "BMW and P5 are in these pictures");
    scratch_file("junk/dog/phones.txt", "P60 took these pictures");
    scratch_file("junk/README.md", "x");
    assert_holds("junk", IMAGES_MAIN, "cat:a.png dog:b.png ");
    assert_string_equal(notes, "");

    scratch_file("junk/annotations/a.xml", "<a/>");
    PLANT("junk", "cover.png");
    assert_int_equal(fingerprint_of("junk"), clean);
    assert_noted("annotations: no readable image");
    assert_noted("1 image is in no class's folder");
}

TEST(the_fingerprint_follows_the_contents_and_not_the_place)
{
    PLANT("here", "cat/a.png", "dog/b.png");
    PLANT("over/there", "cat/a.png", "dog/b.png");
    PLANT("relabelled", "cat/b.png", "dog/a.png");
    assert_int_equal(fingerprint_of("here"), fingerprint_of("over/there/"));
    assert_int_not_equal(fingerprint_of("here"), fingerprint_of("relabelled"));
    scratch_copy("over/there/dog/b.png", "formats/alpha.png");
    assert_int_not_equal(fingerprint_of("here"), fingerprint_of("over/there"));
}

TEST(parts_are_found_by_name)
{
    PLANT("parts", "Train/cat/a.png", "Train/dog/b.png", "test/unlabelled.png", "extra/cat/c.png");
    assert_holds("parts", IMAGES_MAIN, "cat:a.png dog:b.png ");
    assert_noted("extra: not used");
    assert_false(image_set_has_held_out(scratch_path("parts").text));
    assert_fails(try_set("parts", IMAGES_HELD_OUT, &(ImageSet *){0}), "val/");
    PLANT("parts", "test/cat/d.png");
    assert_holds("parts", IMAGES_HELD_OUT, "cat:d.png ");
    PLANT("parts", "valid/dog/e.png");
    assert_true(image_set_has_held_out(scratch_path("parts").text));
    assert_holds("parts", IMAGES_HELD_OUT, "dog:e.png ");
}

TEST(longer_names_are_parts_where_their_classes_repeat)
{
    PLANT("seg", "seg_train/cat/a.png", "seg_train/dog/b.png", "seg_test/cat/c.png", "seg_pred/d.png");
    assert_holds("seg", IMAGES_MAIN, "cat:a.png dog:b.png ");
    assert_noted("seg_pred: not used");
    assert_holds("seg", IMAGES_HELD_OUT, "cat:c.png ");
    PLANT("twice", "seg_train/seg_train/cat/a.png", "seg_test/seg_test/cat/b.png");
    assert_holds("twice", IMAGES_HELD_OUT, "cat:b.png ");
    PLANT("shoes", "boots/red/a.png", "trainers/red/b.png");
    assert_holds("shoes", IMAGES_MAIN, "boots:a.png trainers:b.png ");
    assert_noted("boots/ and trainers/ are taken as classes");
}

TEST(train_may_be_a_class)
{
    PLANT("vehicles", "bus/a.png", "train/b.png");
    assert_holds("vehicles", IMAGES_MAIN, "bus:a.png train:b.png ");
}

TEST(layouts_without_classes_are_explained)
{
    ImageSet *set;
    PLANT("flat", "train/a.png", "test/b.png");
    assert_fails(try_set("flat", IMAGES_MAIN, &set), "parts, not classes");
    assert_fails(try_set("flat/train", IMAGES_MAIN, &set), "no classes");
    assert_fails(try_set("flat/train/a.png", IMAGES_MAIN, &set), "not a set of images");
    assert_fails(try_set("absent", IMAGES_MAIN, &set), "no such file");
    PLANT("unzipped", "pets/cat/a.png", "pets/dog/b.png");
    image_set_close(open_set("unzipped", IMAGES_MAIN));
    assert_noted("only one class");
    PLANT("latin1", "caf\xe9/a.png");
    assert_fails(try_set("latin1", IMAGES_MAIN, &set), "UTF-8");
}

TEST(links_are_followed_but_not_in_loops)
{
    PLANT("links", "train/cat/a.png", "val/cat/b.png", ".store/c.png");
    assert_int_equal(symlink(".", scratch_path("links/train/cat/self").text), 0);
    assert_int_equal(symlink("../..", scratch_path("links/train/cat/top").text), 0);
    assert_int_equal(symlink("../.store", scratch_path("links/train/dog").text), 0);
    assert_int_equal(symlink("gone", scratch_path("links/train/cat/dangling.png").text), 0);
    assert_int_equal(mkfifo(scratch_path("links/train/cat/pipe.png").text, 0600), 0);
    assert_holds("links", IMAGES_MAIN, "cat:a.png dog:c.png ");
    assert_noted("top: not followed");
    assert_noted("dangling.png: cannot open");
    assert_noted("pipe.png: not an ordinary file");
}

static void assert_skipped(const void *bytes, size_t size, const char *cause)
{
    assert_fails(try_list(scratch_bytes("bad.jpg", bytes, size), &(ImageSet *){0}), "no readable image");
    assert_noted("bad.jpg: ");
    assert_noted(cause);
}

TEST(a_file_cut_anywhere_is_skipped)
{
    static const char *const files[] = {"turned/6.jpg",       "formats/progressive.jpg", "formats/rgb.png",
                                        "formats/lossy.webp", "formats/rgb.bmp",         "formats/rgb.ppm"};
    for (int i = 0; i < COUNT_OF(files); i++) {
        Contents file = contents_of(image_fixture(files[i]));
        for (size_t size = 0; size < file.size - 4; size += 23)
            assert_skipped(file.bytes, size, "");
        assert_skipped(file.bytes, file.size - 20, "truncated");
        free(file.bytes);
    }
    Contents gif = contents_of(image_fixture("formats/moving.gif"));
    assert_skipped(gif.bytes, gif.size / 3, "truncated");
    free(gif.bytes);
}

TEST(a_jpegs_end_marker_need_not_be_last_but_must_follow_the_pixels)
{
    Contents jpeg = contents_of(image_fixture("formats/baseline.jpg"));
    char file[2048] = "\xff\xd8\xff\xe1\x00\x06\xff\xd8\xff\xd9"; /* a thumbnail's markers */
    memcpy(file + 10, jpeg.bytes + 2, jpeg.size - 2);
    assert_skipped(file, jpeg.size - 10, "truncated");
    free(values_of_file(scratch_bytes("trailer.jpg", file, sizeof file), as_bytes((ImageShape){4, 4, 3})));
    free(jpeg.bytes);
}

TEST(a_damaged_png_is_skipped)
{
    Contents png = contents_of(image_fixture("photo.png"));
    png.bytes[png.size / 2] ^= 1;
    assert_skipped(png.bytes, png.size, "damaged PNG");
    free(png.bytes);
}

TEST(a_jpeg_with_a_damaged_table_is_skipped)
{
    for (int place = 3; place <= 5; place++) { /* its length, its class, and its count of 1-bit codes */
        Contents jpeg = contents_of(image_fixture("formats/baseline.jpg"));
        char *huffman_table = memmem(jpeg.bytes, jpeg.size, "\xff\xc4", 2);
        huffman_table[place] = place == 3 ? 0x07 : 0x77;
        assert_skipped(jpeg.bytes, jpeg.size, "damaged JPEG");
        free(jpeg.bytes);
    }
}

TEST(a_small_sets_files_are_decoded_in_the_scan)
{
    Contents jpeg = contents_of(image_fixture("formats/baseline.jpg"));
    char *scan = memmem(jpeg.bytes, jpeg.size, "\xff\xda", 2);
    scan[4] = 0x77; /* its count of components */
    assert_skipped(jpeg.bytes, jpeg.size, "cannot be decoded");
    free(jpeg.bytes);
}

TEST(an_absurd_size_is_refused_from_the_header)
{
    Contents png = contents_of(image_fixture("formats/rgb.png"));
    png.bytes[18] = png.bytes[22] = 0x70;
    assert_skipped(png.bytes, png.size, "28691 x 28685 pixels is over the limit");
    Contents jpeg = contents_of(image_fixture("formats/baseline.jpg"));
    char *frame = memmem(jpeg.bytes, jpeg.size, "\xff\xc0", 2);
    frame[5] = frame[7] = 0x70;
    assert_skipped(jpeg.bytes, jpeg.size, "over the limit");
    frame[5] = frame[7] = 0x20; /* within the limit, but more than the file's bytes can hold */
    assert_skipped(jpeg.bytes, jpeg.size, "truncated");
    free(png.bytes), free(jpeg.bytes);
}

TEST(other_formats_are_named)
{
    assert_skipped("\0\0\0\030ftypheic", 12, "HEIC");
    assert_skipped("\0\0\0\030ftypavif", 12, "AVIF");
    assert_skipped("II*\0", 4, "TIFF");
    assert_skipped("<html>", 6, "web page");
    assert_skipped("version https://git-lfs.github.com", 34, "git lfs pull");
    assert_skipped("", 0, "empty");
}

TEST(the_first_unreadable_files_are_listed_and_all_are_counted)
{
    PLANT("many", "cat/a.png", "dog/b.png");
    for (int i = 10; i < 40; i++)
        scratch_file(path_format("many/cat/%d.jpg", i).text, "");
    assert_holds("many", IMAGES_MAIN, "cat:a.png dog:b.png ");
    assert_noted("cat/29.jpg: the file is empty");
    assert_null(strstr(notes, "30.jpg"));
    assert_noted("skipped 30 unreadable files, and kept 2");
}

TEST(a_list_keeps_its_order_and_has_no_classes)
{
    PLANT("list", "z.png", "folder/deep/a.png");
    Path last = scratch_path("list/z.png"), folder = scratch_path("list/folder"),
         text = scratch_file("t.txt", "x");
    Path photo = image_fixture("photo.png"), name;
    ImageSet *set;
    assert_ok(
        image_set_open_list((const char *[]){last.text, text.text, folder.text, photo.text}, 4, NULL, &set));
    assert_int_equal(image_set_count(set), 3);
    assert_int_equal(image_set_skipped(set), 1);
    assert_int_equal(image_set_class_count(set), 0);
    assert_false(image_set_native_shape(set, &(ImageShape){0}));
    assert_ok(image_set_name(set, 1, &name));
    assert_true(text_ends_with(name.text, "folder/deep/a.png"));
    image_set_close(set);
}

TEST(a_folder_is_sorted_a_page_at_a_time)
{
    for (int i = 0; i < 60; i++)
        scratch_file(path_format("pages/%02d", i * 7 % 60).text, "");
    Path folder = scratch_path("pages");
    for (int page = 1; page <= 61; page += 3) {
        FolderListing listing = {folder.text, page};
        int count = 0;
        for (const char *name; (name = listing_next(&listing)); count++) {
            assert_string_equal(name, path_format("%02d", count).text);
            assert_true(listing.names.count <= page);
        }
        assert_int_equal(count, 60);
        assert_ok(listing.status);
        listing_close(&listing);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(classes_are_sorted_by_bytes_and_files_are_known_by_contents),
        cmocka_unit_test(junk_changes_no_count_and_no_label),
        cmocka_unit_test(the_fingerprint_follows_the_contents_and_not_the_place),
        cmocka_unit_test(parts_are_found_by_name),
        cmocka_unit_test(longer_names_are_parts_where_their_classes_repeat),
        cmocka_unit_test(train_may_be_a_class),
        cmocka_unit_test(layouts_without_classes_are_explained),
        cmocka_unit_test(links_are_followed_but_not_in_loops),
        cmocka_unit_test(a_file_cut_anywhere_is_skipped),
        cmocka_unit_test(a_jpegs_end_marker_need_not_be_last_but_must_follow_the_pixels),
        cmocka_unit_test(a_damaged_png_is_skipped),
        cmocka_unit_test(a_jpeg_with_a_damaged_table_is_skipped),
        cmocka_unit_test(a_small_sets_files_are_decoded_in_the_scan),
        cmocka_unit_test(an_absurd_size_is_refused_from_the_header),
        cmocka_unit_test(other_formats_are_named),
        cmocka_unit_test(the_first_unreadable_files_are_listed_and_all_are_counted),
        cmocka_unit_test(a_list_keeps_its_order_and_has_no_classes),
        cmocka_unit_test(a_folder_is_sorted_a_page_at_a_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
