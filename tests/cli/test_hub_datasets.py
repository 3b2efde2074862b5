"""Datasets by Hub id, through the mock Hub."""

import gzip
import json
import shutil
import sys

from parity_support import BERT, IMAGES, RESNET
from ranks_support import MPI_VARIABLES, mpirun, needs_mpi
from support import (
    EXIT_USAGE,
    FIXTURES,
    MODEL,
    PARITY,
    ROOT,
    HeftTestCase,
    main,
    read_summary,
    training,
    weights_file,
)

sys.path.insert(0, str(ROOT / "tests/support"))
from mock_hub import MockHub, Repository  # noqa: E402

SET = "org/set"
PARTS = ["train.jsonl", "validation.jsonl", "test.jsonl"]
SHARDS = [
    f"data/{name}.jsonl" for name in ("train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001")
]
CARD = """
license: mit
configs:
- config_name: en
  default: true
  data_files: &parts
  - split: train
    path: [en/b.jsonl, "./en/a*"]
  - {split: test, path: 'en/**/held.jsonl'}
- config_name: 2024
  data_dir: de
- config_name: flat
  data_files: "*/a.jsonl"
- <<: {data_files: *parts}
  config_name: again
"""
CARD_FILES = ["de/a.jsonl", "de/dev.jsonl", "de/train.jsonl", "en/a.jsonl", "en/b.jsonl", "en/x/y/held.jsonl"]

# The card, the files, and the files in order of each (subset, split).
LAYOUTS = [
    (
        None,
        [*SHARDS, "data/odd_one-00000-of-00001-ab12.jsonl", "train.jsonl"],
        {(None, "train"): SHARDS[:2], (None, "odd_one"): ["data/odd_one-00000-of-00001-ab12.jsonl"]},
    ),
    (
        None,
        ["x/train/b.jsonl", "x/train/test.jsonl", "my-dev2/a.jsonl", "val.jsonl", "train/.old/a.jsonl"],
        {
            (None, "train"): ["x/train/b.jsonl", "x/train/test.jsonl"],
            (None, "validation"): ["my-dev2/a.jsonl"],
        },
    ),
    (
        None,
        ["a_train.jsonl", "train1.jsonl.gz", "trainer.jsonl", "x/eval.jsonl", "contest.jsonl"],
        {(None, "train"): ["train1.jsonl.gz", "a_train.jsonl"], (None, "test"): ["x/eval.jsonl"]},
    ),
    (
        "license: mit",
        ["b.jsonl", "a/c.json", "notes.txt", "dataset_dict.json", ".a.jsonl", "__MACOSX/b.jsonl"],
        {(None, "train"): ["a/c.json", "b.jsonl"]},
    ),
    (
        CARD,
        CARD_FILES,
        {
            (None, "train"): ["en/b.jsonl", "en/a.jsonl"],
            ("again", "test"): ["en/x/y/held.jsonl"],
            ("2024", "validation"): ["de/dev.jsonl"],
            ("flat", "train"): ["de/a.jsonl", "en/a.jsonl"],
        },
    ),
]


