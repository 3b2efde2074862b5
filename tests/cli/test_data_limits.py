"""Data past each limit is refused within a second of CPU time and 1 GiB."""

import gzip
import json
import os
import resource
import subprocess

from records_support import RecordsTestCase, turns
from support import EXIT_FAILURE, HEFT, SANITIZED, main

MIB = 2**20


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))


def keyed(count):
    return "{" + ",".join(f'"{key}":1' for key in range(count)) + "}"


class DataLimitsTest(RecordsTestCase):
    def measure(self, *words):
        """The exit status, the notes and the operating system's account of `heft data`."""
        with subprocess.Popen(
            [str(word) for word in (HEFT, "data", *self.chat, *words)],
            cwd=self.scratch,
            env=self.environment() | {"OMP_NUM_THREADS": "1"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=None if SANITIZED else cap_memory,
        ) as process:
            notes = process.stderr.read()
            _, status, usage = os.wait4(process.pid, 0)
        return os.waitstatus_to_exitcode(status), notes, usage

    def assert_quickly_refused(self, phrase, *words):
        with self.subTest(words):
            status, notes, usage = self.measure(*words)
            self.assertEqual(status, EXIT_FAILURE, notes)
            self.assertIn(phrase, notes)
            if not SANITIZED:
                self.assertLess(usage.ru_utime + usage.ru_stime, 1)

    def test_files_past_a_limit(self):
        for name, contents, phrase in (
            ("long.jsonl", '{"text": "' + "a" * 8 * MIB, ":1: this record is larger than the limit of 8 MiB"),
            ("long.csv", "text\n" + "a" * 9 * MIB, ":2: this row is larger than the limit of 8 MiB"),
            (
                "long.json",
                json.dumps(turns("a" * MIB) * 9),
                ":1: this record is larger than the limit of 8 MiB",
            ),
            ("deep.json", "[" * MIB, ":1: this record is nested deeper than the limit of 64"),
            ("deep.csv", "messages\n" + "[" * 65, "nested deeper than the limit of 64"),
            (
                "many.jsonl",
                '{"a": [' + "{}," * MIB,
                ":1: this record has more than the limit of 1048576 values",
            ),
            ("keys.jsonl", keyed(600000), ":1: this record has more than the limit of 100000 keys"),
            ("inner.jsonl", '{"a": [' + '{"a":1},' * 100000, "`jq -c '.KEY[]'` if they lie under KEY"),
            ("keys.csv", 'messages\n"[' + keyed(100001).replace('"', "'") + ']"', "limit of 100000 keys"),
            ("wide.csv", "text," * 10001, ":1: this row has more than the limit of 10000 columns"),
            (
                "blank.jsonl",
                " " * 17 * MIB,
                ":1: the blank space after this point is past the limit of 16 MiB",
            ),
            ("blank.csv", "\n" * (MIB + 2), ":1: the blank rows from here on are past the limit"),
            ("run.txt", " " * MIB, ":1: the text before this point is one unbroken run"),
            ("bomb.txt.gz", gzip.compress(b"a\n" * MIB) * 1000, "more than the limit of 400 times its size"),
        ):
            self.assert_quickly_refused(phrase, "--data", self.save(name, contents))

    def test_a_bad_record_at_the_limits(self):
        for ending, phrase in (("}", "a record needs"), (",}", "not valid JSON")):
            data = self.save("most.jsonl", keyed(100000)[:-1] + ending)
            self.assert_quickly_refused(phrase, "--data", data)

    def test_templates_past_a_limit(self):
        data = self.rows([{"messages": turns("a", "b")}])
        for source in (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            '{% set n = namespace(s="ab") %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}',
            '{% for a in range(99999) %}{{ "a" * 99999 }}{% endfor %}',
            "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
            "{{ range(10 ** 9) | list }}",
            "{{" + "(" * 101 + "}}",
            "a" * (MIB + 1),
        ):
            self.save("chat.jinja", source)
            self.assert_quickly_refused("the limit", "--data", data)

    def test_too_many_files_and_too_deep_a_folder(self):
        config = self.save("run.json", json.dumps({"data": ["a"] * 100001}))
        self.assert_quickly_refused("limit of 100000 files", "--config", config)
        self.save("d/" * 34 + "a.txt", "a")
        self.assert_quickly_refused("deeper than the limit of 32", "--data", "d")

    def test_a_lost_brace_is_not_blamed_on_a_limit(self):
        data = self.save("d.jsonl", '{"text": "a"\n' * 100)
        self.assert_quickly_refused("d.jsonl:1: this record is not valid JSON", "--data", data)


if __name__ == "__main__":
    main()
