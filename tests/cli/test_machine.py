"""A machine that is shared or limited: fewer threads than were asked for, and ulimit."""

import unittest

from support import DATA, EXIT_DOES_NOT_FIT, MIB, MODEL, SANITIZED, HeftTestCase, contents, main

KIB = 2**10
FIXED_THREADS = {"OMP_DYNAMIC": "false"}


def ulimit(*settings):
    """A wrapper. Sizes are in KiB."""
    return ["sh", "-c", "".join(f"ulimit {setting} && " for setting in settings) + 'exec "$@"', "sh"]


class MachineTestCase(HeftTestCase):
    def weights(self, *arguments, **options):
        out = self.new_folder()
        self.heft("train", *arguments, "--threads", 3, "--steps", 2, "--out", out, **options)
        files = {name: data for name, data in contents(out).items() if name.endswith(".safetensors")}
        self.assertTrue(files)
        return files


class ThreadsTest(MachineTestCase):
    def test_the_result_is_the_same_however_many_of_the_threads_run(self):
        """The batches are large enough for every sum that is cut by --threads to be cut."""
        texts = self.rows({"input_ids": [(row + 7 * i) % 200 for i in range(260)]} for row in range(8))
        for name, colour in (("dark", 40), ("light", 200)):
            (self.scratch / "images" / name).mkdir(parents=True)
            for index in range(4):
                pixels = bytes((colour + i * (index + 3)) % 256 for i in range(32 * 32 * 3))
                (self.scratch / f"images/{name}/{index}.ppm").write_bytes(b"P6 32 32 255\n" + pixels)
        for arguments in (
            ["--model", "tiny", "--data", texts, "--batch-size", 8, "--seq-len", 260],
            ["--model", "resnet-8", "--data", self.scratch / "images", "--batch-size", 8],
        ):
            run = [*arguments, "--from-scratch", "--method", "fp32"]
            whole = self.weights(*run, env=FIXED_THREADS)
            for env in (FIXED_THREADS | {"OMP_THREAD_LIMIT": 1}, FIXED_THREADS | {"OMP_THREAD_LIMIT": 2}, {}):
                self.assertTrue(self.weights(*run, env=env) == whole, (arguments, env))


@unittest.skipIf(SANITIZED, "AddressSanitizer maps terabytes")
class UlimitTest(MachineTestCase):
    def test_it_runs_in_few_addresses(self):
        self.assertIn("heft", self.heft("--version", wrapper=ulimit("-v 300000")).stdout)
        if "OpenBLAS" not in self.heft("devices").stdout:
            self.train(MODEL, DATA, wrapper=ulimit("-v 300000"))

    def test_the_budget_is_what_can_be_mapped(self):
        for flag in ("-v", "-d"):
            limited = ulimit(f"{flag} {600 * KIB}")
            plan = self.heft_json("plan", "--model", "tiny", "--threads", 1, wrapper=limited)
            self.assertTrue(100 * MIB < plan["memory"]["budget"] < 600 * MIB, plan["memory"])
            large = ["train", "--model", "gpt2", "--from-scratch", "--data", DATA, "--out", self.new_folder()]
            self.assert_refused(large, "ulimit", status=EXIT_DOES_NOT_FIT, wrapper=limited)
            self.assert_refused(
                [*large, "--memory", "1TiB"], "ulimit", status=EXIT_DOES_NOT_FIT, wrapper=limited
            )

    def test_threads_that_cannot_start_are_done_without(self):
        """Each thread's stack would be larger than all that may be mapped. OpenMP alone ends the process."""
        limited = ulimit(f"-v {1000 * KIB}", f"-s {2000 * KIB}")
        run = ["--model", MODEL, "--data", DATA]
        self.assertTrue(self.weights(*run, wrapper=limited) == self.weights(*run, env=FIXED_THREADS))


if __name__ == "__main__":
    main()
