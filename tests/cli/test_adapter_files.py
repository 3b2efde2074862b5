"""An adapter's folder is applied as PEFT applies it: never too little, too much or twice."""

import shutil

from support import (
    DATA,
    MODEL,
    PARITY,
    HeftTestCase,
    Tensor,
    edit_weights,
    main,
    read_json,
    read_safetensors,
    read_steps,
    read_summary,
    warnings_in,
    write_json,
)

WEIGHTS = "adapter_model.safetensors"
TABLE, HEAD = "model.embed_tokens.weight", "lm_head.weight"
PREFIX = "base_model.model."
LEARNING = ["--precision", "fp32", "--lr", 0.01, "--steps", 3, "--batch-size", 10]
BASE = read_safetensors(MODEL / "model.safetensors")
WORDS, WIDTH = BASE[TABLE].shape


def table(factor, more_rows=0):
    values = [factor * value for value in BASE[TABLE].values()]
    return Tensor.from_values("F32", [WORDS + more_rows, WIDTH], values + values[: more_rows * WIDTH])


class AdapterTestCase(HeftTestCase):
    def adapter(self, edit=dict, **settings):
        """llama's parity adapter, with other `settings`, and the tensors that `edit` makes of its own."""
        folder = self.copy_adapter(**{"base_model_name_or_path": str(MODEL)} | settings)
        return edit_weights(folder, edit, WEIGHTS)

    def assert_unusable(self, adapter, *facts):
        for command, *rest in (["eval", "--data", DATA], ["export", "--out", self.new_folder()], ["plan"]):
            self.assert_refused([command, "--model", adapter, *rest], *facts)


def only(keep):
    return lambda tensors: {name: tensor for name, tensor in tensors.items() if keep(name)}


class SelectionTest(AdapterTestCase):
    def test_an_adapter_with_none_or_only_some_of_its_matrices_is_refused(self):
        self.assert_unusable(self.adapter(only(lambda name: False)), WEIGHTS, "matrices")
        self.assert_unusable(
            self.adapter(only(lambda name: "layers.0." in name)), "layers.1.self_attn.q_proj"
        )
        self.assert_unusable(self.adapter(only(lambda name: "up_proj.lora_B" not in name)), "up_proj.lora_B")
        self.assert_unusable(self.adapter(target_modules=["wq"]), "target_modules")

    def test_edited_settings_choose_the_matrices_that_are_applied(self):
        wanted = self.loss(
            self.adapter(
                only(lambda name: "1.self_attn.v_proj" in name), target_modules=["1.self_attn.v_proj"]
            )
        )
        self.assertNotEqual(wanted, self.loss(MODEL))
        for settings in (
            {"target_modules": ["model.layers.1.self_attn.v_proj"], "layers_to_transform": [0]},
            {"target_modules": r".*\.1\..*(v|z)_proj"},
            {"target_modules": ["v_proj"], "layers_to_transform": 1},
            {"target_modules": ["v_proj"], "layers_to_transform": [1, 5], "layers_pattern": ["h", "layers"]},
            {"target_modules": ["v_proj"], "exclude_modules": ["0.self_attn.v_proj"]},
            {"target_modules": "all-linear", "exclude_modules": r".*(\.0\..*|mlp.*|[qko]_proj)"},
        ):
            with self.subTest(settings):
                adapter = self.adapter(**settings)
                self.assertEqual(self.loss(adapter), wanted)
                self.assert_says(warnings_in(self.heft("plan", "--model", adapter).stderr), 13)

    def test_malformed_settings_are_refused_by_name(self):
        for name, value in (
            ("target_modules", None),
            ("target_modules", "("),
            ("exclude_modules", [1]),
            ("layers_to_transform", "1"),
            ("modules_to_save", ["norm"]),
            ("modules_to_save", ["embed_tokens"]),
            ("trainable_token_indices", [WORDS]),
            ("trainable_token_indices", [1, 1]),
            ("trainable_token_indices", {"q_proj": [1]}),
        ):
            with self.subTest(name=name, value=value):
                self.assert_refused(
                    ["plan", "--model", self.adapter(**{name: value})], "adapter_config.json", name
                )

    def test_an_adapter_of_mlx_is_called_so(self):
        (folder := self.new_folder()).mkdir()
        write_json(folder / "adapter_config.json", {"num_layers": 2, "lora_parameters": {"rank": 8}})
        self.assert_refused(["plan", "--model", MODEL, "--adapter", folder], "MLX")


