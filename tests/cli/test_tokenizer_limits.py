"""The size limits on a tokenizer's files."""

from support import main, write_json
from test_limits import MIB, LimitTestCase, evaluating, write_sparse

BPE = {"vocab": {"a": 0, "</s>": 1}, "merges": []}
WORD_PIECE = {"type": "WordPiece", "vocab": {"a": 0}, "unk_token": "a", "max_input_chars_per_word": 9}
BOS = {"SpecialToken": {"id": "a"}}
TEMPLATE = {"type": "TemplateProcessing", "special_tokens": {"a": {"ids": [0]}}}


def split(**pattern):
    return {"pre_tokenizer": {"type": "Split", "pattern": pattern}}


def replacing(size):
    return {"type": "Replace", "pattern": {"String": "a"}, "content": "b" * size}


def sequence(decoders, depth=1):
    part = {"type": "Sequence", "decoders": decoders}
    return part if depth == 1 else sequence([part], depth - 1)


def past_each_limit():
    """Pairs of a tokenizer.json's members and what their refusal says."""
    yield {"model": BPE | {"vocab": {"a": 2**22}}}, "from 0 to 4194303"
    yield {"model": BPE | {"vocab": {"a" * 4097: 0}}}, "more than 4096 bytes"
    yield {"model": WORD_PIECE | {"continuing_subword_prefix": "#" * 257}}, 'prefix" has more than 256'
    yield {"added_tokens": [{"content": "a" * 257}]}, "more than 256 bytes"
    yield {"added_tokens": [{"content": f"{i:256}"} for i in range(2**14 + 1)]}, "or than 4 MiB"
    yield {"added_tokens": [{"content": f"{i:x}"} for i in range(2**18 + 1)]}, "more than 262144"
    yield {"added_tokens": [{"content": "a" * 129}], "normalizer": replacing(2)}, "past 256 bytes"
    yield {"decoder": sequence([{"type": "Fuse"}] * 65)}, "more than 64"
    yield {"decoder": sequence([], depth=9)}, "more than 8 deep"
    yield {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}] * 3}}, "more than 2"
    yield {"post_processor": TEMPLATE | {"single": [{"Sequence": {"id": "A"}}, *[BOS] * 64]}}, "64 items"
    yield {"decoder": replacing(17)}, "16 times as long"
    yield {"normalizer": replacing(17)}, "16 times as long"
    yield split(String="a" * 8193), "more than 8192 bytes"
    yield split(Regex="a{1000}"), "not supported from `{1000}"
    yield split(Regex="(a+)+[bc]"), "backtracks too much"


class TokenizerTest(LimitTestCase):
    def setUp(self):
        super().setUp()
        self.model = self.copy_model("llama")
        self.arguments = evaluating(self.model, self.rows([{"text": "a" * 4096}]))

    def test_a_tokenizer_json(self):
        for members, phrase in past_each_limit():
            with self.subTest(phrase):
                description = {"model": BPE, "added_tokens": [{"content": "</s>"}]} | members
                write_json(self.model / "tokenizer.json", description)
                self.assert_quickly(self.arguments, "tokenizer.json", phrase)

    def test_a_vocab_txt(self):
        path = self.model / "vocab.txt"
        path.write_text("a\n" * (2**20 + 1))
        self.assert_quickly(self.arguments, path, f"more than {2**20} lines")
        write_sparse(path, b"a\n", 32 * MIB + 1)
        self.assert_quickly(self.arguments, path, f"limit of {32 * MIB} bytes")


if __name__ == "__main__":
    main()
