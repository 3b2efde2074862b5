"""The parts of tools/bench/compare.py that need no PyTorch."""

import json
import subprocess
import sys
import time

from support import FIXTURES, HEFT, ROOT, HeftTestCase, main

TINY = ["--model", FIXTURES / "parity/llama/model", "--vocabulary", 60, "--seq-len", 16, "--methods", "lora"]


class BenchmarkTest(HeftTestCase):
    def compare(self, *arguments):
        command = [sys.executable, "-B", ROOT / "tools/bench/compare.py", "--heft", HEFT, *TINY, *arguments]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout

    def test_a_run_goes_on_from_the_rounds_of_its_own_configuration(self):
        results = self.rows([])
        threads = ["--suite", "threads", "--results", results]
        self.compare(*threads, "--rounds", 1)
        self.compare("--work", "start", "--results", results, "--rounds", 1)
        first = results.read_text().splitlines()
        table = self.compare(*threads, "--rounds", 2)
        lines = results.read_text().splitlines()
        self.assertEqual((len(lines), lines[:2]), (3, first))
        rounds = [json.loads(lines[index])["round"] for index in (0, 2)]
        least, most = sorted(each["heft"]["speed"] / each["heft, 1 thread"]["speed"] for each in rounds)
        self.assertIn(f"| {(least + most) / 2:.2f} ({least:.2f} to {most:.2f}) |", table)

    def test_the_start_lies_within_the_process(self):
        began = time.monotonic()
        (result,) = json.loads(self.compare("--work", "start", "--rounds", 1, "--json"))["results"]
        clock_tick = 0.01  # of a file's time
        self.assertTrue(-clock_tick < result["start_seconds"]["median"] < time.monotonic() - began)

    def test_the_launch_that_may_download_the_model_is_no_round_of_the_start(self):
        log, logging_heft = self.scratch / "commands.txt", self.scratch / "heft"
        logging_heft.write_text(f'#!/bin/sh\necho "$1" >> "{log}"\nexec "{HEFT}" "$@"\n')
        logging_heft.chmod(0o755)
        results = self.rows([])
        self.compare("--heft", logging_heft, "--work", "start", "--rounds", 2, "--results", results)
        self.assertEqual(log.read_text().split().count("train"), 3)
        self.assertEqual(len(results.read_text().splitlines()), 2)


if __name__ == "__main__":
    main()
