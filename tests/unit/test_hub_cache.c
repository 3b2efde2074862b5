/* The cache's layout, and how few requests it leaves. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/mock_hub.h"

#define HELLO_ETAG "ce013625030ba8dba906f756967f9e9ca394464a" /* `echo hello | git hash-object --stdin` */
#define SOME_COMMIT "0123456789abcdef0123456789abcdef01234567"

static void keep_note(void *context, Message message)
{
    *(Path *)context = path_format("%s", message.text);
}

static bool repo_has(HubRepo *repo, const char *name)
{
    bool has;
    assert_ok(hub_has(repo, name, &has));
    return has;
}

static Path link_target(const HubRepo *repo, const char *name)
{
    Path target = {0};
    assert_true(readlink(path_join(hub_folder(repo), name).text, target.text, sizeof target.text - 1) > 0);
    return target;
}

/* What a run does at its start. Returns the commit. */
static Path start_run(const char *revision)
{
    HubRepo *repo;
    assert_ok(hub_open(MOCK_REPO, revision, NULL, &repo));
    assert_true(repo_has(repo, "config.json"));
    assert_false(repo_has(repo, "adapter_config.json"));
    assert_ok(hub_fetch(repo, "config.json"));
    Path commit = path_format("%s", hub_commit(repo));
    hub_close(repo);
    return commit;
}

TEST(tells_ids_from_other_names)
{
    static const char *const ids[] = {"gpt2", "Qwen/Qwen2.5-0.5B", "a_b/c"};
    static const char *const others[] = {"",     "/a",   "a/",  "a/b/c", "./a",    "../a",
                                         "a/..", "a--b", "~/a", "a b",   "a/b.git"};
    for (int i = 0; i < COUNT_OF(ids); i++)
        assert_true(hub_is_repo_id(ids[i]));
    for (int i = 0; i < COUNT_OF(others); i++)
        assert_false(hub_is_repo_id(others[i]));
}

TEST(writes_the_standard_layout)
{
    mock_hub_add("config.json", "hello\n");
    mock_hub_add("sub folder/a#b?.txt", "hello\n");
    HubRepo *repo;
    assert_ok(hub_open(MOCK_REPO, "refs/pr/1", NULL, &repo));
    assert_ok(hub_fetch(repo, "config.json"));
    assert_ok(hub_fetch(repo, "sub folder/a#b?.txt"));
    assert_string_equal(hub_folder(repo),
                        path_join(scratch_path(MOCK_CACHE "/snapshots").text, hub_commit(repo)).text);
    assert_string_equal(link_target(repo, "config.json").text, "../../blobs/" HELLO_ETAG);
    assert_string_equal(link_target(repo, "sub folder/a#b?.txt").text, "../../../blobs/" HELLO_ETAG);
    assert_int_equal(mock_hub_requests("", "\"GET\", \"path\": \"/content"), 1);
    assert_true(is_file(scratch_path("home/hub/.locks/models--org--model/" HELLO_ETAG ".lock").text));

    char *ref;
    assert_ok(file_read(scratch_path(MOCK_CACHE "/refs/refs/pr/1").text, KIB, &ref, NULL));
    assert_string_equal(ref, hub_commit(repo));
    free(ref);
    hub_close(repo);
}

TEST(finds_the_cache_by_each_variable)
{
    static const char *const steps[][3] = {{"HF_HOME", "", "home/user/.cache/huggingface/hub"},
                                           {"XDG_CACHE_HOME", "~/xdg", "home/user/xdg/huggingface/hub"},
                                           {"HF_HOME", "~/hf", "home/user/hf/hub"},
                                           {"HF_HUB_CACHE", "~/models/", "home/user/models"}};
    mock_hub_add("config.json", "hello\n");
    for (int i = 0; i < COUNT_OF(steps); i++) {
        setenv(steps[i][0], steps[i][1], 1);
        assert_ok(mock_hub_fetch("config.json", NULL));
        assert_true(
            is_file(path_join(scratch_path(steps[i][2]).text, "models--org--model/blobs/" HELLO_ETAG).text));
    }
}

TEST(a_warm_start_costs_one_request_and_a_cached_commit_none)
{
    mock_hub_add("config.json", "{}");
    Path commit = start_run(NULL);
    mock_hub_behave("{}");
    start_run(NULL);
    assert_int_equal(mock_hub_requests("", ""), 1);

    start_run(commit.text); /* learns what is absent */
    mock_hub_behave("{}");
    start_run(commit.text);
    assert_int_equal(mock_hub_requests("", ""), 0);
}

TEST(works_with_mirrors)
{
    static const char *const mirrors[] = {"{'api': false}", "{'api': false, 'plain': true}",
                                          "{'forward': true}"};
    for (int i = 0; i < COUNT_OF(mirrors); i++) {
        mock_hub_reset(NULL);
        mock_hub_add("config.json", "{}");
        mock_hub_add("model.safetensors", "weights");
        mock_hub_behave(mirrors[i]);
        start_run(NULL);
        assert_ok(mock_hub_fetch("model.safetensors", NULL));
        /* Only the Hub's own word that a file is absent is worth keeping. */
        assert_int_equal(is_folder(scratch_path(MOCK_CACHE "/.no_exist").text), i == 0);
    }
}

