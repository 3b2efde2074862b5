/* Tokens, proxies, and what the user is told when the Hub says no. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/mock_hub.h"

static Status fetch_weights(void)
{
    mock_hub_add("config.json", "{}");
    mock_hub_add("model.safetensors", "weights");
    assert_ok(path_remove(scratch_path("home/hub").text));
    Status status = mock_hub_fetch("model.safetensors", NULL);
    if (status != STATUS_OK) {
        assert_null(strstr(status_message(), "secret"));
        assert_null(strstr(status_message(), "Signature"));
    }
    return status;
}

TEST(a_gated_model_says_what_to_do)
{
    mock_hub_behave("{'access': 'gated', 'token': 'hf_secret'}");
    assert_fails(fetch_weights(), "gated", path_join(mock_hub_endpoint(), MOCK_REPO).text, "set HF_TOKEN");
    setenv("HF_TOKEN", "hf_other_secret", 1);
    assert_fails(fetch_weights(), "gated", "token from HF_TOKEN has no access");
    setenv("HF_TOKEN", "hf_secret", 1);
    assert_ok(fetch_weights());
}

TEST(takes_the_token_from_each_source_in_turn)
{
    scratch_file("home/token", "hf_secret_saved\n");
    mock_hub_behave("{'access': 'private', 'token': 'hf_secret_saved'}");
    assert_ok(fetch_weights());

    setenv("HF_TOKEN_PATH", scratch_file("home/elsewhere", " hf_secret_moved\r\n").text, 1);
    assert_fails(fetch_weights(), "no such model", "home/elsewhere");
    mock_hub_behave("{'access': 'private', 'token': 'hf_secret_moved'}");
    assert_ok(fetch_weights());

    setenv("HF_TOKEN", "hf_secret_set", 1);
    mock_hub_behave("{'access': 'private', 'token': 'hf_secret_set'}");
    assert_ok(fetch_weights());

    setenv("HF_TOKEN", "hf_secret\r\nX-Other: 1", 1);
    assert_fails(fetch_weights(), "HF_TOKEN", "odd characters");
}

TEST(no_token_is_sent_where_the_user_forbids_it)
{
    scratch_file("home/token", "hf_secret_saved\n");
    setenv("HF_TOKEN", "hf_secret", 1);
    setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", 1);
    assert_ok(fetch_weights());
    assert_int_equal(mock_hub_requests("", "Bearer"), 0);
    mock_hub_behave("{'access': 'gated', 'token': 'hf_secret'}");
    assert_fails(fetch_weights(), "gated", "unset HF_HUB_DISABLE_IMPLICIT_TOKEN");
}

TEST(the_token_goes_to_no_other_port)
{
    static const char *const hubs[] = {"{}", "{'forward': true}"};
    setenv("HF_TOKEN", "hf_secret", 1);
    for (int i = 0; i < COUNT_OF(hubs); i++) {
        mock_hub_behave(hubs[i]);
        assert_ok(fetch_weights());
        assert_ok(mock_hub_fetch("config.json", NULL));
        assert_int_equal(mock_hub_requests("hub", "Bearer hf_secret"), mock_hub_requests("hub", ""));
        assert_true(mock_hub_requests("cdn", "") > 0);
        assert_int_equal(mock_hub_requests("cdn", "\"authorization\": null"), mock_hub_requests("cdn", ""));
    }
}

TEST(credentials_in_the_endpoint_are_used_but_not_shown_or_passed_on)
{
    const char *host = mock_hub_endpoint() + strlen("http://");
    setenv("HF_ENDPOINT", path_format("http://me:secret@%s/", host).text, 1);
    assert_ok(fetch_weights());
    assert_int_equal(mock_hub_requests("hub", "Basic bWU6c2VjcmV0"), mock_hub_requests("hub", ""));
    assert_int_equal(mock_hub_requests("cdn", "\"authorization\": null"), 1);
    mock_hub_behave("{'access': 'gated'}");
    assert_fails(fetch_weights(), mock_hub_endpoint());
    setenv("HF_ENDPOINT", path_format("me:secret@%s", host).text, 1);
    assert_fails(fetch_weights(), "HF_ENDPOINT", "https://");
}

TEST(explains_each_refusal)
{
    HubRepo *repo;
    assert_fails(hub_open("org/modle", NULL, NULL, &repo), "org/modle", "no such model", "spelling",
                 "HF_TOKEN");
    mock_hub_add("config.json", "{}");
    assert_fails(hub_open(MOCK_REPO, "v9", NULL, &repo), "revision v9", "no such revision");
    assert_false(is_folder(scratch_path("home").text));
    assert_fails(mock_hub_fetch("tokenizer.json", NULL), MOCK_REPO, "no file tokenizer.json");

    mock_hub_behave("{'status': 403}");
    assert_fails(fetch_weights(), "refused access (HTTP 403)");
    mock_hub_behave("{'status': 429}");
    assert_fails(fetch_weights(), "limiting requests", "HF_TOKEN");
    mock_hub_behave("{'status': 200}");
    assert_fails(fetch_weights(), "not a Hub");
    setenv("HF_TOKEN", "hf_secret", 1);
    mock_hub_behave("{'status': 401, 'headers': {'X-Error-Message': 'Invalid credentials in hf_secret'}}");
    assert_fails(fetch_weights(), "token from HF_TOKEN is not valid");
}

TEST(refuses_endless_and_non_web_redirects)
{
    mock_hub_behave("{'status': 302, 'headers': {'Location': '/again'}}");
    assert_fails(fetch_weights(), "redirects without end");
    Path local = scratch_file("local.txt", "text");
    mock_hub_behave(path_format("{'status': 302, 'headers': {'Location': 'file://%s'}}", local.text).text);
    assert_fails(fetch_weights(), "unsafe");
}

TEST(says_that_the_network_is_unreachable_and_uses_a_proxy)
{
    setenv("HF_ENDPOINT", mock_hub_dead_endpoint(), 1);
    assert_fails(fetch_weights(), MOCK_REPO, "network is unreachable", mock_hub_dead_endpoint());
    setenv("http_proxy", mock_hub_endpoint(), 1);
    assert_ok(fetch_weights());
    setenv("no_proxy", "127.0.0.1", 1);
    assert_fails(fetch_weights(), "network is unreachable");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HUB_TEST(a_gated_model_says_what_to_do),
        HUB_TEST(takes_the_token_from_each_source_in_turn),
        HUB_TEST(no_token_is_sent_where_the_user_forbids_it),
        HUB_TEST(the_token_goes_to_no_other_port),
        HUB_TEST(credentials_in_the_endpoint_are_used_but_not_shown_or_passed_on),
        HUB_TEST(explains_each_refusal),
        HUB_TEST(refuses_endless_and_non_web_redirects),
        HUB_TEST(says_that_the_network_is_unreachable_and_uses_a_proxy),
    };
    return cmocka_run_group_tests(tests, mock_hub_start, mock_hub_stop);
}
