"""Numbers written as text, and the evidence on whether a column of text holds numbers at all."""

from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", r"\n", "-", "?", ".")
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_CODE = r"^(0\d+|\d{20,})$"  # leading zeros, or more digits than any measurement has
_UNCLEAR = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_SYMBOLS = "^[+-]?\\s*({})$".format(
    "|".join(
        [
            r"[$€£¥]\s*[+-]?[\d., ]+|[\d., ]+\s*[%$€£¥]",  # $1.50, 12%
            r"\([$€£¥]?[\d.,]+\)|[\d.,]+-",  # an accountant's negatives
            r"(\d+[.,]\d+\s?|\d+\s)[\pL°/²³]{1,4}",  # 1.5kg, 20 °C
            r"\d+,\d+",  # the other decimal mark
        ]
    )
)
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
_GROUP_MARKS = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}


class Tally(NamedTuple):
    """Counts of a column's cells. Missing cells are in none of them."""

    numbers: int = 0
    words: int = 0
    fractions: int = 0  # numbers that are not written as whole ones
    codes: int = 0
    symbols: int = 0  # words such as $1.50, 12% and 3 kg
    unclear: int = 0  # words such as 1,234, where the decimal mark is unknown

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*(a + b for a, b in zip(self, other, strict=True)))

    @property
    def is_code(self) -> bool:
        return self.codes > 0 and not self.fractions

    @property
    def is_numeric(self) -> bool:
        return self.numbers >= max(self.words, 1) and not self.is_code


class Parsed(NamedTuple):
    values: pa.Array  # null where the cell is missing or no number
    is_word: pa.Array | None
    tally: Tally


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def find_decimal(cells: pa.Array) -> str | None:
    """The decimal mark, if some cell shows it beyond doubt. 1,234 and 1.234 show nothing."""

    def votes(mark: str, other: str) -> int:
        proof = rf"(\d+{mark}(\d{{1,2}}|\d{{4,}})|(0?|\d{{4,}}){mark}\d+|\d{{1,3}}({other}\d{{3}})+{mark}\d+)"
        grouped = rf"\d{{1,3}}({other}\d{{3}}){{2,}}" if other == "," else "$^"
        return _count(cells, rf"^\s*[+\-−]?({proof}([eE][+-]?\d+)?|{grouped})\s*$")

    dots, commas = votes(r"\.", ","), votes(",", r"\.")
    return "," if commas > dots else "." if dots else None


def parse_numbers(text: pa.Array, decimal: str | None = None) -> Parsed:
    """Read cells as int64 if all are whole, else as float64."""
    if text.type != pa.string():
        text = text.cast(pa.large_string())
    if (plain := _parse_plain(text, decimal)) is not None:
        return plain
    text = pc.utf8_trim_whitespace(text)
    text = pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING_WORDS)), None, text)
    if (plain := _parse_plain(text, decimal)) is not None:
        return plain
    if not _count(text, r"(?i)^[^a-z]*\d|^[+-]?inf"):
        return Parsed(pa.nulls(len(text), pa.int64()), text.is_valid(), Tally(words=len(text) - text.null_count))

    decimal = decimal or find_decimal(text)
    digits = pc.replace_substring(text, "−", "-")
    mark = decimal or "."
    group = _GROUP_MARKS[mark] if decimal else _GROUP_MARKS[mark].replace(",", "")
    grouped = pc.match_substring_regex(digits, rf"^[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?$")
    if pc.any(grouped).as_py():
        digits = pc.if_else(grouped, pc.replace_substring_regex(digits, group, ""), digits)
    if decimal == ",":
        digits = pc.replace_substring(digits, ",", ".")
    if (plain := _parse_plain(digits)) is not None:
        return plain

    is_word = pc.invert(pc.match_substring_regex(digits, _NUMBER)).fill_null(False)
    digits, words = pc.if_else(is_word, None, digits), text.filter(is_word)
    tally = Tally(
        numbers=len(digits) - digits.null_count,
        words=len(words),
        fractions=_count(digits, r"[^\d+-]"),
        codes=_count(digits, _CODE),
        symbols=_count(words, _SYMBOLS),
        unclear=0 if decimal else _count(words, _UNCLEAR),
    )
    values = digits.cast(pa.float64())
    if not tally.fractions:
        whole = pc.utf8_ltrim(digits, "+")
        for kind in (pa.uint64(), pa.int64()):  # the last that fits
            with suppress(pa.ArrowInvalid):
                values = whole.cast(kind)
    return Parsed(values, is_word if len(words) else None, tally)


def _parse_plain(text: pa.Array, decimal: str | None = None) -> Parsed | None:
    """The quick way, for cells that Arrow can read."""
    if decimal == ",":
        validity, offsets, characters = text.buffers()
        swapped = pa.py_buffer(bytes(characters or b"").translate(_SWAP_MARKS))
        text = pa.Array.from_buffers(text.type, len(text), [validity, offsets, swapped], offset=text.offset)
    probe = [cell for cell in text[:8].to_pylist() if cell is not None]
    n = len(text) - text.null_count
    try:
        # A cast that fails is slow, so the first cells say which one is worth trying.
        for cell in probe:
            float(cell)
        if "." in "".join(probe) or pc.any(pc.match_substring(text, ".")).as_py():
            return Parsed(text.cast(pa.float64()), None, Tally(numbers=n, fractions=n))
        if not _count(text.filter(pc.starts_with(text, "0")), "^0."):
            return Parsed(text.cast(pa.int64()), None, Tally(numbers=n))
    except ValueError:
        pass
    return None


def _count(text: pa.Array, pattern: str) -> int:
    return pc.sum(pc.match_substring_regex(text, pattern)).as_py() or 0