class TablesTest(AdapterTestCase):
    def assert_acts_as(self, adapter, tensors, **members):
        """It is the plain adapter on a base with other `tensors`: loaded, merged and trained further."""
        base = edit_weights(self.copy_model("llama", **members), lambda old: old | tensors)
        wanted = self.loss(base, DATA, "--adapter", PARITY / "llama/adapter")
        self.assertGreater(abs(wanted - self.loss(self.adapter())), 1e-3)
        self.assert_close(self.loss(adapter), wanted, relative=1e-6)
        self.heft("export", "--model", adapter, "--out", merged := self.new_folder())
        self.assert_close(self.loss(merged), wanted, relative=2e-6)
        further = self.train(adapter, DATA, *LEARNING, "--eval-data", DATA, "--lora-dropout", 0)
        self.assert_close(read_steps(further)[0]["loss"], wanted, relative=1e-6)
        self.assert_close(self.loss(further), read_summary(further)["eval_loss"], relative=1e-6)
        before, after = (read_safetensors(folder / WEIGHTS) for folder in (adapter, further))
        return {name.removeprefix(PREFIX) for name in after if after[name] != before[name]}

    def test_a_module_that_is_saved_whole_leaves_the_other_side_of_a_tied_table(self):
        for module, name, other in (("embed_tokens", TABLE, HEAD), ("lm_head", HEAD, TABLE)):
            with self.subTest(module):
                adapter = self.adapter(
                    lambda old, name=name: old | {PREFIX + name: table(2)}, modules_to_save=[module]
                )
                tensors = {name: table(2), other: table(1)}
                self.assertIn(name, self.assert_acts_as(adapter, tensors, tie_word_embeddings=False))

    def test_another_familys_table_in_modules_to_save_is_passed_over(self):
        adapter = self.adapter(
            lambda old: old | {PREFIX + TABLE: table(2)}, modules_to_save=["embed_tokens", "wte"]
        )
        self.assert_acts_as(adapter, {TABLE: table(2), HEAD: table(1)}, tie_word_embeddings=False)

    def test_a_vocabulary_that_grew(self):
        grown = table(2, more_rows=3)
        adapter = self.adapter(lambda old: old | {PREFIX + TABLE: grown, PREFIX + HEAD: grown})
        self.assertNotIn(TABLE, self.assert_acts_as(adapter, {TABLE: grown}, vocab_size=WORDS + 3))
        edit_weights(adapter, lambda old: old | {PREFIX + HEAD: table(3, more_rows=3)}, WEIGHTS)
        self.assert_refused(["eval", "--model", adapter, "--data", DATA], HEAD, "differs")

    def test_lora_on_the_embeddings(self):
        config = read_json(PARITY / "llama/adapter/adapter_config.json")
        rank, scale = config["r"], config["lora_alpha"] / config["r"]
        down = [[(token * (k + 2) % 7 - 3) / 16 for token in range(WORDS)] for k in range(rank)]
        up = [[(j + k * k) % 5 / 8 - 0.25 for k in range(rank)] for j in range(WIDTH)]
        name = "model.embed_tokens.lora_embedding_"
        matrices = {
            f"{PREFIX}{name}{half}": Tensor.from_values(
                "F32", [len(rows), len(rows[0])], [v for row in rows for v in row]
            )
            for half, rows in (("A", down), ("B", up))
        }
        values = [
            value + scale * sum(down[k][i // WIDTH] * up[i % WIDTH][k] for k in range(rank))
            for i, value in enumerate(BASE[TABLE].values())
        ]
        adapter = self.adapter(
            lambda old: old | matrices, target_modules=[*config["target_modules"], "embed_tokens"]
        )
        tensors = {TABLE: Tensor.from_values("F32", [WORDS, WIDTH], values), HEAD: table(1)}
        trained = self.assert_acts_as(adapter, tensors, tie_word_embeddings=False)
        self.assertLessEqual({f"{name}A", f"{name}B"}, trained)


class TwiceTest(AdapterTestCase):
    def test_an_adapter_is_refused_on_a_model_that_has_it_merged(self):
        adapter, merged = self.adapter(), self.new_folder()
        self.heft("export", "--model", adapter, "--out", merged)
        self.assert_refused(["eval", "--model", merged, "--adapter", adapter, "--data", DATA], "twice")
        self.heft("plan", "--model", merged, "--adapter", self.train(merged, DATA))

    def test_a_model_beside_an_adapter_for_another_base_is_refused(self):
        both = shutil.copytree(MODEL, self.adapter(), dirs_exist_ok=True)
        self.assert_refused(["eval", "--model", both, "--data", DATA], "merged", f"--adapter {both}")
        self.assertEqual(self.loss(both, DATA, "--adapter", both), self.loss(self.adapter()))


if __name__ == "__main__":
    main()
