/* The disk region's file. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/random.h"
#include "engine/disk.h"
#include "tests/support/support.h"

#define FILE_BYTES (3 * DISK_BUFFER_BYTES)

static char buffer[DISK_BUFFER_BYTES], wanted[FILE_BYTES], got[FILE_BYTES];

/* The file has no name, but it takes the lowest descriptor that is free. */
static Disk *open_disk(int *descriptor)
{
    Path folder = scratch_path("offloaded");
    assert_ok(folder_make(folder.text));
    *descriptor = open(folder.text, O_RDONLY);
    close(*descriptor);
    Disk *disk;
    assert_ok(disk_open(folder.text, FILE_BYTES, buffer, &disk));
    return disk;
}

static Status transfer(Disk *disk, char *whole, int64_t offset, int64_t size, bool writes)
{
    return disk_wait(disk, disk_start(disk, (DiskTransfer){whole + offset, offset, size, writes}));
}

TEST(writes_of_any_size_and_place_are_read_back_among_zeros)
{
    static const int64_t sizes[] = {1, DISK_BLOCK - 1, DISK_BLOCK, 70001, DISK_BUFFER_BYTES + 5};
    int descriptor;
    Disk *disk = open_disk(&descriptor);
    for (int64_t i = 0, offset = 0; i < 40; i++) {
        int64_t size = sizes[i % COUNT_OF(sizes)];
        if (i % 3 == 0 || offset + size > FILE_BYTES) /* the others go on from the last */
            offset = (int64_t)(random_fold_text(i, "offset") % (FILE_BYTES - size));
        for (int64_t at = offset; at < offset + size; at++)
            wanted[at] = (char)(at % 251 + i);
        assert_ok(transfer(disk, wanted, offset, size, true));
        offset += size;
    }
    assert_ok(transfer(disk, got, 0, 777, false));
    assert_ok(transfer(disk, got, 777, FILE_BYTES - 777, false));
    assert_true(memcmp(got, wanted, FILE_BYTES) == 0);
    disk_close(disk);
}

TEST(a_cut_is_an_error_even_once_a_write_has_gone_past_it)
{
    int descriptor;
    Disk *disk = open_disk(&descriptor);
    assert_ok(transfer(disk, wanted, 0, DISK_BLOCK, true));
    assert_ok(transfer(disk, got, 0, DISK_BLOCK, false));
    assert_int_equal(ftruncate(descriptor, 0), 0);
    int64_t last = FILE_BYTES - DISK_BLOCK;
    disk_start(disk, (DiskTransfer){wanted, last, DISK_BLOCK, true});
    assert_fails(transfer(disk, got, 0, DISK_BLOCK, false), "cut short", "--offload-dir");
    disk_close(disk);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(writes_of_any_size_and_place_are_read_back_among_zeros),
        cmocka_unit_test(a_cut_is_an_error_even_once_a_write_has_gone_past_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
