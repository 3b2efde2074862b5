"""Two hosts: network namespaces of the test's own, which reach each other by a veth pair and nothing else."""

import shutil
import subprocess
from pathlib import Path

from ranks_support import LaunchTestCase, mpirun, needs_mpi
from support import main, read_steps, read_summary

FIRST, SECOND = "10.0.0.1", "10.0.0.2"
STEPS = 5


def inside(pid):
    return ["nsenter", "--target", str(pid), "--user", "--preserve-credentials", "--net", "--uts"]


def bytes_crossed(pid):
    """Received and sent by the host of that process."""
    lines = Path(f"/proc/{pid}/net/dev").read_text().splitlines()
    figures = next(line for line in lines if line.strip().startswith("wire:")).partition(":")[2].split()
    return int(figures[0]), int(figures[8])


@needs_mpi
class HostsTest(LaunchTestCase):
    def new_host(self, name, *unshare):
        """Returns the process that keeps its namespaces alive."""
        words = [*unshare, "--net", "--uts", "sh", "-c", f"hostname {name} && echo ready && exec cat"]
        keeper = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.addCleanup(keeper.__exit__, None, None, None)
        if keeper.stdout.readline() != "ready\n":
            self.skipTest("no namespaces can be made here")
        return keeper.pid

    def two_hosts(self):
        if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
            self.skipTest("it needs unshare, nsenter and ip")
        first = self.new_host("first", "unshare", "--map-root-user")
        second = self.new_host("second", *inside(first), "unshare")
        pair = f"ip link add name wire type veth peer name wire netns {second}"
        if subprocess.run([*inside(first), *pair.split()]).returncode != 0:
            self.skipTest("no veth pair can be made here")
        for host, address in ((first, FIRST), (second, SECOND)):
            script = f"ip address add {address}/24 dev wire && ip link set wire up && ip link set lo up"
            subprocess.run([*inside(host), "sh", "-c", script], check=True)
        return first, second

    def test_two_hosts_give_the_result_of_one(self):
        first, second = self.two_hosts()
        agent = self.scratch / "agent"  # in place of ssh
        agent.write_text(f'#!/bin/sh\nshift\nexec nsenter --target {second} --net --uts sh -c "$*"\n')
        agent.chmod(0o755)
        variables = {
            "OMPI_MCA_plm_rsh_agent": agent,
            "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_btl_tcp_if_include": "wire",
            "OMPI_MCA_oob_tcp_if_include": "wire",
            "OMPI_MCA_if_base_do_not_resolve": 1,
        }
        apart, together = self.new_folder(), self.new_folder()
        options = ["--zero", 2, "--batch-size", 2]
        launcher = [*inside(first), *mpirun(2), "--host", f"localhost,{SECOND}"]
        self.heft(
            *self.command(apart, *options, "--gpus", 1, "--device", "cpu", steps=STEPS),
            wrapper=launcher,
            env=variables,
        )
        self.heft_on_ranks(2, *self.command(together, *options, steps=STEPS))

        def result(out):
            figures = [(step["loss"], step["grad_norm"], step["tokens"]) for step in read_steps(out)]
            return figures, (out / "model.safetensors").read_bytes()

        self.assertEqual(len(read_steps(apart)), STEPS)
        self.assertTrue(result(apart) == result(together), "the results differ")
        # Each way, a step moves half of the fp32 gradients and half of the weights.
        least = STEPS * 4 * read_summary(apart)["parameters"]
        self.assertGreater(min(bytes_crossed(second)), least)


if __name__ == "__main__":
    main()
