"""`heft data`: what it shows and counts is what `train` gets."""

import shutil

from parity_support import BERT, IMAGES, RESNET
from process_support import Terminal
from support import EXIT_USAGE, FIXTURES, MODEL, HeftTestCase, in_order, main, read_summary, training
from text_support import BYTES_EOS


def showing(data, model="tiny"):
    return ["data", "--model", model, "--data", data]


class DataCommandTest(HeftTestCase):
    def pairs(self, *pairs):
        return self.rows([{"prompt": prompt, "completion": completion} for prompt, completion in pairs])

    def test_items_are_the_first_examples_in_file_order(self):
        data = self.pairs(("ab", "c"), ("d", "ef"), ("g", "hijkl"))
        result = self.heft_json(*showing(data), "--show", 2)
        self.assertEqual(
            [(item["input_ids"], item["labels"]) for item in result["items"]],
            [
                ([*b"abc", BYTES_EOS], [-100, -100, *b"c", BYTES_EOS]),
                ([*b"def", BYTES_EOS], [-100, *b"ef", BYTES_EOS]),
            ],
        )
        self.assertEqual([result[key] for key in ("examples", "tokens", "targets")], [3, 15, 11])
        self.assertEqual(result["lengths"], {"shortest": 4, "median": 4, "p95": 7, "longest": 7})
        self.assertEqual(self.heft_json(*showing(data), "--show", 0)["items"], [])

    def test_several_files_are_one_dataset_but_images_come_from_one_folder(self):
        result = self.heft_json(*showing(self.pairs(("a", "b"))), self.pairs(("c", "d")))
        self.assertEqual(
            [item["input_ids"] for item in result["items"]], [[*b"ab", BYTES_EOS], [*b"cd", BYTES_EOS]]
        )
        self.assert_refused(
            [*showing(IMAGES / "ant", RESNET), IMAGES / "bee"], "one folder", status=EXIT_USAGE
        )

    def test_a_file_that_is_named_twice_is_noted(self):
        data = self.pairs(("a", "b"))
        self.assert_says(self.heft(*showing(data), data).stderr, ("note:", "again"))

    def test_it_and_train_say_what_seq_len_cuts_off(self):
        data = self.pairs(("a", "b"), ("a", "bcdefg"), ("abcdefgh", "i"), ("c", "d"))
        wanted = {"cut": 1, "dropped": 1, "lost_targets": 6, "needed_seq_len": 10}
        result = self.heft_json(*showing(data), "--seq-len", 4)
        self.assertEqual({key: result[key] for key in wanted}, wanted)
        self.assert_says(self.heft(*showing(data), "--seq-len", 4).stdout, (6, 13, "--seq-len 10"))
        for length, lost in ((9, 1), (10, 0)):
            self.assertEqual(self.heft_json(*showing(data), "--seq-len", length)["lost_targets"], lost)

        out = self.new_folder()
        run = self.heft(*training("tiny", data, out), "--from-scratch", "--seq-len", 4, "--eval-split", 0.3)
        self.assert_says(run.stdout + run.stderr, "--seq-len 10")
        summary = read_summary(out)
        self.assertEqual({key: summary[key] for key in wanted}, wanted)

    def test_a_pipe_gets_marks_and_no_escape_sequence(self):
        shown = self.heft(*showing(self.pairs(("a\r\nb\x1b[2J", " 四\x9b\n")))).stdout
        self.assertIn("a\\x0d↵\nb\\x1b[2J⟦ 四\\xc2\\x9b↵\n<", shown)
        self.assertNotIn("\x1b", shown)

    def test_a_terminal_gets_colour_unless_it_is_refused(self):
        command = showing(self.pairs(("ab", "cd")))
        self.assertIn("ab\x1b[32;4mcd\x1b[1m<", Terminal(self, *command).finish())
        plain = Terminal(self, *command, env={"NO_COLOR": "1"}).finish()
        self.assertIn("ab⟦cd<", plain)
        self.assertNotIn("\x1b", plain)

    def test_it_needs_no_weights_and_keeps_spaces_at_the_marks(self):
        model = self.copy_model("llama2", vocab_size=2000)
        for weights in model.glob("*.safetensors*"):
            weights.unlink()
        shutil.copy(FIXTURES / "tokenizers/llama2/tokenizer.json", model)
        self.assertIn("the⟦ cat", self.heft(*showing(self.pairs(("the", " cat")), model)).stdout)
        self.assert_refused(["data", "--model", model], "--data", status=EXIT_USAGE)

    def test_ids_with_no_tokenizer_are_shown_as_numbers(self):
        data = self.rows([{"input_ids": [5, 6, 7, 8], "labels": [5, -100, 7, 9]}])
        self.assertIn("\n5 6 ⟦7 8(label 9)⟧\n", self.heft(*showing(data, MODEL)).stdout)

    def test_labelled_texts(self):
        data = self.rows([{"text": text, "label": label} for text, label in ("ay", "bx", "cy")])
        result = self.heft_json(*showing(data, BERT))
        self.assertEqual([item["label"] for item in result["items"]], ["y", "x", "y"])
        self.assertEqual(result["classes"], [{"label": "x", "examples": 1}, {"label": "y", "examples": 2}])
        self.assert_says(self.heft(*showing(data, BERT)).stdout, in_order(3, "x"), "\n[CLS] b [SEP]\n")

    def test_images(self):
        files = sorted(IMAGES.glob("*/*"))
        result = self.heft_json(*showing(IMAGES, RESNET), "--show", 100)
        self.assertEqual(result["items"], [{"image": str(file), "label": file.parent.name} for file in files])
        self.assertIn("24 x 24", self.heft(*showing(IMAGES, RESNET), "--image-size", 24).stdout)


if __name__ == "__main__":
    main()
