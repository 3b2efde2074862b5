"""Which files, rows and keys of the data reach the model."""

from records_support import RecordsTestCase, as_lines, as_table
from support import MODEL, main, read_jsonl, training


class PartsTest(RecordsTestCase):
    def test_held_out_files_are_known_by_their_names(self):
        folders = [
            (["trainset"], ["devset", "testset"]),
            (["TrainData"], ["TestData"]),
            (["train"], ["holdout", "held-out"]),
            (["data"], ["data_test"]),
            (["data"], ["test_data"]),
            (["chat"], ["val-chat", "chatTest"]),
            (["training_data/a"], ["training_data/test"]),
            (["train", "contest", "latest", "device", "validate_forms", "DevOps", "testsetup"], []),
            (["diet", "blood_test"], []),
        ]
        for number, (trained, held) in enumerate(folders):
            with self.subTest(trained=trained, held=held):
                for name in trained + held:
                    self.save(f"{number}/{name}.jsonl", as_lines([{"text": f" {name}"}]))
                self.assertCountEqual(self.texts("--data", number), [f" «{name}$»" for name in trained])

    def test_a_record_says_which_part_it_is_in(self):
        parts = ["train", "Test", "validation", "", "test", "dev"]
        rows = [{"input_ids": [1, 10 + i], "split": part} for i, part in enumerate(parts)]

        def loss_of(*numbers):
            records = [{"input_ids": rows[i]["input_ids"]} for i in numbers]
            return self.loss(MODEL, self.save("plain.jsonl", as_lines(records)))

        for name, spell in (("d.jsonl", as_lines), ("d.csv", as_table)):
            result, notes = self.read("--data", self.save(name, spell(rows)))
            self.assertEqual([item["input_ids"][1] for item in result["items"]], [10, 13])
            self.assertIn("4 records", notes)
            self.assertEqual(self.loss(MODEL, name), loss_of(2, 5))
            self.assertEqual(self.loss(MODEL, self.save(name, spell(rows[:2]))), loss_of(1))
            self.assertEqual(self.loss(MODEL, self.save(name, spell(rows[:1]))), loss_of(0))
            self.assert_data_refused(self.save(name, spell(rows[1:3])), name, "split")
        out, name = self.new_folder(), self.save("d.jsonl", as_lines(rows))
        self.heft(
            *training(MODEL, name, out), "--eval-data", name, "--lr", 0, "--precision", "fp32", "--steps", 1
        )
        losses = [line["eval_loss"] for line in read_jsonl(out / "metrics.jsonl") if "eval_loss" in line]
        self.assert_close(losses[-1], loss_of(2, 5), relative=1e-5)


if __name__ == "__main__":
    main()
