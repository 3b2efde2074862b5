/* Downloads over a bad connection or from a careless server. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "tests/support/mock_hub.h"

#define WEIGHTS "model.safetensors"
#define ALPHABET "abcdefghijklmnopqrstuvwxyz"
#define ETAG "71c480df93d6ae2f1efad1447c66c9525e316218cf51fc8d9ed832f2daf18b73" /* its SHA-256 */
#define BLOB MOCK_CACHE "/blobs/" ETAG
#define PARTIAL BLOB ".incomplete"

static Status fetch_alphabet(const char *behaviour)
{
    mock_hub_add(WEIGHTS, ALPHABET);
    mock_hub_behave(behaviour);
    assert_ok(path_remove(scratch_path(BLOB).text));
    Status status = mock_hub_fetch(WEIGHTS, NULL);
    assert_int_equal(is_file(scratch_path(BLOB).text), status == STATUS_OK);
    return status;
}

TEST(resumes_what_an_earlier_run_left)
{
    scratch_file(PARTIAL, "abcdefghij");
    assert_ok(fetch_alphabet("{}"));
    assert_int_equal(mock_hub_requests("cdn", "bytes=10-"), 1);
    assert_false(is_file(scratch_path(PARTIAL).text));

    scratch_file(PARTIAL, ALPHABET);
    assert_ok(fetch_alphabet("{}"));
    assert_int_equal(mock_hub_requests("cdn", ""), 0);

    scratch_file(PARTIAL, "longer than " ALPHABET);
    assert_ok(fetch_alphabet("{}"));
}

TEST(goes_on_after_dropped_connections_while_it_gets_further)
{
    assert_ok(fetch_alphabet("{'drop_after': 4}"));
    assert_int_equal(mock_hub_requests("cdn", ""), 7);
    assert_int_equal(mock_hub_requests("cdn", "bytes=24-"), 1);
}

TEST(starts_again_where_the_server_ignores_ranges)
{
    scratch_file(PARTIAL, "abcdefghij");
    assert_ok(fetch_alphabet("{'ignore_range': true}"));
}

TEST(retries_a_busy_server)
{
    assert_ok(fetch_alphabet("{'cdn_failures': 2}"));
    assert_int_equal(mock_hub_requests("cdn", ""), 3);
}

TEST(gives_up_without_progress_and_keeps_the_bytes)
{
    assert_fails(fetch_alphabet("{'drop_after': 9, 'ignore_range': true}"), WEIGHTS, "broke", "will resume");
    assert_null(strstr(status_message(), "Signature"));
    assert_ok(fetch_alphabet("{}"));
    assert_int_equal(mock_hub_requests("cdn", "bytes=9-"), 1);
}

TEST(gives_up_on_a_silent_server)
{
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1", 1);
    assert_fails(fetch_alphabet("{'stall': 'cdn'}"), WEIGHTS, "no answer");
    assert_true(mock_hub_requests("cdn", "") > 1);
}

TEST(keeps_nothing_of_the_wrong_size_or_range)
{
    static const char *const faults[] = {
        "{'ignore_range': true, 'headers': {'X-Linked-Size': 27}}",
        "{'headers': {'X-Linked-Size': 25}}",
        "{'ignore_range': true, 'cdn_headers': {'Content-Length': null}, 'drop_after': 20}",
        "{'cdn_headers': {'Content-Range': 'bytes 0-22/26'}}",
    };
    for (int i = 0; i < COUNT_OF(faults); i++) {
        scratch_file(PARTIAL, "abc");
        assert_fails(fetch_alphabet(faults[i]), WEIGHTS, "bytes that it announced");
        assert_ok(fetch_alphabet("{}"));
        assert_int_equal(mock_hub_requests("cdn", "bytes="), 0);
    }
}

TEST(a_damaged_file_never_enters_the_cache)
{
    assert_fails(fetch_alphabet("{'damage': true}"), WEIGHTS, "damaged", ETAG);
    assert_int_equal(file_bytes(scratch_path(PARTIAL).text), 0);
    mock_hub_add("config.json", "{} ");
    assert_fails(mock_hub_fetch("config.json", NULL), "config.json", "damaged");
    assert_ok(fetch_alphabet("{}"));
    assert_ok(mock_hub_fetch("config.json", NULL));
}

TEST(damaged_bytes_from_an_earlier_run_are_fetched_again)
{
    static const char *const left[] = {"abcdeFghij", "Abcdefghijklmnopqrstuvwxyz"};
    for (int i = 0; i < COUNT_OF(left); i++) {
        scratch_file(PARTIAL, left[i]);
        assert_ok(fetch_alphabet("{}"));
    }
}

TEST(an_etag_that_is_no_hash_is_only_a_name)
{
    mock_hub_add("config.json", "{}");
    mock_hub_behave("{'headers': {'ETag': '5f3a-17c'}}");
    assert_ok(mock_hub_fetch("config.json", NULL));
}

