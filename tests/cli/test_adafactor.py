"""Adafactor's defaults, its state, and what it goes with. interop/test_adafactor.py judges its steps."""

from support import DATA, EXIT_USAGE, MODEL, HeftTestCase, main, read_safetensors, read_steps

ADAFACTOR = ["--optimizer", "adafactor"]


class DefaultsTest(HeftTestCase):
    def test_it_trains_everything_unless_an_option_asks_for_an_adapter(self):
        for given, wanted in (
            ([], ("mixed", "off", 2e-4)),
            (["--from-scratch"], ("mixed", "off", 3e-2)),
            (["--master-weights", "on", "--lr", 0.5], ("mixed", "on", 0.5)),
            (["--method", "lora"], ("lora", "off", 5e-2)),
            (["--lora-rank", 4], ("lora", "off", 5e-2)),
            (["--base-bits", 8], ("lora", "off", 5e-2)),
        ):
            options = self.heft_json("plan", "--model", MODEL, *ADAFACTOR, *given)["options"]
            self.assertEqual((options["method"], options["master-weights"], options["lr"]), wanted, given)

    def test_it_learns_from_scratch_at_its_own_rate(self):
        data = self.rows([{"input_ids": list(range(3, 19))}])
        steps = read_steps(self.train("tiny", data, *ADAFACTOR, "--from-scratch", "--steps", 40))
        self.assertLess(steps[-1]["loss"], steps[0]["loss"] / 2)

    def test_adams_options_are_noted(self):
        run = self.heft("plan", "--model", MODEL, *ADAFACTOR, "--eps", 1e-6)
        self.assert_says(run.stderr, ("--eps", "adafactor"))


class ShardingTest(HeftTestCase):
    PLAN = ("plan", "--model", "llama-3.1-8b", "--card", "rtx4090", *ADAFACTOR)

    def test_zero_is_refused(self):
        self.assert_refused(
            [*self.PLAN, "--gpus", 2, "--zero", 1], ("adafactor", "--zero"), status=EXIT_USAGE
        )

    def test_neither_fit_nor_advice_shards(self):
        run = self.heft(*self.PLAN, "--gpus", 4, "--fit", "--memory", "12GiB")
        self.assertRegex(run.stdout, "fits +--step-in-backward")
        self.assertNotRegex(run.stdout + run.stderr, "--zero|ZeRO|adam8")


class StepsTest(HeftTestCase):
    def test_the_state_is_rows_and_columns(self):
        out = self.train(MODEL, DATA, *ADAFACTOR, "--steps", 1, "--save-every", 1)
        state = read_safetensors(out / "checkpoint-1/state.safetensors")
        weights = read_safetensors(MODEL / "model.safetensors")
        wanted = {f"{name}.column_variance": [1, each.shape[-1]] for name, each in weights.items()}
        wanted |= {
            f"{name}.row_variance": [1, each.shape[0]] for name, each in weights.items() if each.shape[1:]
        }
        self.assertEqual({name: list(each.shape) for name, each in state.items()}, wanted)

    def test_micro_batches_give_the_steps_of_one_batch(self):
        options = [*ADAFACTOR, "--precision", "fp32", "--lr", 0.02, "--steps", 3]
        whole = self.train(MODEL, DATA, *options, "--batch-size", 4)
        split = self.train(MODEL, DATA, *options, "--batch-size", 2, "--grad-accum", 2)
        for step, wanted in zip(read_steps(split), read_steps(whole), strict=True):
            self.assert_close(step["loss"], wanted["loss"], relative=1e-5)

    def test_an_fp16_overflow_is_skipped(self):
        steps = read_steps(self.train(*self.overflowing(), *ADAFACTOR, "--precision", "fp16", "--steps", 8))
        self.assertTrue(steps[0]["skipped"])
        self.assertFalse(steps[-1].get("skipped"))

    def test_fp16_follows_fp32(self):
        options = [*ADAFACTOR, "--lr", 0.02, "--steps", 4]
        half, full = (self.train(MODEL, DATA, *options, "--precision", each) for each in ("fp16", "fp32"))
        for step, wanted in zip(read_steps(half), read_steps(full), strict=True):
            self.assert_close(step["loss"], wanted["loss"], relative=2e-3)


if __name__ == "__main__":
    main()
