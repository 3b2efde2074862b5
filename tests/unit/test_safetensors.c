#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/weights/safetensors.h"
#include "tests/support/support.h"

static Path write_bytes(const void *bytes, size_t size)
{
    Path path = scratch_path("raw.safetensors");
    assert_ok(file_write(path.text, bytes, size));
    return path;
}

/* A file with `header`, in which ' stands for ", and then the bytes 0, 1, 2, ... as its data. */
static Path write_raw(const char *header, int data_size)
{
    char bytes[1024];
    int64_t length = (int64_t)strlen(header);
    memcpy(bytes, &length, 8);
    for (int i = 0; i < length; i++)
        bytes[8 + i] = header[i] == '\'' ? '"' : header[i];
    for (int i = 0; i < data_size; i++)
        bytes[8 + length + i] = (char)i;
    return write_bytes(bytes, 8 + length + data_size);
}

static Status try_open(Path path)
{
    Safetensors *file = NULL;
    Status status = safetensors_open(path.text, &(JsonSize){0}, &file);
    safetensors_close(file);
    return status;
}

TEST(reads_slices_scalars_and_empty_tensors)
{
    Path path =
        write_raw("{'b':{'dtype':'BF16','shape':[2,3],'data_offsets':[4,16]},'__metadata__':{'a':'b'},"
                  "'z':{'dtype':'F16','shape':[0,5],'data_offsets':[4,4]},"
                  "'s':{'dtype':'F32','shape':[],'data_offsets':[0,4]}}  ",
                  16);
    Safetensors *file;
    assert_ok(safetensors_open(path.text, &(JsonSize){0}, &file));
    assert_int_equal(safetensors_count(file), 3);
    assert_string_equal(safetensors_at(file, 0)->name, "s");
    assert_int_equal(safetensors_at(file, 0)->rank, 0);

    const StoredTensor *matrix = safetensors_at(file, 2);
    assert_int_equal(matrix->dtype, DTYPE_BF16);
    assert_int_equal(matrix->rank, 2);
    assert_int_equal(matrix->shape[1], 3);
    char slice[4];
    assert_ok(stored_read(matrix, 3, 2, slice));
    assert_memory_equal(slice, ((char[]){10, 11, 12, 13}), 4);
    safetensors_close(file);
}

TEST(lists_but_does_not_read_a_foreign_dtype)
{
    Path path = write_raw("{'ids':{'dtype':'I64','shape':[2],'data_offsets':[0,16]}}", 16);
    Safetensors *file;
    assert_ok(safetensors_open(path.text, &(JsonSize){0}, &file));
    assert_int_equal(safetensors_at(file, 0)->dtype, DTYPE_NONE);
    int64_t id;
    assert_fails(stored_read(safetensors_at(file, 0), 0, 1, &id), "ids", "I64");
    safetensors_close(file);
}

static Path write_mixed_file(void)
{
    static const StoredTensor tensors[] = {
        {"codes", DTYPE_BYTE, 1, {3}}, {"half", DTYPE_F16, 1, {1}}, {"a \"weight\"", DTYPE_F32, 2, {2, 2}}};
    Path path = scratch_path("mixed.safetensors");
    Safetensors *file;
    assert_ok(safetensors_create(path.text, tensors, COUNT_OF(tensors), &file));
    assert_string_equal(safetensors_at(file, 0)->name, "codes");
    assert_ok(stored_write(safetensors_at(file, 2), 2, 2, (float[]){3, 4}));
    assert_ok(stored_write(safetensors_at(file, 2), 0, 2, (float[]){1, 2}));
    assert_ok(stored_write(safetensors_at(file, 1), 0, 1, (uint16_t[]){0x3c00}));
    assert_fails(try_open(path), "truncated");
    assert_ok(stored_write(safetensors_at(file, 0), 0, 3, "xyz"));
    assert_ok(safetensors_finish(file));
    safetensors_close(file);
    return path;
}

TEST(writes_an_aligned_file_that_reads_back)
{
    Path path = write_mixed_file();
    char *bytes;
    assert_ok(file_read(path.text, MIB, &bytes, NULL));
    assert_int_equal(bytes[0] % 8, 0);
    assert_true(text_starts_with(bytes + 8, "{\"__metadata__\":{\"format\":\"pt\"},"));
    free(bytes);

    Safetensors *file;
    assert_ok(safetensors_open(path.text, &(JsonSize){0}, &file));
    assert_int_equal(safetensors_count(file), 3);
    for (int i = 0; i < 3; i++) {
        int64_t size = dtype_bytes(safetensors_at(file, i)->dtype, 1);
        assert_true(size > 0 && safetensors_at(file, i)->offset % size == 0);
    }
    float values[4], expected[] = {1, 2, 3, 4};
    assert_string_equal(safetensors_at(file, 0)->name, "a \"weight\"");
    assert_ok(stored_read(safetensors_at(file, 0), 0, 4, values));
    assert_memory_equal(values, expected, sizeof values);
    safetensors_close(file);
}

