"""What a record says about which of its tokens to train is obeyed."""

from support import main
from text_support import TEMPLATE, RecordsTestCase, as_table, as_text, turns

IDS = list(b"abcde")


def second(**marks):
    talk = turns("a", "b", "c", "d")
    return {"messages": [talk[0] | {"id": 1}, talk[1] | marks, *talk[2:]]}


def answered(content, **more):
    return {"messages": [*turns("q"), {"role": "assistant", "content": content} | more]}


def detail(*ranges):
    return [{"begin_offset": first, "end_offset": last, "train": train} for first, last, train in ranges]


class TrainedPartsTest(RecordsTestCase):
    def test_every_spelling_of_a_turns_flag(self):
        keys = ("weight", "loss", "loss_mask", "Loss Weight", "train", "training", "step_loss_mask")
        self.assert_all_give(
            "<user>a$<assistant>b$<user>c$<assistant>«d$»",
            *(second(**{key: off}) for key in keys for off in (0, 0.0, False, "False")),
            second(masked=True),
            second(loss=False, weight=0),
            second(content=[{"type": "text", "value": "b", "train": False}]),
            second() | {"loss_mask": [0, 0, 0, 1]},
        )
        self.assert_all_give(
            "<user>a$<assistant>«b$»<user>c$<assistant>«d$»",
            *(second(**{key: on}) for key in keys for on in (1.0, True, None)),
            second(masked=False),
        )

    def test_a_question_is_trained_if_it_asks_to_be(self):
        question, answer = turns("a", "b")
        self.assert_all_give("<user>«a$»<assistant>«b$»", {"messages": [question | {"train": True}, answer]})
        self.assert_all_give("<user>a$<assistant>«b$»", {"messages": [question | {"weight": 1}, answer]})
        self.save("chat.jinja", "{% generation %}{% endgeneration %}" + TEMPLATE)
        self.assert_data_refused(self.rows([[question | {"train": True}, answer]]), "message 1", "generation")

    def test_parts_of_an_answer(self):
        parts = [{"text": "né ", "train": False}, {"text": "yes"}, {"text": " no", "weight": 0}]
        self.assert_all_give(
            "<user>q$<assistant>né «yes» no«$»",
            answered(parts),
            answered("né yes no", train_detail=detail((0, 2, False), (3, 5, True), (6, 8, False))),
            answered("né yes no", train_detail=detail((3, 3, True), (4, 5, True))),
        )
        self.save("chat.jinja", TEMPLATE.replace("m.content", "m.content | trim"))
        self.assert_all_give(
            "<user>q$<assistant>a«b»c«$»", answered("  abc  ", train_detail=detail((3, 3, True)))
        )
        self.save("chat.jinja", TEMPLATE.replace("m.content", "m.content | upper"))
        self.assert_data_refused(self.rows([answered(parts)]), "message 2", "part")

    def test_ambiguous_marks_are_refused(self):
        for record, fact in (
            (second(loss_weight=0.5), '"loss_weight"'),
            (second(loss=True, weight=0), "disagree"),
            (second(mask=1), '"mask"'),
            (second() | {"loss_mask": [0, 1]}, "4 messages"),
            (second(train_detail=detail((0, 0, True), (0, 0, False))), "range 2"),
            (second(train_detail=detail((5, 6, True))), "range 1"),
            ({"input_ids": IDS, "loss_mask": [0, 1, 0.5, 1, 1]}, "loss_mask[2]"),
            ({"input_ids": IDS, "completion_mask": [0, 1]}, ('"completion_mask"', 2)),
            ({"input_ids": IDS, "seq_lengths": [2, 2]}, "seq_lengths"),
        ):
            with self.subTest(fact):
                self.assert_data_refused(self.rows([record]), "rows.jsonl:1:", fact)

    def test_masks_of_ids(self):
        mask = [0, 0, 1, 0, 1]
        keys = ("completion_mask", "assistant_masks", "loss_mask", "response_mask")
        self.assert_all_give(
            "ab«c»d«e»",
            *({"input_ids": IDS, key: mask} for key in keys),
            {"input_ids": IDS, "label_ids": [-100, -100, 99, -100, 101]},
            {"input_ids": IDS, "labels": IDS, "loss_mask": [bool(flag) for flag in mask]},
            {"input_ids": IDS, "completion_mask": [0, 0, 1, 1, 1], "assistant_masks": [1, 1, 1, 0, 1]},
            {"input_ids": [0, *IDS], "attention_mask": [0, 1, 1, 1, 1, 1], "loss_mask": [1, *mask]},
        )
        table = self.save("ids.csv", as_table([{"input_ids": IDS, "completion_mask": mask}]))
        self.assertEqual(self.texts("--data", table), ["ab«c»d«e»"])

    def test_packed_rows_come_apart(self):
        for more in ({"seq_lengths": [2, 3]}, {"position_ids": [0, 1, 0, 1, 2]}):
            self.assertEqual(self.texts("--data", self.rows([{"input_ids": IDS} | more])), ["a«b»", "c«de»"])

    def test_labels_that_were_shifted_already(self):
        notes = self.read("--data", self.rows([{"input_ids": IDS, "labels": [*IDS[1:], -100]}]))[1]
        self.assertRegex(notes, "warning: .*rows.jsonl:1: .*shift")

    def test_rejected_answers_are_dropped(self):
        good, bad = turns("q", "4"), turns("q", "5")
        records = [
            {"prompt": good[:1], "completion": good[1:], "label": True},
            {"prompt": bad[:1], "completion": bad[1:], "label": False},
            {"prompt": "q", "completion": "5", "label": "False"},
            {"instruction": "q", "output": "5", "kto_tag": False},
            {"messages": bad, "weight": 0},
        ]
        result, notes = self.read("--data", self.rows(records))
        self.assertEqual([as_text(item) for item in result["items"]], ["<user>q$<assistant>«4$»"])
        self.assertEqual(result["dropped"], 4)
        self.assertRegex(notes, 'rows.jsonl:2: .*"label"')

    def test_every_ignored_key_is_named_once(self):
        records = [second(), second(stars=1) | {"source": "x"}, second(ignore_loss=1) | {"label": 3}] * 2
        notes = self.read("--data", self.rows(records))[1]
        for key, kind in (("id", "note"), ("stars", "note"), ("source", "note"), ("ignore_loss", "warning")):
            self.assertRegex(notes, f'{kind}: .*"{key}"')
            self.assertEqual(notes.count(f'"{key}"'), 1)
        self.assertRegex(notes, 'warning: .*"label"')


if __name__ == "__main__":
    main()