class HubDatasetTest(HeftTestCase):
    def setUp(self):
        super().setUp()
        self.hub = MockHub(self.scratch / "hub")
        self.addCleanup(self.hub.__exit__)
        self.home = self.scratch / "hf-home"
        self.names = []

    def environment(self, arguments=()):
        return self.hub.environment(self.home) | {"CUDA_VISIBLE_DEVICES": ""}

    def serve(self, names, card=None, repo=SET):
        """Each file has one example, whose first token is its place in `self.names`."""
        folder = self.hub.root / "datasets" / repo
        shutil.rmtree(folder, ignore_errors=True)
        for name in names:
            record = json.dumps({"input_ids": [len(self.names), 1, 2]}).encode()
            self.names.append(name)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(gzip.compress(record, mtime=0) if name.endswith(".gz") else record)
        if card:
            (folder / "README.md").write_text(f"---\n{card}\n---\n# A dataset\n\n---\nnot: [yaml\n")
        return folder

    def showing(self, *options, data=SET):
        return ["data", "--model", MODEL, "--data", data, *options]

    def read(self, *options, **run_options):
        """The files that gave examples, in order."""
        items = self.heft_json(*self.showing("--show", 99, *options), **run_options)["items"]
        return [self.names[item["input_ids"][0]] for item in items]

    def downloaded(self):
        """The files but cards that were asked for since the last call."""
        paths = [request["path"] for request in self.hub.take_requests()]
        return {path.split("/", 6)[6] for path in paths if "/resolve/" in path} - {"README.md"}

    def test_the_list_of_presets_counts_a_chosen_subset(self):
        self.serve(CARD_FILES, CARD)
        chosen = ("--subset", "flat", "--split", "train", "--data-revision", "main")
        plan = self.heft_json("plan", "--card=t4", "--method=lora", "--memory=1GiB", "--data", SET, *chosen)
        self.assert_says(plan["warnings"][0], "6 tokens")
        self.assertEqual(plan["runs"][-1]["steps"], 1)

    def test_only_the_files_of_a_split_are_downloaded_and_read_in_order(self):
        self.hub.behave(page=3)
        for card, names, splits in LAYOUTS:
            self.serve(names, card)
            for (subset, split), wanted in splits.items():
                with self.subTest(names=names, subset=subset, split=split):
                    shutil.rmtree(self.home, ignore_errors=True)
                    options = [] if split == "train" else ["--split", split]
                    self.assertEqual(self.read(*options, *(["--subset", subset] if subset else [])), wanted)
                    self.assertEqual(self.downloaded(), set(wanted))

    def test_a_card_may_have_any_line_ends(self):
        card = self.serve(CARD_FILES, CARD) / "README.md"
        text = card.read_text()
        for end, encoding in (("\r\n", "utf-8-sig"), ("\r", "utf-8")):
            card.write_bytes(text.replace("\n", end).encode(encoding))
            self.assertEqual(self.read(), ["en/b.jsonl", "en/a.jsonl"])

    def test_mirrors_and_their_pages(self):
        self.serve(SHARDS, "license: mit")
        for mirror in ({"page": 0}, {"api": False, "plain": True, "page": 1}):
            shutil.rmtree(self.home, ignore_errors=True)
            self.hub.behave(**mirror)
            self.assertEqual(self.read(), SHARDS[:2])
        shutil.rmtree(self.home)
        self.hub.take_requests()
        self.hub.behave(headers={"Link": f'<{self.hub.cdn}/tree?recursive=true&cursor=1>; rel="next"'})
        self.assert_refused(self.showing(), "list of files")  # which has no end
        self.assertEqual(self.hub.count_requests("cdn"), 0)

    def test_held_out_splits(self):
        for names, options, wanted in (
            (PARTS, [], PARTS[:2]),
            (PARTS, ["--eval-split", 0], PARTS[:1]),
            (PARTS, ["--split", "test"], PARTS[2:]),
            (SHARDS, ["--eval-data", SET, "--eval-every", 1], SHARDS),
        ):
            self.serve(names)
            summary = read_summary(self.train(MODEL, SET, *options))
            self.assertEqual(self.downloaded(), set(wanted))
            self.assertEqual(summary.get("eval_loss") is not None, len(wanted) > 1)
        served = self.serve(PARTS)
        self.assertEqual(self.loss(MODEL, SET), self.loss(MODEL, served / "validation.jsonl"))
        self.assertEqual(self.downloaded(), {"validation.jsonl"})

    def test_a_held_out_split_goes_with_its_training_split(self):
        names = [f"data/{a}_{b}-00000-of-00001.jsonl" for a in ("test", "train") for b in ("gen", "sft")]
        self.serve(names)
        self.assert_refused(self.showing(), "--split", "train_gen", "train_sft")
        self.train(MODEL, SET, "--split", "train_sft", "--eval-data", SET)
        self.assertEqual(self.downloaded(), {names[1], names[3]})

    def test_several_datasets_and_local_files(self):
        self.serve(CARD_FILES, CARD)
        local = self.serve(PARTS, repo="org/other") / "test.jsonl"
        read = self.read("--data", local, "--data", "org/other", "--subset", "2024")
        self.assertEqual(read, ["de/train.jsonl", "test.jsonl", "train.jsonl"])
        self.downloaded()
        self.train(MODEL, local, "--eval-data", SET, "--subset", "2024")
        self.assertEqual(self.downloaded(), {"de/dev.jsonl"})

    def test_the_cache_works_offline(self):
        commit = Repository(self.serve(SHARDS, "license: mit")).commit
        self.read()
        cache = self.home / "hub/datasets--org--set"
        self.assertEqual((cache / "refs/main").read_text(), commit)
        self.hub.take_requests()
        offline = {"HF_HUB_OFFLINE": "1"}
        for env in (offline, {"HF_DATASETS_OFFLINE": "1"}, {"HF_ENDPOINT": self.hub.dead_endpoint}):
            self.assertEqual(self.read(env=env), SHARDS[:2])
        self.assert_refused(
            training(MODEL, SET, "out"), SHARDS[2], "HF_HUB_OFFLINE", "--eval-split 0", env=offline
        )
        (cache / "snapshots" / commit / SHARDS[1]).unlink()
        self.assert_refused(self.showing(), SHARDS[1], env=offline)
        shutil.rmtree(cache / "trees")  # as `datasets` leaves it
        (warning,) = self.heft_json(*self.showing(), env=offline)["warnings"]
        self.assertIn("in part", warning)
        self.assertEqual(self.hub.take_requests(), [])

    def test_a_resumed_run_keeps_its_subset_and_commit(self):
        commit = Repository(self.serve(CARD_FILES, CARD)).commit
        whole = self.train(MODEL, SET, "--subset", "2024", "--steps", 2, "--save-every", 1)
        self.assertEqual(read_summary(whole)["options"]["data-revision"], f"{SET}@{commit}")
        self.serve(CARD_FILES, CARD)
        self.read("--subset", "2024")
        resuming = ["--resume-from", whole / "checkpoint-1"]
        resumed = self.train(MODEL, SET, *resuming)
        self.assertEqual(weights_file(resumed).read_bytes(), weights_file(whole).read_bytes())
        self.heft(*training(MODEL, SET, whole), "--resume")
        self.assert_refused([*training(MODEL, SET, "out"), *resuming, "--data-revision", "main"], commit)

    def test_classifiers_and_the_other_commands(self):
        texts = PARITY / "bert/data.jsonl"
        served = self.serve(["train.jsonl", "test.jsonl"])
        self.assertEqual(self.heft_json("plan", "--model", MODEL, "--data", SET)["warnings"], [])
        trial = ["--methods", "lora", "--steps", 1, "--threads", 1, "--split", "test"]
        (run,) = self.heft_json("measure", "--model", MODEL, "--data", SET, *trial)["runs"]
        self.assertNotIn("error", run)

        shutil.copy(texts, served / "test.jsonl")
        predict = ["predict", "--model", BERT, "--text-column", "first,second", "--data"]
        self.assertEqual(self.heft(*predict, SET).stdout, self.heft(*predict, texts).stdout)

        shutil.rmtree(served)
        served.mkdir()
        (served / "dev.csv").write_text("text,label\na b,ant\nc d,bee\n")
        self.assertEqual(self.loss(BERT, SET), self.loss(BERT, served / "dev.csv"))

        shutil.rmtree(served)
        for name in ("train/ant/00.png", "test/ant/01.png", "test/bee/00.png"):
            (served / name).parent.mkdir(parents=True)
            shutil.copy(IMAGES / "ant/00.png", served / name)
        self.downloaded()
        self.assertEqual(self.loss(RESNET, SET), self.loss(RESNET, served / "test"))
        self.assertEqual(self.downloaded(), {"test/ant/01.png", "test/bee/00.png"})

    def serve_parquet(self):
        shutil.copytree(FIXTURES / "parquet/images", self.hub.root / "datasets" / SET / "data")

    def test_parquet_shards_bring_their_images_and_class_names(self):
        self.serve_parquet()
        summary = read_summary(self.train(RESNET, SET, "--steps", 1))
        self.assertEqual([each["label"] for each in summary["classes"]], ["light", "dark", "unseen"])
        self.assertEqual(sum(each["examples"] for each in summary["classes"]), 4)

    @needs_mpi
    def test_two_ranks_share_a_parquet_dataset_that_is_not_yet_downloaded(self):
        self.serve_parquet()
        model, options = PARITY / "vit/model", ["--method", "fp32", "--steps", 2, "--no-augment"]
        env = self.environment() | MPI_VARIABLES | {"TMPDIR": str(self.scratch)}
        both = self.train(model, SET, *options, "--batch-size", 2, wrapper=mpirun(2), env=env)
        alone = self.train(model, SET, *options, "--batch-size", 4)
        for key in ("loss", "eval_loss"):
            self.assert_close(read_summary(both)[key], read_summary(alone)[key], relative=1e-4)

    def test_what_cannot_be_read_is_explained_before_any_download(self):
        two = "configs: [{config_name: first}, {config_name: second}]"
        for names, card, options, facts in (
            (PARTS, two, [], ["--subset", "first", "second"]),
            (PARTS, two, ["--subset", "secnd"], ["secnd", "first", 'mean "second"']),
            (PARTS, None, ["--split", "dev"], ["dev", "train", "validation", "test"]),
            (PARTS[2:], None, [], ["--split", "test"]),
            (PARTS[:1], None, ["--eval-data", SET], ["validation", "train", "--eval-split"]),
            (["set.py", *PARTS], None, [], ["loading script", "set.py"]),
            (["train.arrow"], None, [], ["train.arrow", "JSON Lines"]),
            (["logo.svg"], None, [], ["no files"]),
            (PARTS, "a: 1\nconfigs: [}", [], ["README.md:3"]),
            (PARTS, "a: " + "[" * 100_000, [], ["nested"]),
            (PARTS, "configs: [{data_files: a}]", [], ["config_name"]),
            (PARTS, "configs: [{config_name: a, data_files: [{path: b}]}]", [], ["split"]),
            (PARTS, "configs: [{config_name: a, data_files: ../train.jsonl}]", [], ["../train.jsonl"]),
        ):
            with self.subTest(facts):
                self.serve(names, card)
                self.assert_refused([*training(MODEL, SET, "out"), *options], SET, *facts)
                self.assertEqual(self.downloaded(), set())
        self.serve(PARTS[:1])
        self.assert_refused(
            [*training(MODEL, SET, "out"), "--eval-every", 1], "--eval-data", status=EXIT_USAGE
        )

    def test_a_gated_dataset(self):
        self.serve(PARTS)
        self.hub.behave(access="gated", token="hf_secret")
        self.assert_refused(
            self.showing(), "dataset is gated", f"{self.hub.endpoint}/datasets/{SET}", "HF_TOKEN"
        )
        self.assertEqual(self.read(env={"HF_TOKEN": "hf_secret"}), PARTS[:1])

    def test_local_paths_come_first(self):
        shutil.copytree(self.serve(["a.jsonl"]), self.scratch / SET)
        self.assertEqual(self.read(), ["a.jsonl"])
        self.assert_refused(self.showing("--split", "train"), "--split", status=EXIT_USAGE)
        for path in ("org/absent.jsonl", "absent", "./org/absent", "org/set/absent"):
            self.assert_refused(self.showing(data=path), path, "No such file")
        self.assertEqual(self.hub.take_requests(), [])
        self.assert_refused(self.showing(data="org/sett"), f"mean {SET}")
        self.assert_refused(self.showing(data="my/absent"), "no such dataset", "no such file or folder")


if __name__ == "__main__":
    main()