TEST(follows_a_new_commit_and_keeps_unchanged_weights)
{
    mock_hub_add("config.json", "old");
    mock_hub_add("model.safetensors", "weights");
    Path old_commit = start_run(NULL);
    assert_ok(mock_hub_fetch("model.safetensors", NULL));
    mock_hub_add("config.json", "new");
    assert_string_not_equal(start_run(NULL).text, old_commit.text);
    assert_ok(mock_hub_fetch("model.safetensors", NULL));
    assert_int_equal(mock_hub_requests("cdn", ""), 1);
    setenv("HF_HUB_OFFLINE", "1", 1);
    assert_ok(mock_hub_fetch("config.json", NULL));
}

TEST(fetches_a_deleted_blob_again)
{
    mock_hub_add("config.json", "hello\n");
    assert_ok(mock_hub_fetch("config.json", NULL));
    assert_int_equal(unlink(scratch_path(MOCK_CACHE "/blobs/" HELLO_ETAG).text), 0);
    assert_ok(mock_hub_fetch("config.json", NULL));
}

TEST(offline_uses_only_the_cache)
{
    mock_hub_add("config.json", "{}");
    mock_hub_add("tokenizer.json", "{}");
    setenv("HF_HUB_OFFLINE", "True", 1);
    assert_fails(mock_hub_fetch("config.json", NULL), MOCK_REPO, "not in the cache", "HF_HUB_OFFLINE");
    scratch_file(MOCK_CACHE "/refs/main", SOME_COMMIT);
    scratch_file(MOCK_CACHE "/snapshots/" SOME_COMMIT "/config.json", "{}");
    assert_string_equal(start_run(NULL).text, SOME_COMMIT);
    assert_fails(mock_hub_fetch("tokenizer.json", NULL), "tokenizer.json is not in the cache",
                 "HF_HUB_OFFLINE");
    assert_int_equal(mock_hub_requests("", ""), 0);
}

TEST(falls_back_to_the_cache_with_a_note)
{
    Path note = {0};
    Reporter reporter = {.say = keep_note, .context = &note};
    mock_hub_add("config.json", "{}");
    assert_ok(mock_hub_fetch("config.json", &reporter));
    assert_string_equal(note.text, "");

    mock_hub_behave("{'status': 503}");
    assert_ok(mock_hub_fetch("config.json", &reporter));
    assert_non_null(strstr(note.text, "HTTP 503"));
    assert_in_range(mock_hub_requests("", ""), 1, 2);

    mock_hub_behave("{'stall': 'hub'}");
    setenv("HF_HUB_ETAG_TIMEOUT", "1", 1);
    assert_ok(mock_hub_fetch("config.json", &reporter));
    assert_non_null(strstr(note.text, "using the cached copy, because the network is unreachable"));
    assert_int_equal(mock_hub_requests("", ""), 1);
}

TEST(a_cached_commit_outlives_the_network)
{
    mock_hub_add("config.json", "{}");
    Path commit = start_run(NULL);
    setenv("HF_ENDPOINT", mock_hub_dead_endpoint(), 1);
    assert_string_equal(start_run(commit.text).text, commit.text);
}

TEST(nothing_from_the_server_or_the_caller_leaves_the_cache)
{
    mock_hub_add("config.json", "{}");
    mock_hub_add("model.safetensors", "weights");
    mock_hub_behave("{'headers': {'X-Repo-Commit': '../../../escaped'}}");
    assert_fails(mock_hub_fetch("config.json", NULL), "X-Repo-Commit");
    mock_hub_behave("{'headers': {'X-Linked-Etag': 'a/../../../../escaped'}}");
    assert_fails(mock_hub_fetch("model.safetensors", NULL), "ETag");
    mock_hub_behave("{'headers': {'ETag': '..'}}");
    assert_fails(mock_hub_fetch("config.json", NULL), "ETag");
    assert_fails(mock_hub_fetch("../../../../escaped", NULL), "not the name of a file");
    HubRepo *repo;
    assert_fails(hub_open(MOCK_REPO, "../../../escaped", NULL, &repo), "cannot be a revision");
    assert_fails(hub_open("../escaped", NULL, NULL, &repo), "ORG/NAME");
    assert_int_equal(access(scratch_path("home/escaped").text, F_OK), -1);
}

TEST(names_a_cache_that_cannot_be_written)
{
    mock_hub_add("config.json", "{}");
    scratch_file("home/hub", "a file in the folder's place");
    assert_fails(mock_hub_fetch("config.json", NULL), "home/hub", "set HF_HOME");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HUB_TEST(tells_ids_from_other_names),
        HUB_TEST(writes_the_standard_layout),
        HUB_TEST(finds_the_cache_by_each_variable),
        HUB_TEST(a_warm_start_costs_one_request_and_a_cached_commit_none),
        HUB_TEST(works_with_mirrors),
        HUB_TEST(follows_a_new_commit_and_keeps_unchanged_weights),
        HUB_TEST(fetches_a_deleted_blob_again),
        HUB_TEST(offline_uses_only_the_cache),
        HUB_TEST(falls_back_to_the_cache_with_a_note),
        HUB_TEST(a_cached_commit_outlives_the_network),
        HUB_TEST(nothing_from_the_server_or_the_caller_leaves_the_cache),
        HUB_TEST(names_a_cache_that_cannot_be_written),
    };
    return cmocka_run_group_tests(tests, mock_hub_start, mock_hub_stop);
}
