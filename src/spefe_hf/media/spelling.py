"""The letters that a written word is spoken with, and the several ways to say a figure."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice, product

from transformers.models.clvp.number_normalizer import EnglishNormalizer

MAX_READINGS = 64  # of one word

_NUMBERS = EnglishNormalizer()
_SYMBOLS = str.maketrans({"%": " percent", "&": "and", "+": "plus", "@": "at"})
_CURRENCIES = {"$": "dollars|bucks", "£": "pounds|quid", "€": "euros", "¥": "yen", "₹": "rupees"}
# What a mark or abbreviation beside a number may stand for, besides its own letters.
_UNITS = {
    "k": "thousand|grand",
    "m": "million|meters|minutes|miles",
    "b": "billion",
    "bn": "billion",
    "x": "times|by",
    "h": "hours",
    "hr": "hours",
    "min": "minutes",
    "s": "seconds",
    "sec": "seconds",
    "yr": "years",
    "mm": "millimeters",
    "cm": "centimeters",
    "km": "kilometers",
    "mi": "miles",
    "ft": "feet|foot",
    "mph": "miles an hour|miles per hour",
    "g": "grams",
    "kg": "kilograms|kilos",
    "lb": "pounds",
    "oz": "ounces",
    "l": "liters",
    "ml": "milliliters",
    "mb": "megabytes",
    "gb": "gigabytes|gigs",
    "tb": "terabytes",
    "hz": "hertz",
    "ghz": "gigahertz",
    "fps": "frames per second",
    "p": "pence",
    "c": "cents|celsius",
    "f": "fahrenheit",
    "°": "degrees",
    "%": "percent",
    "#": "number",
    "+": "plus",
    "-": "to|minus",
    "/": "out of|slash|per",
    ":": "to",
    "'": "foot",
}
_ROMAN = ["ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii"]
_MONTHS = "January February March April May June July August September October November December"
_ORDINALS = {"one": "first", "two": "second", "three": "third", "five": "fifth", "twelve": "twelfth"}
_NUMBER = r"\d{1,15}(?:\.\d{1,15})?|\.\d{1,15}"
_PARTS = re.compile(
    rf"""(?P<currency>[$£€¥₹])(?P<amount>{_NUMBER})(?P<scale>(?:k|m|bn?)\b)?
    |(?P<hour>[012]?\d):(?P<minute>[0-5]\d)(?!\d)
    |(?P<date>\d\d?/\d\d?)/(?=\d\d)
    |(?P<above>\d\d?)/(?P<below>\d\d?)(?!\d)
    |(?P<decade>\d{{1,3}}0)'?s\b
    |(?P<rank>\d{{1,9}})(?:st|nd|rd|th)
    |(?P<number>{_NUMBER})
    |(?P<other>[a-z]+|\S)""",
    re.VERBOSE | re.ASCII,
)


def spell(word: str) -> str:
    """The letters that a word is spoken with: "$5!" gives FIVEDOLLARS. Punctuation alone gives none."""
    word = unicodedata.normalize("NFKD", word).translate(_SYMBOLS)
    if re.search("[0-9]", word):
        word = re.sub(r"\b(1[1-9]|20(?!0))([0-9]{2})\b", r"\1 \2", word)  # years are said in two halves
        word = re.sub(r"\$[0-9.,]+", lambda price: price[0].replace(",", ""), word)  # a stray comma raises
        word = _NUMBERS.normalize_numbers(re.sub("([0-9]{15})", r"\1 ", word))
    return _letters(word)


@lru_cache(4096)
def readings(word: str) -> tuple[str, ...]:
    """`spell`'s letters, and then other ways to say the word: "10:30" also gives HALFPASTTEN."""
    text = unicodedata.normalize("NFKD", re.sub("(?=[¼-¾⅐-⅞])", " ", word)).lower()
    text = re.sub(r"(?<=\d),(?=\d{3})", "", text.replace("\N{FRACTION SLASH}", "/"))
    bare, ways = text.strip(".,!?;:()\"'"), []
    if re.search("[0-9]", text):
        parts = [_say_part(part) for part in _PARTS.finditer(text)]
        # Where there are too many to try all, each part's nth way with the others' covers the likely ones.
        ways = ["".join(part[min(n, len(part) - 1)] for part in parts) for n in range(max(map(len, parts)))]
        ways += map("".join, islice(product(*parts), MAX_READINGS))
    elif bare in _ROMAN and word.isupper():
        number = _ROMAN.index(bare) + 2
        ways = [_cardinal(number), f"the {_ordinal(number)}"]
    elif len(bare) > 1 or bare == "°":
        ways = _say_unit(bare)
    return tuple(dict.fromkeys([spell(word), *filter(None, map(_letters, ways))]))[:MAX_READINGS]


