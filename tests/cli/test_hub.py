"""Models by Hub id, through the mock Hub."""

import shutil
import sys

from support import (
    DATA,
    EXIT_DOES_NOT_FIT,
    EXIT_USAGE,
    PARITY,
    ROOT,
    HeftTestCase,
    contents,
    in_order,
    main,
    read_json,
    read_steps,
    read_summary,
    training,
    update_json,
)
from text_support import CHATML, PLAIN, turns, write_untrained

sys.path.insert(0, str(ROOT / "tests/support"))
from mock_hub import MockHub, Repository  # noqa: E402

REPO = "org/sharded"
MORE = "additional_chat_templates"
SOURCE = PARITY / "llama2/model"


class HubTest(HeftTestCase):
    def setUp(self):
        super().setUp()
        self.served = shutil.copytree(SOURCE, self.scratch / "hub" / REPO)
        self.hub = MockHub(self.scratch / "hub")
        self.addCleanup(self.hub.__exit__)
        self.settings = {}

    def environment(self, arguments=()):
        return self.hub.environment(self.scratch / "hf-home", **self.settings) | {"CUDA_VISIBLE_DEVICES": ""}

    def weights_asked_for(self):
        return {
            path for request in self.hub.take_requests() if (path := request["path"]).endswith(".safetensors")
        }

    def test_an_adapter_fetches_its_base_in_nf4(self):
        base = shutil.copytree(PARITY.parent / "quantised/llama", self.scratch / "hub/org/llama-bnb-4bit")
        adapter = self.copy_adapter(base_model_name_or_path="org/llama-bnb-4bit")
        self.assertEqual(self.loss(adapter), self.loss(base, DATA, "--adapter", adapter))

    def test_an_adapter_trained_from_the_hub_works_offline(self):
        options = ["--precision", "fp32", "--lr", 0.01, "--eval-data", DATA]
        out = self.train(REPO, DATA, *options)
        self.assertEqual(self.hub.count_requests("cdn"), 3)
        losses = [
            [step["loss"] for step in read_steps(run)] for run in (out, self.train(SOURCE, DATA, *options))
        ]
        self.assertEqual(*losses)
        config = read_json(out / "adapter_config.json")
        self.assertEqual(config["base_model_name_or_path"], REPO)
        self.assertEqual(config["revision"], Repository(self.served).commit)

        trained = read_summary(out)["eval_loss"]
        for settings in ({"HF_HUB_OFFLINE": "1"}, {"HF_ENDPOINT": self.hub.dead_endpoint}):
            self.settings = settings
            self.hub.take_requests()
            self.assert_close(self.loss(out), trained, relative=1e-6)
            self.assertEqual(self.hub.take_requests(), [])

    def test_an_adapter_keeps_its_base_when_the_hub_moves_on(self):
        out = self.train(REPO, DATA)
        before = self.loss(out)
        update_json(self.served / "config.json", {"rms_norm_eps": 0.1})
        self.assertNotEqual(self.loss(REPO), self.loss(SOURCE))
        self.assertEqual(self.loss(out), before)
        self.assertEqual(self.loss(REPO, DATA, "--adapter", out), before)

    def test_a_base_other_than_the_adapters_is_noted(self):
        out, revision = self.train(REPO, DATA), Repository(self.served).commit
        snapshot = next(self.scratch.glob(f"hf-home/**/snapshots/{revision}"))
        self.assertNotIn(revision, self.heft("plan", "--model", snapshot, "--adapter", out).stderr)
        self.assertIn(revision, self.heft("plan", "--model", SOURCE, "--adapter", out).stderr)

        (self.served / "README.md").write_text("A new commit")
        shutil.rmtree(self.scratch / "hf-home")
        self.assert_refused(["plan", "--model", out], revision, "--model BASE --adapter")
        notes = self.heft("plan", "--model", REPO, "--adapter", out).stderr
        self.assert_says(notes, in_order(revision, Repository(self.served).commit))

    def test_a_snapshots_folder_is_recorded_as_its_id(self):
        self.loss(REPO)
        (snapshot,) = self.scratch.glob("hf-home/**/snapshots/*")
        out = self.train(snapshot, DATA)
        config = read_json(out / "adapter_config.json")
        self.assertEqual((config["base_model_name_or_path"], config["revision"]), (REPO, snapshot.name))
        self.assertIn(f'base_model: "{REPO}"', (out / "README.md").read_text())
        self.assertEqual(self.loss(out), self.loss(snapshot, DATA, "--adapter", out))

    def test_every_command_takes_a_revision(self):
        old, before = Repository(self.served).commit, self.loss(REPO)
        update_json(self.served / "config.json", {"vocab_size": 99})
        self.assert_refused(["eval", "--model", REPO, "--data", DATA, "--revision", "refs/pr/1"], "[99, 32]")
        self.assert_refused(["eval", "--model", REPO, "--data", DATA], "[99, 32]")
        self.settings = {"HF_HUB_OFFLINE": "1"}  # the mock serves only its newest commit
        self.assertEqual(self.loss(REPO, DATA, "--revision", old), before)
        self.assertEqual(
            read_json(self.train(REPO, DATA, "--revision", old) / "adapter_config.json")["revision"], old
        )
        self.heft("export", "--model", REPO, "--revision", old, "--out", "merged")
        self.assertEqual(self.loss("merged"), before)
        trial = ["--methods", "lora", "--steps", 1, "--seq-len", 8, "--threads", 1]
        (run,) = self.heft_json("measure", "--model", REPO, "--revision", old, *trial)["runs"]
        self.assertEqual(run["parameters"], self.heft_json("plan", "--model", SOURCE)["parameters"])
        self.assertNotIn("error", run)
        self.assertEqual(read_json(self.scratch / "merged/config.json")["vocab_size"], 67)
        for model in (SOURCE, "tiny"):
            self.assert_refused(
                ["plan", "--model", model, "--revision", "main"], "--revision", status=EXIT_USAGE
            )

    def test_a_wrong_revision_is_named_as_the_cause(self):
        adapter = self.copy_adapter("llama2", base_model_name_or_path=REPO, revision="typo")
        for mirror in ({}, {"plain": True, "api": False}):
            self.hub.behave(**mirror)
            for options in (["--model", REPO, "--revision", "typo"], ["--model", adapter]):
                message = self.heft("plan", *options, status=1).stderr
                self.assert_says(message, ("typo", "such revision"))
                self.assertNotIn("such model", message)
            self.assertIn(f"--model BASE --adapter {adapter}", message)
            (warning,) = self.heft_json("plan", "--model", REPO, "--adapter", adapter)["warnings"]
            self.assertIn("typo", warning)

    def serve_chat_model(self, repo):
        """Its template for tools differs from its usual one."""
        folder = write_untrained(self.scratch / "hub" / repo, "llama", "llama3")
        (folder / "chat_template.jinja").write_text(CHATML)
        (folder / MORE).mkdir()
        (folder / MORE / "tool_use.jinja").write_text("TOOLS {{ tools | tojson }}" + CHATML)
        (folder / MORE / "rag.jinja").write_text("DOCUMENTS " + CHATML)
        return folder

    def test_further_templates_are_fetched_used_and_saved(self):
        served = self.serve_chat_model("org/chat")
        data = self.rows([{"messages": turns("Hi", "Yes"), "tools": [{"name": "f", "parameters": {}}]}])
        self.assertIn("TOOLS", self.heft("data", "--model", "org/chat", "--data", data).stdout)
        options = ["--from-scratch", "--steps", 1, "--seq-len", 128, "--save-every", 1]
        out = self.train("org/chat", data, *options)
        for _ in range(2):
            self.heft(*training("org/chat", data, out), *options, "--overwrite")
            self.heft("export", "--model", out, "--out", "merged", "--overwrite")
        for folder in (out, out / "checkpoint-1", self.scratch / "merged"):
            self.assertEqual(contents(folder / MORE), contents(served / MORE))
        self.heft("export", "--model", out, "--out", "merged", "--overwrite", "--chat-template", PLAIN)
        self.assertFalse((self.scratch / "merged" / MORE).exists())

    def test_a_template_by_hub_id_fetches_nothing_else(self):
        served, base = (
            self.serve_chat_model("org/chat"),
            write_untrained(self.new_folder(), "llama", "llama3"),
        )
        data = self.rows([{"messages": turns("Hi", "Yes")}])
        options = ["--from-scratch", "--steps", 1, "--seq-len", 64, "--chat-template"]
        out = self.train(base, data, *options, "org/chat")
        self.assertEqual((out / "chat_template.jinja").read_text(), CHATML)
        self.assertEqual(contents(out / MORE), contents(served / MORE))
        self.assertEqual(
            {path.suffix for path in self.scratch.glob("hf-home/**/snapshots/**/*.*")}, {".jinja"}
        )

        write_untrained(self.scratch / "hub/org/older", "llama", "llama3", "Older " + CHATML)
        self.heft("export", "--model", out, "--out", "merged", "--chat-template", "org/older")
        self.assertEqual((self.scratch / "merged/chat_template.jinja").read_text(), "Older " + CHATML)
        for repo, cause in (("org/absent", "such model"), (REPO, "chat template")):
            self.assert_refused([*training(base, data, "out"), *options, repo], repo, cause)

    def test_weights_are_downloaded_once(self):
        self.assertEqual(self.loss(REPO), self.loss(SOURCE))
        self.assertTrue(self.weights_asked_for())
        self.assertEqual(self.loss(REPO), self.loss(SOURCE))
        self.assertEqual(self.weights_asked_for(), set())

    def test_nothing_that_can_be_refused_costs_a_download(self):
        self.assertEqual(self.heft_json("plan", "--model", REPO)["options"]["model"], REPO)
        for arguments in (training(REPO, DATA, "out"), ["eval", "--model", REPO, "--data", DATA]):
            self.assert_refused([*arguments, "--memory", "1MiB"], status=EXIT_DOES_NOT_FIT)
        self.assert_refused(training(REPO, self.rows([{"input_ids": [1, 999]}]), "out"), "rows.jsonl:1")
        self.assert_refused(training(REPO, DATA, self.copy_model("llama")), "--overwrite")
        self.assertTrue(self.hub.requests())
        self.assertEqual(self.weights_asked_for(), set())

    def test_a_gated_model_says_what_to_do_and_the_token_is_never_shown(self):
        self.hub.behave(access="gated", token="hf_secret")
        self.assert_refused(training(REPO, DATA, "out"), "gated", "HF_TOKEN")
        run = self.heft(*training(REPO, DATA, "out"), "--json", env={"HF_TOKEN": "hf_secret"})
        self.assertNotIn("hf_secret", run.stdout + run.stderr)

    def test_a_model_that_is_not_there(self):
        self.assert_refused(["plan", "--model", "org/absent"], "org/absent")
        self.assert_refused(["plan", "--model", REPO], REPO, "HF_HUB_OFFLINE", env={"HF_HUB_OFFLINE": "1"})


if __name__ == "__main__":
    main()