TEST(refuses_to_write_a_name_twice_or_to_a_missing_folder)
{
    StoredTensor tensors[] = {{"w", DTYPE_F32, 1, {1}}, {"w", DTYPE_F32, 1, {1}}};
    Safetensors *file;
    assert_fails(safetensors_create(scratch_path("twice").text, tensors, 2, &file), "w is repeated");
    assert_fails(safetensors_create(scratch_path("no/folder").text, tensors, 1, &file), "cannot write");
}

TEST(calls_every_shorter_file_truncated)
{
    Path path = write_mixed_file();
    char *bytes;
    size_t size;
    assert_ok(file_read(path.text, MIB, &bytes, &size));
    free(bytes);
    while (size-- > 0) {
        assert_int_equal(truncate(path.text, (off_t)size), 0);
        assert_fails(try_open(path), path.text, "truncated");
    }
}

TEST(refuses_inconsistent_headers)
{
    static const struct {
        const char *dtype, *shape, *offsets, *message;
    } cases[] = {
        {"'F33'", "[2]", "[0,8]", "unknown dtype \"F33\""},
        {"7", "[2]", "[0,8]", "unknown dtype"},
        {"'F32'", "[-2]", "[0,8]", "not a list"},
        {"'F32'", "[2.0]", "[0,8]", "not a list"},
        {"'F32'", "[1,1,1,1,1,1,1,1,2]", "[0,8]", "at most 8"},
        {"'F32'", "[3]", "[0,8]", "do not match"},
        {"'F32'", "[4611686018427387906]", "[0,8]", "do not match"}, /* 8 bytes, modulo 2^64 */
        {"'F4'", "[17]", "[0,8]", "do not match"},
        {"'F32'", "[2]", "[8,0]", "data_offsets"},
        {"'F32'", "[2]", "[-8,0]", "data_offsets"},
        {"'F32'", "[2]", "[8]", "data_offsets"},
        {"'F32'", "[2]", "[9223372036854775799,9223372036854775807]", "truncated"},
        {"'F32'", "[1]", "[4,8]", "gap"},
        {"'F32'", "[1]", "[0,4]", "4 stray bytes"},
        {"'F32'", "[2]", "[0,8]},'x':{'dtype':'F32','shape':[1],'data_offsets':[4,8]", "overlaps"},
        {"'F32'", "[2]", "[0,8]},'w':{", "duplicate"},
        {"'F32'", "[2]", "[0,8", "not valid JSON"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Path header = path_format("{'w':{'dtype':%s,'shape':%s,'data_offsets':%s}}", cases[i].dtype,
                                  cases[i].shape, cases[i].offsets);
        assert_fails(try_open(write_raw(header.text, 8)), "raw.safetensors", cases[i].message);
    }
    assert_fails(try_open(write_bytes("\0\0\0\0\1\0\0\0{}", 10)), "limit");
    assert_fails(try_open(write_bytes("\0\0\0\0\0\0\0\xff{}", 10)), "limit");
}

TEST(names_other_formats)
{
    assert_fails(try_open(scratch_file("a", "version https://git-lfs.github.com/spec/v1\n")), "git lfs pull");
    assert_fails(try_open(write_bytes("PK\3\4\0\0\0\0\0\0data.pkl", 18)), "pickle");
    assert_fails(try_open(scratch_file("a", "\x80\2ccollections\nOrderedDict\n")), "pickle");
    assert_fails(try_open(write_bytes("GGUF\3\0\0\0\1\0\0\0", 12)), "GGUF");
    assert_fails(try_open(scratch_file("a", "<!doctype html>")), "web page");
    assert_fails(try_open(scratch_file("a", "some other text")), "not a safetensors file");
    assert_fails(try_open(scratch_path(".")), "not an ordinary file");
    assert_fails(try_open(scratch_path("absent")), "absent", "No such file");
}

TEST(accepts_a_length_that_begins_like_a_pickle)
{
    assert_ok(try_open(write_raw(path_format("%-*s", 0x0280, "{}").text, 0)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_slices_scalars_and_empty_tensors),
        cmocka_unit_test(lists_but_does_not_read_a_foreign_dtype),
        cmocka_unit_test(writes_an_aligned_file_that_reads_back),
        cmocka_unit_test(refuses_to_write_a_name_twice_or_to_a_missing_folder),
        cmocka_unit_test(calls_every_shorter_file_truncated),
        cmocka_unit_test(refuses_inconsistent_headers),
        cmocka_unit_test(names_other_formats),
        cmocka_unit_test(accepts_a_length_that_begins_like_a_pickle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
