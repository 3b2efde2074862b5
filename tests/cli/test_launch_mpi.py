"""Ranks under a launcher: how they are found, what they must agree on, and how they end."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from parity_support import IMAGES, model_of
from process_support import checkpoints
from ranks_support import ENDLESS, LEAK_CHECK, NO_LEAK_CHECK, PROMPTLY, LaunchTestCase, mpirun, needs_mpi
from support import (
    DATA,
    EXIT_FAILURE,
    EXIT_USAGE,
    HEFT,
    MODEL,
    in_order,
    main,
    read_steps,
    read_summary,
    write_json,
)

SBATCH = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 4, "SLURM_PROCID": 0}
SRUN = SBATCH | {"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 4}
EVAL = ["eval", "--model", MODEL, "--data", DATA, "--seq-len", 16]


def rank_of(pid):
    variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return next(int(each.split(b"=")[1]) for each in variables if each.startswith(b"OMPI_COMM_WORLD_RANK="))


class EnvironmentTest(LaunchTestCase):
    def test_shells_and_lone_tasks_are_plain_runs(self):
        salloc = SRUN | {"SLURM_STEP_ID": 0xFFFFFFFA}
        for variables in (SBATCH, salloc, SRUN | {"SLURM_STEP_NUM_TASKS": 1, "PMIX_RANK": 0}):
            self.assertIn("loss", self.heft_json(*EVAL, env=variables))

    def test_a_command_in_the_shell_of_srun_pty_runs_alone(self):
        alone = shutil.copy(HEFT, self.scratch)  # away from its plug-in, so that a task fails
        ours, terminal = os.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, terminal)
        variables = SRUN | {"SLURM_PTY_PORT": 40000, "PMIX_RANK": 0}
        environment = self.environment() | {name: str(value) for name, value in variables.items()}
        for script, stdin, status in (
            ('"$@" </dev/null; exit $?', terminal, 0),  # typed in the shell
            ('exec "$@"', terminal, EXIT_FAILURE),  # srun --pty heft
            ('"$@"; exit $?', subprocess.DEVNULL, EXIT_FAILURE),  # srun script.sh, typed in the shell
            ('PMI_RANK=0 PMI_SIZE=2 MPI_LOCALRANKID=0 "$@"; exit $?', terminal, EXIT_FAILURE),  # mpiexec
        ):
            with self.subTest(script):
                task = ["bash", "-c", f"export SLURM_TASK_PID=$$; {script}", "task", alone, *map(str, EVAL)]
                result = subprocess.run(task, env=environment, stdin=stdin, capture_output=True, text=True)
                self.assertEqual(result.returncode, status, result.stderr)
                self.assertEqual("tasks" in result.stderr, status != 0)

    def test_tasks_without_mpi_do_not_run(self):
        alone = shutil.copy(HEFT, self.scratch)  # away from its plug-in
        out = self.new_folder()
        for variables in (SRUN | {"SLURM_PROCID": 1}, {"PMI_RANK": 1, "PMI_SIZE": 2}, {"PMIX_RANK": 1}):
            environment = self.environment() | {name: str(value) for name, value in variables.items()}
            words = [alone, *map(str, self.command(out, steps=1))]
            result = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=PROMPTLY)
            self.assertEqual(result.returncode, EXIT_FAILURE)
            self.assert_said_once(result.stderr, "tasks", "Open MPI", rank=1)
            self.assertFalse(out.exists())

    def test_other_commands_run_on_the_first_task_alone(self):
        plan = ["plan", "--model", MODEL]
        first = self.heft(*plan, env=SRUN)
        self.assertIn("weights", first.stdout)
        self.assertIn("task", first.stderr)
        second = self.heft(*plan, env=SRUN | {"SLURM_PROCID": 1})
        self.assertEqual(second.stdout + second.stderr, "")

    def test_zero_on_one_rank_gets_a_note(self):
        self.assertIn("--zero", self.heft(*EVAL, "--zero", 3).stderr)


@needs_mpi
class MpirunTest(LaunchTestCase):
    def two_programs(self, first, second, **options):
        """Rank 0 and rank 1 get different arguments."""
        return self.heft(*second, wrapper=[*mpirun(1), HEFT, *first, ":", "-n", 1], **options)

    def test_rank_0_speaks_and_its_options_are_a_config(self):
        out = self.new_folder()
        processors = min(len(os.sched_getaffinity(0)), 64)
        words = ["train", "--model", MODEL, "--data", DATA, "--out", out, "--seq-len", 16, "--steps", 1]
        result = self.heft_on_ranks(
            2, *words, "--gpus", 2, "--device", "cpu", "--json", env={"OMP_NUM_THREADS": None}
        )
        summary = json.loads(result.stdout)
        self.assert_one_rank_speaks(result.stderr)
        self.assertEqual(summary["options"]["threads"], max(processors // 2, 1))
        alone = self.heft_json("plan", "--model", MODEL)["memory"]["budget"]
        self.assertLess(summary["memory"]["budget"], 0.9 * alone)  # about half, as the machine's use varies

        again = self.new_folder()
        config = write_json(self.scratch / "options.json", summary["options"])
        self.heft("train", "--config", config, "--out", again, wrapper=mpirun(2, LEAK_CHECK))
        self.assertEqual(read_steps(again)[0]["loss"], read_steps(out)[0]["loss"])

    def test_a_shared_failure_is_said_once(self):
        for options, status, fact in (
            (["--bach-size", 1], EXIT_USAGE, "mean --batch-size"),
            (["--data", self.rows([{"input_ids": "one"}])], EXIT_FAILURE, "rows.jsonl:1"),
            (["--data", "/dev/stdin"], EXIT_USAGE, ("/dev/stdin", "file")),
            (["--gpus", 3], EXIT_USAGE, ("--gpus", 3, "2 ranks")),
        ):
            with self.subTest(options):
                self.assert_said_once(self.heft_on_ranks(2, *EVAL, *options, status=status).stderr, fact)

    def test_one_rank_alone_meets_bad_data(self):
        out = self.new_folder()
        good, bad = (self.command(out, data=data) for data in (DATA, self.rows([{"input_ids": "one"}])))
        stderr = self.two_programs(good, bad, status=EXIT_FAILURE).stderr
        self.assert_said_once(stderr, "rows.jsonl:1", rank=1)
        self.assertFalse(out.exists())

    def test_fit_chooses_for_the_least_budget(self):
        out = self.new_folder()
        words = self.command(out, "--batch-size", 16, "--seq-len", 128, steps=1)
        whole = self.heft_json("plan", *words[1:], "--gpus", 2, "--device", "cpu")["memory"]["predicted"]
        self.two_programs([*words, "--fit"], [*words, "--fit", "--memory", whole - 1])
        memory = read_summary(out)["memory"]
        self.assertEqual(memory["budget"], whole - 1)
        self.assertLess(memory["predicted"], whole)

    def test_ranks_that_differ_do_not_run(self):
        words = self.command(self.new_folder(), steps=1)
        for other, fact in (
            ([*words, "--lr", 0.5], in_order("--lr", 0.5, "rank 1", 0.001, "rank 0")),
            (EVAL, ("rank 1", "command")),
        ):
            self.assert_said_once(self.two_programs(words, other, status=EXIT_USAGE).stderr, fact)

    def test_tasks_that_mpi_leaves_apart_do_not_run(self):
        """As under an srun that this MPI cannot talk to."""
        out = self.new_folder()
        variables = {
            "PMI_RANK": 1,
            "PMI_SIZE": 4,
            "OMPI_MCA_ess_singleton_isolated": 1,
            "LSAN_OPTIONS": NO_LEAK_CHECK,
        }
        stderr = self.heft(*self.command(out, steps=1), status=EXIT_FAILURE, env=variables).stderr
        self.assert_said_once(stderr, "4 tasks", "srun --mpi=pmix", rank=1)
        self.assertFalse(out.exists())

    def test_a_killed_rank_ends_all(self):
        out = self.new_folder()
        process, ranks = self.start_endless(out, "--save-every", 1, "--zero", 3, wrapper=mpirun(2))
        os.kill(max(ranks, key=rank_of), signal.SIGKILL)
        self.assertRegex(self.ended(process, ranks, 128 + signal.SIGKILL), r"rank 1 .* signal 9")
        self.assert_resumes(out)

    def test_sigusr1_to_mpirun_saves(self):
        out = self.new_folder()
        process, ranks = self.start_endless(out, "--zero", 1, wrapper=mpirun(2))
        process.send_signal(signal.SIGUSR1)
        stderr = self.ended(process, ranks, 128 + signal.SIGTERM)
        self.assert_said_once(stderr, ("stopped", out / f"checkpoint-{checkpoints(out)[0]}"))
        self.assertEqual(stderr.count("Ctrl-C"), 1)
        self.assert_resumes(out)


@needs_mpi
class ImagesTest(LaunchTestCase):
    def command(self, out, *options):
        words = ["train", "--model", model_of("vit"), "--out", out, "--method", "fp32", "--threads", 1]
        return [*words, "--batch-size", 1, "--steps", ENDLESS, *options]

    def test_an_image_that_fails_on_rank_1_ends_the_run(self):
        out, images = self.new_folder(), self.scratch / "images"
        for name in ("ant", "bee"):
            (images / name).mkdir(parents=True)
            shutil.copy(min((IMAGES / name).iterdir()), images / name / "only.png")
        process, ranks = self.start_endless(out, "--data", images, "--no-shuffle", wrapper=mpirun(2))
        (images / "bee/only.png").unlink()
        self.assert_says(self.ended(process, ranks, 1), ("bee/only.png", "open"))


if __name__ == "__main__":
    main()
