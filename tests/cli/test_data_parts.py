"""Which files, rows and keys of the data reach the model."""

from records_support import RecordsTestCase, as_lines
from support import main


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


if __name__ == "__main__":
    main()