TEST(waits_as_long_as_the_server_asks)
{
    static const char *const asks[] = {
        "{'busy': 1, 'headers': {'Retry-After': 1}}",
        "{'busy': 1, 'headers': {'RateLimit': '\\\"api\\\";r=0;t=1'}}",
        "{'cdn_failures': 1, 'cdn_headers': {'Retry-After': 1}}",
    };
    for (int i = 0; i < COUNT_OF(asks); i++) {
        assert_ok(path_remove(scratch_path("home").text));
        double start = seconds_now();
        assert_ok(fetch_alphabet(asks[i]));
        assert_true(seconds_now() - start >= 1);
    }
}

TEST(gives_up_at_once_where_the_wait_is_long)
{
    assert_fails(fetch_alphabet("{'busy': 9, 'headers': {'Retry-After': 3600}}"), "429", "3600 s");
    assert_int_equal(mock_hub_requests("", ""), 1);
    assert_fails(fetch_alphabet("{'busy': 9, 'headers': {'Retry-After': 'Fri, 01 Jan 2100 00:00:00 GMT'}}"),
                 "429");
    assert_int_equal(mock_hub_requests("", ""), 1);
}

TEST(fetches_a_file_that_is_empty_or_of_unknown_size)
{
    assert_ok(
        fetch_alphabet("{'headers': {'X-Linked-Size': null}, 'cdn_headers': {'Content-Length': null}}"));
    mock_hub_behave("{}");
    mock_hub_add("empty.txt", "");
    assert_ok(mock_hub_fetch("empty.txt", NULL));
}

TEST(checks_the_free_disk_first)
{
    assert_fails(fetch_alphabet("{'headers': {'X-Linked-Size': 9000000000000000000}}"), "MiB free",
                 "HF_HOME");
    assert_int_equal(mock_hub_requests("cdn", ""), 0);
}

typedef struct {
    int calls, endings;
    int64_t done;
} Progress;

static void count_progress(void *context, const char *what, int64_t done, int64_t total)
{
    Progress *progress = context;
    assert_string_equal(what, WEIGHTS);
    assert_in_range(done, progress->done, total);
    *progress = (Progress){progress->calls + 1, progress->endings + (done == total), done};
}

TEST(reports_progress_for_large_files_only)
{
    Progress progress = {0};
    Reporter reporter = {.progress = count_progress, .context = &progress};
    mock_hub_add("config.json", "{}");
    assert_int_equal(truncate(mock_hub_add(WEIGHTS, ALPHABET).text, 5 * MIB), 0);
    assert_ok(mock_hub_fetch("config.json", &reporter));
    assert_int_equal(progress.calls, 0);
    assert_ok(mock_hub_fetch(WEIGHTS, &reporter));
    assert_true(progress.calls > 1);
    assert_int_equal(progress.endings, 1);
    assert_int_equal(progress.done, 5 * MIB);
}

/* Plays the process that holds the lock: it finishes the blob once the other says that it waits. */
static void finish_other_download(void *lock, Message note)
{
    assert_non_null(strstr(note.text, "waiting for another process"));
    scratch_file(BLOB, ALPHABET);
    close(*(int *)lock);
}

TEST(waits_for_another_download_and_uses_its_blob)
{
    mock_hub_add(WEIGHTS, ALPHABET);
    int lock = open(scratch_file("home/hub/.locks/models--org--model/" ETAG ".lock", "").text, O_RDWR);
    assert_int_equal(flock(lock, LOCK_EX), 0);
    assert_ok(mock_hub_fetch(WEIGHTS, &(Reporter){.say = finish_other_download, .context = &lock}));
    assert_int_equal(mock_hub_requests("cdn", ""), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HUB_TEST(resumes_what_an_earlier_run_left),
        HUB_TEST(goes_on_after_dropped_connections_while_it_gets_further),
        HUB_TEST(starts_again_where_the_server_ignores_ranges),
        HUB_TEST(retries_a_busy_server),
        HUB_TEST(gives_up_without_progress_and_keeps_the_bytes),
        HUB_TEST(gives_up_on_a_silent_server),
        HUB_TEST(keeps_nothing_of_the_wrong_size_or_range),
        HUB_TEST(a_damaged_file_never_enters_the_cache),
        HUB_TEST(damaged_bytes_from_an_earlier_run_are_fetched_again),
        HUB_TEST(an_etag_that_is_no_hash_is_only_a_name),
        HUB_TEST(waits_as_long_as_the_server_asks),
        HUB_TEST(gives_up_at_once_where_the_wait_is_long),
        HUB_TEST(fetches_a_file_that_is_empty_or_of_unknown_size),
        HUB_TEST(checks_the_free_disk_first),
        HUB_TEST(reports_progress_for_large_files_only),
        HUB_TEST(waits_for_another_download_and_uses_its_blob),
    };
    return cmocka_run_group_tests(tests, mock_hub_start, mock_hub_stop);
}
