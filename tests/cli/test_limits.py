"""The documented limits on models' files, tokenizers, checkpoints, options and the Hub's replies."""

import json
import os
import shutil
import struct
import sys
import unittest

from parity_support import IMAGES, RESNET
from process_support import SAVED
from support import (
    DATA,
    EXIT_DOES_NOT_FIT,
    EXIT_FAILURE,
    GIB,
    MIB,
    MODEL,
    ROOT,
    SANITIZED,
    HeftTestCase,
    main,
    measures_memory,
    training,
    write_json,
)

sys.path.insert(0, str(ROOT / "tests/support"))
from mock_hub import MockHub  # noqa: E402

BYTES, DEPTH, VALUES, VOCABULARY_VALUES, SHARDS = 64 * MIB, 128, 10**6, 4 * 10**6, 1000
INDEX = "model.safetensors.index.json"
# Sanitizers reserve terabytes of addresses, and are several times slower.
CAP, SECONDS = ([], 10) if SANITIZED else (["prlimit", f"--as={GIB}"], 1)

BPE = {"vocab": {"a": 0, "</s>": 1}, "merges": []}
WORD_PIECE = {"type": "WordPiece", "vocab": {"a": 0}, "unk_token": "a", "max_input_chars_per_word": 9}
BOS = {"SpecialToken": {"id": "a"}}
TEMPLATE = {"type": "TemplateProcessing", "special_tokens": {"a": {"ids": [0]}}}


def listing(item, count):
    return (item + b",") * (count - 1) + item


