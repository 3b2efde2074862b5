/* What a tokenizer's files may hold: well above real use, and little enough to keep time and memory linear in
 * the text. docs/reference.md gives the main ones. */
#pragma once

#define TOKEN_ID_LIMIT (1 << 22)
#define MAX_TOKEN_BYTES 4096
#define MAX_VOCAB_LINES (1 << 20) /* of a vocab.txt */
#define MAX_VOCAB_FILE_BYTES (32 << 20)

#define MAX_ADDED_TOKENS (1 << 18)
#define MAX_ADDED_TOKEN_BYTES 256       /* a search may read this far again from each byte of a text */
#define MAX_ADDED_TOTAL_BYTES (4 << 20) /* each is a node in two tries */

#define MAX_PARTS 64 /* of one normalizer, pre_tokenizer, post_processor or decoder */
#define MAX_SEQUENCE_DEPTH 8
#define MAX_RESPELLING_PARTS 2 /* ByteLevel and Metaspace pre-tokenizers, each of which may double a text */
#define MAX_TEMPLATE_ITEMS 64
#define MAX_GROWTH 16 /* of a text, by a normalizer or a decoder */

#define MAX_PATTERN_BYTES 8192
#define MAX_REPEAT_DIGITS 3 /* of n in {n} and {n,m} */