def _say_part(part: re.Match[str]) -> list[str]:
    if part["currency"]:
        return _say_price(
            part["amount"], _say_unit(part["scale"] or ""), _CURRENCIES[part["currency"]].split("|")
        )
    if part["hour"]:
        return _say_time(int(part["hour"]), int(part["minute"]))
    if part["date"]:
        first, second = map(int, part["date"].split("/"))
        days = [
            (_MONTHS.split()[m - 1], _ordinal(d)) for m, d in ((first, second), (second, first)) if 0 < m < 13
        ]
        named = [way for month, day in days for way in (f"{month} {day}", f"the {day} of {month}")]
        return [_cardinal(first) + _cardinal(second), *named]
    if part["above"]:
        above, below = int(part["above"]), int(part["below"])
        shares = [{2: "half", 4: "quarter"}.get(below, _ordinal(below)) + "s" * (above > 1)]
        counts = ["a", "one"] if above == 1 else [_cardinal(above)]
        return _join([_cardinal(above)], ["out of", ""], [_cardinal(below)]) + _join(
            ["", "and"], counts, shares
        )
    if part["decade"]:
        return [
            re.sub("y$", "ie", way) + "s"
            for way in _say_whole(part["decade"]) + _say_whole(part["decade"][-2:])
        ]
    if part["rank"]:
        return _join(["", "the"], [_ordinal(int(part["rank"]))])
    return _say_number(part["number"]) if part["number"] else _say_unit(part["other"])


def _say_unit(text: str) -> list[str]:
    meanings = _UNITS.get(text) or _UNITS.get(text.removesuffix("s")) or _CURRENCIES.get(text)
    return [text, *(meanings.split("|") if meanings else [])]


def _say_price(amount: str, scales: list[str], units: list[str]) -> list[str]:
    whole, _, cents = amount.partition(".")
    if len(cents) != 2 or any(scales):
        return _join(_say_number(amount), scales[:3], [*units, ""])
    if not int(cents):
        return _join(_say_number(whole or "0"), [*units, ""])
    small = _cardinal(int(cents))
    ends = [small, f"{units[0]} {small}", f"{units[0]} and {small} cents", f"{small} {units[0]}"]
    return _join(_say_whole(whole), ends) if int(whole or 0) else _join([small], ["cents", "pence"])


def _say_time(hour: int, minute: int) -> list[str]:
    this, following = (_cardinal((hour + k - 1) % 12 + 1) for k in (0, 1))
    hours = [_cardinal(hour), this]
    if not minute:
        return _join(hours, ["", "o'clock", "hundred"]) + {0: ["midnight"], 12: ["noon"]}.get(hour % 24, [])
    past, to = ({15: "quarter", 30: "half"}.get(count, _cardinal(count)) for count in (minute, 60 - minute))
    ways = _join(hours, ["oh" * (minute < 10), "hours", "minutes"], [_cardinal(minute)])
    return (
        ways + _join([past], ["past", "after", "minutes past", ""], [this]) + _join([to], ["to"], [following])
    )


def _say_number(number: str) -> list[str]:
    whole, _, decimals = number.partition(".")
    if not decimals:
        return _say_whole(whole)
    ends = [f"point {way}" for way in _say_digits(decimals)] + [_cardinal(int(decimals))]
    ends += {"5": ["and a half"], "25": ["and a quarter"], "": [""]}.get(decimals.rstrip("0"), [])
    return _join(_say_whole(whole) if int(whole or 0) else ["", "zero"], ends)


def _say_whole(digits: str) -> list[str]:
    number = int(digits)
    plain = _cardinal(number)
    with_and = re.sub(r"(hundred|thousand,) (?=[a-z-]+$|[a-z-]+ (thousand|million))", r"\1 and ", plain)
    ways = [
        *_say_digits(digits),
        plain,
        with_and,
        re.sub("^one ", "a ", plain),
        re.sub("^one ", "a ", with_and),
    ]
    if 100 < number < 10_000:  # in two halves, as years and prices are
        high, low = divmod(number, 100)
        ways.append(_cardinal(high) + ("oh" * (low < 10) + _cardinal(low) if low else "hundred"))
    if 0 < number <= 31:  # a day of the month
        ways.append(_ordinal(number))
    return list(dict.fromkeys(ways))


def _say_digits(digits: str) -> list[str]:
    spoken = " ".join(_cardinal(int(digit)) for digit in digits)
    with_oh = spoken.replace("zero", "oh")
    return list(dict.fromkeys([spoken, with_oh, re.sub(r"\b(\w+) \1\b", r"double \1", with_oh)]))


def _cardinal(number: int) -> str:
    return _NUMBERS.number_to_words(number)


def _ordinal(number: int) -> str:
    return re.sub(
        "[a-z]+$", lambda last: _ORDINALS.get(last[0], re.sub("y$", "ie", last[0]) + "th"), _cardinal(number)
    )


def _join(*parts: Sequence[str]) -> list[str]:
    return [" ".join(way) for way in product(*parts)]


def _letters(text: str) -> str:
    return re.sub("[^A-Z]", "", text.upper())