def json_past_each_limit(values=VALUES):
    """Pairs of a text and what its refusal says."""
    yield b'{"a":' + b"[" * DEPTH + b"]" * DEPTH + b"}", (DEPTH, "levels")
    yield b'{"a":[' + listing(b"0", values - 2) + b"]}", (values, "values")
    yield b'{"a":[' + listing(b"{}", values // 4 - 1) + b"]}", (values // 4, "objects")


def costliest_items(count):
    """The items of a list that take the most memory once parsed."""
    return listing(b"{}", count // 4) + b"," + listing(b'"' + b"x" * 18 + b'"', count * 3 // 4)


def write_sparse(path, head, size):
    path.write_bytes(head)
    os.truncate(path, size)
    return path


def with_length(header):
    return struct.pack("<Q", len(header)) + header


def evaluating(model, data=DATA):
    return ["eval", "--model", model, "--data", data, "--threads", 1]


class LimitTestCase(HeftTestCase):
    def environment(self, arguments=()):
        return super().environment(arguments) | {"OMP_NUM_THREADS": "1"}

    def assert_quickly(self, arguments, *facts, status=EXIT_FAILURE, **options):
        options |= {"status": status, "wrapper": CAP}
        self.assert_quick(lambda: self.assert_refused(arguments, *facts, **options), SECONDS)

    def assert_json_is_bounded(self, path, arguments, values=None):
        """The limits on values are tried where `values` is given, since all files share one reader."""
        with self.subTest(path.name):
            original = path.read_bytes() if path.exists() else b"{}"
            for text, fact in json_past_each_limit(values) if values else [next(json_past_each_limit())]:
                path.write_bytes(text)
                self.assert_quickly(arguments, path, fact)
            write_sparse(path, b"{}", BYTES + 1)
            self.assert_quickly(arguments, path, (BYTES, "bytes"))
            path.write_bytes(original)


class JsonTest(LimitTestCase):
    def test_a_models_files(self):
        model = self.copy_model("llama2")
        self.assert_json_is_bounded(model / "config.json", evaluating(model), VALUES)
        self.assert_json_is_bounded(model / INDEX, evaluating(model))
        arguments = evaluating(model, self.rows([{"text": "a b"}]))
        self.assert_json_is_bounded(model / "tokenizer.json", arguments, VOCABULARY_VALUES)

    def test_an_adapters_and_a_preprocessors_configuration(self):
        adapter = self.copy_adapter()
        self.assert_json_is_bounded(
            adapter / "adapter_config.json", [*evaluating(MODEL), "--adapter", adapter]
        )
        model = self.copy_model("resnet-basic")
        self.assert_json_is_bounded(model / "preprocessor_config.json", evaluating(model, IMAGES))

    def test_options_from_a_file_or_an_endless_stream(self):
        path = self.scratch / "options.json"
        self.assert_json_is_bounded(path, ["plan", "--config", path])
        self.assert_quickly(["plan", "--config", "/dev/zero"], (BYTES, "bytes"))

    def test_a_checkpoints_files(self):
        saved = shutil.copytree(SAVED / "version-1", self.new_folder())
        arguments = training(SAVED / "shape.json", SAVED / "data.jsonl", "out")
        arguments += ["--config", SAVED / "options.json", "--resume-from", saved]
        for name in ("checkpoint.json", "checksums.json"):
            self.assert_json_is_bounded(saved / name, arguments)
        os.truncate(saved / "state.safetensors", 100 * GIB)
        self.assert_quickly(arguments, ("state.safetensors", "damaged"))

    def test_another_encoding_hides_nothing(self):
        model = self.copy_model("llama")
        text, fact = next(json_past_each_limit())
        (model / "config.json").write_bytes(text.decode().encode("utf-16"))
        self.assert_quickly(evaluating(model), fact)

    def test_brackets_in_a_string_are_text(self):
        model = self.copy_model("llama", note='\\"' + "[{" * DEPTH + "\\")
        self.assertEqual(self.loss(model), self.loss(MODEL))

    @measures_memory
    def test_the_costliest_configuration_inside_the_limits_fits(self):
        model = self.copy_model("llama")
        text = (model / "config.json").read_bytes()
        (model / "config.json").write_bytes(b'{"a":[' + costliest_items(VALUES - 400) + b"]," + text[1:])
        self.heft("plan", "--model", model, wrapper=CAP)

    @unittest.skipIf(SANITIZED or not os.environ.get("HEFT_LONG_TESTS"), "set HEFT_LONG_TESTS; it takes 4 s")
    def test_the_costliest_vocabulary_inside_the_limits_fits(self):
        items = costliest_items(VOCABULARY_VALUES - 8)
        model = self.copy_model("llama")
        (model / "tokenizer.json").write_bytes((b'{"a":[' + items + b"]}").ljust(BYTES))
        message = self.heft(*evaluating(model, self.rows([{"text": "a"}])), status=EXIT_FAILURE, wrapper=CAP)
        self.assertRegex(message.stderr, r"tokenizer\.json: .*model")
        self.assertNotRegex(message.stderr, "limit|memory|valid JSON")


class WeightsTest(LimitTestCase):
    def test_a_header(self):
        model = self.copy_model("llama")
        path = model / "model.safetensors"
        shape = {"w": {"dtype": "F32", "shape": [0] * 9, "data_offsets": [0, 0]}}
        for header, fact in (*json_past_each_limit(), (json.dumps(shape).encode(), ("shape", 8))):
            path.write_bytes(with_length(header))
            self.assert_quickly(evaluating(model), path, fact)
        write_sparse(path, struct.pack("<Q", BYTES + 1) + b"{", 2 * BYTES)
        self.assert_quickly(evaluating(model), path, (BYTES, "bytes"))

    def test_the_headers_of_shards_count_together(self):
        model = self.copy_model("llama2")
        write_json(model / INDEX, {"weight_map": {"a": "shard", "b": "./shard"}})
        (model / "shard").write_bytes(with_length(b'{"__metadata__":[' + listing(b"0", VALUES // 2) + b"]}"))
        self.assert_quickly(evaluating(model), "./shard", (VALUES, "values"))

    def test_the_number_of_shards(self):
        model = self.copy_model("llama2")
        for count, fact in ((SHARDS, "missing"), (SHARDS + 1, (SHARDS, "shards"))):
            write_json(model / INDEX, {"weight_map": {str(i): str(i) for i in range(count)}})
            self.assert_quickly(evaluating(model), fact)

    def test_a_models_dimensions(self):
        for key, most in (("num_hidden_layers", 512), ("hidden_size", 2**20), ("vocab_size", 2**24)):
            self.assert_quickly(["plan", "--model", self.copy_model("llama", **{key: most + 1})], key, most)


def split(**pattern):
    return {"pre_tokenizer": {"type": "Split", "pattern": pattern}}


def replacing(size):
    return {"type": "Replace", "pattern": {"String": "a"}, "content": "b" * size}


def sequence(decoders, depth=1):
    part = {"type": "Sequence", "decoders": decoders}
    return part if depth == 1 else sequence([part], depth - 1)


def tokenizers_past_each_limit():
    """Pairs of a tokenizer.json's members and what their refusal says."""
    yield {"model": BPE | {"vocab": {"a": 2**22}}}, 4194303
    yield {"model": BPE | {"vocab": {"a" * 4097: 0}}}, (4096, "bytes")
    yield {"model": WORD_PIECE | {"continuing_subword_prefix": "#" * 257}}, ("continuing_subword_prefix", 256)
    yield {"added_tokens": [{"content": "a" * 257}]}, ("added", 256, "bytes")
    yield {"added_tokens": [{"content": f"{i:256}"} for i in range(2**14 + 1)]}, "4 MiB"
    yield {"added_tokens": [{"content": f"{i:x}"} for i in range(2**18 + 1)]}, 262144
    yield {"added_tokens": [{"content": "a" * 129}], "normalizer": replacing(2)}, (256, "normali")
    yield {"decoder": sequence([{"type": "Fuse"}] * 65)}, (64, "decoders")
    yield {"decoder": sequence([], depth=9)}, (8, "deep")
    yield (
        {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}] * 3}},
        ("pre_tokenizer", 2),
    )
    yield {"post_processor": TEMPLATE | {"single": [{"Sequence": {"id": "A"}}, *[BOS] * 64]}}, (64, "items")
    yield {"decoder": replacing(17)}, (16, "times")
    yield {"normalizer": replacing(17)}, (16, "times")
    yield split(String="a" * 8193), (8192, "bytes")
    yield split(Regex="a{1000}"), "{1000}"
    yield split(Regex="(a+)+[bc]"), "backtrack"


class TokenizerTest(LimitTestCase):
    def setUp(self):
        super().setUp()
        self.model = self.copy_model("llama")
        self.arguments = evaluating(self.model, self.rows([{"text": "a" * 4096}]))

    def test_a_tokenizer_json(self):
        for members, fact in tokenizers_past_each_limit():
            with self.subTest(fact):
                description = {"model": BPE, "added_tokens": [{"content": "</s>"}]} | members
                write_json(self.model / "tokenizer.json", description)
                self.assert_quickly(self.arguments, "tokenizer.json", fact)

    def test_a_vocab_txt(self):
        path = self.model / "vocab.txt"
        path.write_text("a\n" * (2**20 + 1))
        self.assert_quickly(self.arguments, path, (2**20, "lines"))
        write_sparse(path, b"a\n", 32 * MIB + 1)
        self.assert_quickly(self.arguments, path, (32 * MIB, "bytes"))


class ImageTest(LimitTestCase):
    def test_sizes_in_a_header_and_of_a_file(self):
        for head, size, fact in (
            (b"P5 65536 1 255\n", MIB, 65535),
            (b"P5 16000 8001 255\n", 129 * 10**6, "128 million"),
            (b"P5 1 1 255\n", GIB + 1, "1 GiB"),
        ):
            path = write_sparse(self.scratch / "image", head, size)
            self.assert_quickly(["predict", "--model", RESNET, "--threads", 1, path], fact)

    @measures_memory
    def test_a_file_inside_the_limit_that_memory_cannot_hold(self):
        webp = b"RIFF" + struct.pack("<I", GIB - 8) + b"WEBP"  # which is read before there is a plan
        for head, status in ((b"P5 1 1 255\n", EXIT_DOES_NOT_FIT), (webp, EXIT_FAILURE)):
            path = write_sparse(self.scratch / "image", head, GIB)
            self.assert_quickly(["predict", "--model", RESNET, "--threads", 1, path], "memory", status=status)

    def test_a_preprocessors_size(self):
        model = self.copy_model("resnet-basic")
        path = model / "preprocessor_config.json"
        write_json(path, {"do_resize": True, "size": {"height": 4097, "width": 4097}})
        self.assert_quickly(evaluating(model, IMAGES), path, 4096)


class HubTest(LimitTestCase):
    def test_a_list_of_files_past_a_limit_is_done_without(self):
        shutil.copytree(MODEL, self.scratch / "hub/org/model")
        with MockHub(self.scratch / "hub") as hub:
            self.environment = lambda _: hub.environment(
                self.new_folder(), CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS=1
            )
            # A list that was read would lead to this commit, which does not exist.
            start = b'{"sha":"' + b"0" * 40 + b'",'
            too_deep, _ = next(json_past_each_limit())
            for body in (start + too_deep[1:], (start + b'"a":0}').ljust(32 * MIB + 1)):
                (hub.root / "listing.json").write_bytes(body)
                self.assert_quickly(["plan", "--model", "org/model", "--device", "cpu"], status=0)
            (hub.root / "listing.json").write_bytes(start + b'"a":0}')
            self.assert_quickly(["plan", "--model", "org/model", "--device", "cpu"], "such revision")


if __name__ == "__main__":
    main()
