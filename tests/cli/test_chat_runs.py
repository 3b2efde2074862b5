"""Chat data in whole runs: the date that a template prints, resuming, ranks, `eval` and `measure`."""

import datetime
import shutil

from process_support import CheckpointTestCase, outcome
from ranks_support import MPIRUN, NO_LEAK_CHECK, RanksTestCase, needs_mpi
from support import EXIT_USAGE, HEFT, contents, in_order, main, read_summary, training
from text_support import CHATML, ChatTestCase

DATED = "{{ strftime_now('%d %b %Y') }}\n" + CHATML
HOURS_EAST = (-12, 14)  # two time zones that are never on the same day
EARLY, LATE = ({"TZ": f"ZONE{-hours:+}"} for hours in HOURS_EAST)
CHATS = [("a", "b"), ("c", "d", "e", "f"), ("g", "h i"), ("j", "k")]
RUN = ["--from-scratch", "--method", "fp32", "--steps", 2, "--seq-len", 96, "--save-every", 1]


def today(hours_east):
    return datetime.datetime.now(datetime.timezone(datetime.timedelta(hours=hours_east))).date().isoformat()


def date_of(out):
    return read_summary(out)["options"]["chat-date"]


class DateTest(ChatTestCase, CheckpointTestCase):
    def test_the_date_is_today_unless_it_is_given_and_must_be_a_day(self):
        command = ["data", "--model", self.untrained("{{ strftime_now('%Y-%m-%d') }}" + CHATML)]
        command += ["--data", self.chats("ab")]
        for hours, zone in zip(HOURS_EAST, (EARLY, LATE), strict=True):
            before, text = today(hours), self.heft_json(*command, env=zone)["items"][0]["text"]
            self.assertIn(text[:10], (before, today(hours)))
        self.assertIn("\n2024-02-29<", self.heft(*command, "--chat-date", "2024-02-29").stdout)
        for date in ("2023-02-29", "2024-13-01", "2024-2-9", "24-02-09", "2024-02-09x", "today"):
            self.assert_refused([*command, "--chat-date", date], "YYYY-MM-DD", date, status=EXIT_USAGE)

    def test_a_resume_on_another_day_has_the_same_tokens(self):
        model, data = self.untrained(DATED), self.chats(*CHATS)
        whole = self.train(model, data, *RUN, env=EARLY)
        self.assertNotEqual(
            outcome(self.train(model, data, *RUN, env=LATE))["weights"], outcome(whole)["weights"]
        )
        for out, resume in (
            (self.interrupted(whole, 1), ["--resume"]),
            (self.new_folder(), ["--resume-from", whole / "checkpoint-1"]),
        ):
            self.assertIn("resuming", self.heft(*training(model, data, out), *RUN, *resume, env=LATE).stderr)
            self.assertEqual((outcome(out), date_of(out)), (outcome(whole), date_of(whole)))

        other_day = [*training(model, data, self.interrupted(whole, 1)), *RUN, "--chat-date", "2001-02-03"]
        self.assert_refused([*other_day, "--resume"], in_order("--chat-date", date_of(whole), "2001-02-03"))
        for checkpoint in whole.glob("checkpoint-*"):
            shutil.rmtree(checkpoint)
        self.assert_already_finished(*training(model, data, whole), *RUN, "--resume", env=LATE)

    def test_a_template_that_reads_no_date_leaves_none_in_the_result(self):
        model, data, out = self.untrained(), self.chats(*CHATS), self.new_folder()
        results = []
        for zone in (EARLY, LATE):
            self.heft(*training(model, data, out), *RUN, "--overwrite", env=zone)
            self.assertIsNone(date_of(out))
            timed = ("summary.json", "metrics.jsonl", "report.html")
            results.append({name: content for name, content in contents(out).items() if name not in timed})
        self.assertEqual(*results)

    def test_a_resume_goes_by_the_templates_tokens_and_not_its_path(self):
        model, data, template = self.untrained(), self.chats(*CHATS), self.scratch / "moved.jinja"
        whole = self.train(model, data, *RUN)
        command = [*training(model, data, self.interrupted(whole, 1)), *RUN]
        command += ["--resume", "--chat-template", template]
        template.write_text("x" + CHATML)
        self.assert_refused(command, "tokens", "--chat-template")
        template.write_text(CHATML)
        self.assertIn("resuming", self.heft(*command).stderr)


class OtherCommandsTest(ChatTestCase, RanksTestCase):
    def test_eval_and_measure_read_chats_with_the_given_template_and_date(self):
        model, data, template = self.random_model(), self.chats(*CHATS), self.scratch / "dated.jinja"
        template.write_text(DATED)
        reading = ["--chat-template", template, "--chat-date", "2024-07-26", "--seq-len", 96]
        items = self.heft_json("data", "--model", model, "--data", data, "--show", 4, *reading)["items"]
        ids = self.rows([{key: item[key] for key in ("input_ids", "labels")} for item in items])
        self.assertEqual(self.loss(model, data, *reading), self.loss(model, ids))
        self.assertNotEqual(self.loss(model, data), self.loss(model, ids))

        measure = ["measure", "--model", model, "--methods", "fp32", "--steps", 1, "--threads", 1, *reading]
        losses = [self.heft_json(*measure, "--data", path)["runs"][0]["loss"] for path in (data, ids)]
        self.assertGreater(losses[0], 0)
        self.assertEqual(*losses)

    @needs_mpi
    def test_ranks_on_different_days_take_the_first_ones(self):
        model, data, out = self.untrained(DATED), self.chats(*CHATS), self.new_folder()
        command = [*training(model, data, out), *RUN, "--batch-size", 2]
        first, second = (["-n", 1, "env", f"TZ={zone['TZ']}"] for zone in (EARLY, LATE))
        launcher = ["env", f"LSAN_OPTIONS={NO_LEAK_CHECK}", MPIRUN, *first, HEFT, *command, ":", *second]
        self.heft(*command, wrapper=launcher)
        alone = self.train(model, data, *RUN, "--chat-date", date_of(out))
        self.assertNotEqual(date_of(out), today(HOURS_EAST[1]))
        self.assert_same_steps(out, alone)


if __name__ == "__main__":
    main()
