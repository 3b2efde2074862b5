"""The plug-in's NCCL communicator, between processes on simulated GPUs.

test_communicator.py BUILD_FOLDER
"""

import os
import subprocess
import sys
import unittest
from pathlib import Path

BUILD = Path(sys.argv[1])
AMPLE, SHORT = 100, 0.3  # seconds


def run(ranks, seconds=AMPLE, mishap="", env=None, **settings):
    """Returns what each rank has to say, by rank."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "CUDA_"))}
    variables = {f"HEFT_CUDASIM_{k.upper()}": str(v) for k, v in ({"cards": ranks} | settings).items()}
    variables |= {"HEFT_CUDA_PLUGIN": str(BUILD / "libheft-cudasim.so"), "OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        [BUILD / "tests/cudasim/cudasim_communicator", str(ranks), str(seconds), mishap],
        env=inherited | variables | (env or {}),
        capture_output=True,
        text=True,
        timeout=2 * AMPLE,
    )
    assert not result.stderr, result.stderr
    return {int(rank): text for rank, text in (line.split(": ", 1) for line in result.stdout.splitlines())}


class CommunicatorTest(unittest.TestCase):
    def assert_all_say(self, reports, ranks, phrase):
        for rank in range(ranks):
            self.assertIn(phrase, reports[rank])

    def test_collectives_are_right_and_in_stream_order(self):
        for ranks, order in [(1, "forward"), (2, "forward"), (3, "forward"), (3, "reverse")]:
            with self.subTest(ranks=ranks, order=order):
                self.assert_all_say(run(ranks, order=order), ranks, "NCCL 2.18.3 works")

    def test_visible_gpus_are_numbered_as_listed(self):
        reports = run(2, cards=3, card="sm_75,sm_80,sm_90", env={"CUDA_VISIBLE_DEVICES": "2,0,7,1"})
        self.assertIn("works on cuda:0, Simulated sm_90", reports[0])
        self.assertIn("works on cuda:1, Simulated sm_75", reports[1])
        self.assertIn("shows no GPU", run(1, env={"CUDA_VISIBLE_DEVICES": ""})[0])

    def test_a_missing_or_old_library_is_named_with_its_remedy(self):
        self.assertRegex(run(2, nccl="none")[0], "libnccl.so.2 cannot be loaded.*apt-get install 'libnccl2")
        self.assertRegex(run(2, nccl="old")[0], "NCCL 2.18.3 or later.*apt-get install 'libnccl2")

    def test_each_gpu_has_its_oldest_nccl(self):
        for gpu, too_old, oldest, name in (
            ("sm_90", 21801, 21803, "NCCL 2.18.3"),
            ("sm_100", 22403, 22501, "NCCL 2.25.1"),
            ("sm_120", 22501, 22602, "NCCL 2.26.2"),
        ):
            with self.subTest(gpu):
                self.assertRegex(run(1, card=gpu, nccl_version=too_old)[0], f"{name} or later.*apt-get")
                self.assertIn(f"{name} works", run(1, card=gpu, nccl_version=oldest)[0])

    def test_nccl_starts_without_numa_unless_the_user_says_otherwise(self):
        for version in (22403, 22602):
            self.assertIn("works", run(1, nccl="no-numa", nccl_version=version)[0])
        insisting = {"NCCL_CUMEM_HOST_ENABLE": "1"}
        self.assertIn("without NUMA", run(1, nccl="no-numa", nccl_version=22403, env=insisting)[0])

    def test_two_ranks_on_one_gpu_are_refused(self):
        self.assert_all_say(run(2, cards=1), 2, "Duplicate GPU")

    def test_a_gpu_without_room_for_nccl_is_reported(self):
        self.assertIn("out of memory", run(2, memory="8G,450M")[1])

    def test_opening_gives_up_on_a_rank_that_never_comes(self):
        self.assertIn("has not joined the 2 ranks after 0.3 s", run(2, SHORT, "absent")[0])

    def test_a_dead_rank_is_reported_and_closing_does_not_wait_for_it(self):
        self.assertRegex(run(2, AMPLE, "killed")[0], "trial all-reduce.*remote error: rank 1 has gone")

    def test_a_fault_is_reported_though_nccl_never_lets_go(self):
        self.assertIn("rank 1 has gone", run(2, AMPLE, "killed", nccl="abort-waits")[0])

    def test_the_environment_cannot_make_the_communicator_non_blocking(self):
        self.assert_all_say(run(1, env={"NCCL_COMM_BLOCKING": "0"}), 1, "works")

    def test_waiting_gives_up_on_a_dead_rank_that_nccl_does_not_notice(self):
        self.assertIn("has not finished a collective", run(2, SHORT, "killed", nccl="silent")[0])

    def test_broken_peer_to_peer_fails_the_proof_until_it_is_disabled(self):
        self.assert_all_say(run(2, nccl="p2p-zeros"), 2, "trial all-reduce between the ranks gave")
        self.assert_all_say(run(2, SHORT, nccl="p2p-hangs"), 2, "has not finished a collective after 0.3 s")
        for flaw in ["p2p-zeros", "p2p-hangs"]:
            self.assert_all_say(run(2, nccl=flaw, env={"NCCL_P2P_DISABLE": "1"}), 2, "works")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
