"""Data past each limit is refused within a second of CPU time and 1 GiB."""

import gzip
import json
import math

from support import GIB, MIB, SANITIZED, main
from text_support import RecordsTestCase, turns

CAP = [] if SANITIZED else ["prlimit", f"--data={GIB}"]


def keyed(count):
    return "{" + ",".join(f'"{key}":1' for key in range(count)) + "}"


class DataLimitsTest(RecordsTestCase):
    def assert_quickly_refused(self, fact, *words):
        arguments, how = ["data", *self.chat, *words], {"wrapper": CAP, "env": {"OMP_NUM_THREADS": 1}}
        with self.subTest(words):
            self.assert_quick(
                lambda: self.assert_refused(arguments, fact, **how), math.inf if SANITIZED else 1
            )

    def test_files_past_a_limit(self):
        for name, contents, fact in (
            ("long.jsonl", '{"text": "' + "a" * 8 * MIB, (":1:", "8 MiB")),
            ("long.csv", "text\n" + "a" * 9 * MIB, (":2:", "8 MiB")),
            ("long.json", json.dumps(turns("a" * MIB) * 9), (":1:", "8 MiB")),
            ("deep.json", "[" * MIB, (":1:", "nested", 64)),
            ("deep.csv", "messages\n" + "[" * 65, ("nested", 64)),
            ("many.jsonl", '{"a": [' + "{}," * MIB, (":1:", 1048576, "values")),
            ("keys.jsonl", keyed(600000), (":1:", 100000, "keys")),
            ("inner.jsonl", '{"a": [' + '{"a":1},' * 100000, "jq -c '.KEY[]'"),
            ("keys.csv", 'messages\n"[' + keyed(100001).replace('"', "'") + ']"', (100000, "keys")),
            ("wide.csv", "text," * 10001, (":1:", 10000, "columns")),
            ("blank.jsonl", " " * 17 * MIB, (":1:", "16 MiB")),
            ("blank.csv", "\n" * (MIB + 2), (":1:", 1048576, "rows")),
            ("run.txt", " " * MIB, (":1:", "unbroken")),
            ("bomb.txt.gz", gzip.compress(b"a\n" * MIB) * 1000, (400, "times")),
        ):
            self.assert_quickly_refused(fact, "--data", self.save(name, contents))

    def test_a_bad_record_at_the_limits(self):
        for ending, fact in (("}", '"text"'), (",}", "valid JSON")):
            data = self.save("most.jsonl", keyed(100000)[:-1] + ending)
            self.assert_quickly_refused(fact, "--data", data)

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
            self.assert_quickly_refused("limit", "--data", data)

    def test_too_many_files_and_too_deep_a_folder(self):
        config = self.save("run.json", json.dumps({"data": ["a"] * 100001}))
        self.assert_quickly_refused((100000, "files"), "--config", config)
        self.save("d/" * 34 + "a.txt", "a")
        self.assert_quickly_refused(("deep", 32), "--data", "d")

    def test_a_lost_brace_is_not_blamed_on_a_limit(self):
        data = self.save("d.jsonl", '{"text": "a"\n' * 100)
        self.assert_quickly_refused(("d.jsonl:1:", "valid JSON"), "--data", data)


if __name__ == "__main__":
    main()
