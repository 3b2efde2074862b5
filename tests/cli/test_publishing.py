"""The files that users publish hold no local folder and no system message."""

import json
import shutil

from support import HeftTestCase, main, read_json, training, update_json, write_jsonl
from text_support import CHATML, turns, write_untrained

SYSTEM = "The password is swordfish"


class PublishingTest(HeftTestCase):
    def setUp(self):
        super().setUp()
        self.home = self.scratch / "ada lovelace"
        self.work = self.home / "work"
        untrained = write_untrained(self.work / "untrained", "llama", "llama3", CHATML)
        self.data = write_jsonl(self.home / "my chats.jsonl", [{"messages": turns("Hi", "Yes")}])
        self.base = shutil.move(
            self.train(untrained, self.data, "--from-scratch", "--steps", 1), self.work / "base"
        )
        for name, key in (("config.json", "_name_or_path"), ("tokenizer_config.json", "name_or_path")):
            update_json(self.base / name, {key: str(untrained)})
        update_json(self.base / "config.json", {"auto_map": {"a": "b"}})

    def run_in(self, folder, *arguments):
        return self.heft(*arguments, wrapper=["env", "-C", folder])

    def assert_fit_to_publish(self, folder):
        files = [path for path in folder.rglob("*") if path.is_file() and path.name != "checkpoint.json"]
        self.assertTrue(files)
        for path in files:
            for secret in (
                self.scratch.name,
                "lovelace",
                *([] if path.name == "Modelfile" else ["swordfish"]),
            ):
                self.assertNotIn(secret.encode(), path.read_bytes(), path)

    def test_results_checkpoints_exports_and_reports(self):
        template = self.home / "own.jinja"
        template.write_text(CHATML)
        for number, (start, method) in enumerate(
            ((self.work, "lora"), (self.work, "fp32"), ("/usr", "lora"))
        ):
            with self.subTest(start=start, method=method):
                out = self.work / f"results-{number}"
                command = [*training(self.base, self.data, out / "run"), f"--eval-data={self.data}"]
                command += ["--method", method]
                command += ["--save-every", 1, "--chat-template", template, "--json"]
                command += ["--offload-dir", self.home / "fast disk"]
                self.assertEqual(
                    json.loads(self.run_in(start, *command).stdout)["options"]["data"], str(self.data)
                )
                self.run_in(start, *command, "--resume")
                export = ["export", "--model", out / "run", "--out"]
                self.run_in(start, *export, out / "hf")
                self.run_in(start, *export, out / "a/a.gguf", "--system", SYSTEM)
                self.run_in(start, *export, out / "b/b.gguf", f"--system={SYSTEM}")
                self.run_in(start, "plan", "--model", self.base, "--out", out / "plan")
                self.assert_fit_to_publish(out)

    def test_a_path_within_the_current_folder_stays_usable(self):
        self.run_in(self.work, *training(self.base, self.data, self.work / "run"))
        options = read_json(self.work / "run/summary.json")["options"]
        self.assertEqual(
            [options[name] for name in ("model", "data", "out")], ["base", ".../my chats.jsonl", "run"]
        )
        self.assertIn(
            "--model base --data '.../my chats.jsonl' --out run", (self.work / "run/README.md").read_text()
        )


if __name__ == "__main__":
    main()
