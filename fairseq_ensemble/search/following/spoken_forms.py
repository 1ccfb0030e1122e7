"""How digits and abbreviations are said, for members that write only what they hear."""

import re
from itertools import islice, product

from num2words import CONVERTER_CLASSES, num2words

ABBREVIATIONS = {
    "mr": ("mister",),
    "mrs": ("missus",),
    "ms": ("miss",),
    "dr": ("doctor", "drive"),
    "st": ("saint", "street"),
    "prof": ("professor",),
    "capt": ("captain",),
    "lt": ("lieutenant",),
    "sgt": ("sergeant",),
    "jr": ("junior",),
    "sr": ("senior",),
    "mt": ("mount",),
    "etc": ("et cetera",),
    "vs": ("versus",),
    "ok": ("okay",),
    "&": ("and",),
}
_UNITS = {"$": "dollar", "£": "pound", "€": "euro"}
_NUMBER = re.compile(r"([$£€])?(\d+(?:,\d{3})*)(\.\d+)?(st|nd|rd|th|'?s\b|%)?", re.ASCII)
_MOST_FORMS = 12
_MOST_DIGITS = 15


def spoken_forms(word: str, language: str) -> list[str]:
    """The word with its numbers spelled out, in each usual way. There are none in a language that num2words lacks."""
    if language not in CONVERTER_CLASSES:
        return []
    parts, end = [], 0
    for number in _NUMBER.finditer(word):
        said = _in_english(*number.groups()) if language == "en" else _cardinals(number[2], language)
        parts += [[word[end : number.start()]], said]
        end = number.end()
    return [" ".join(form) for form in islice(product(*parts, [word[end:]]), _MOST_FORMS)] if parts else []


def _cardinals(digits: str, language: str, kind: str = "cardinal") -> list[str]:
    try:
        said = num2words(int(digits.replace(",", "")), lang=language, to=kind) if len(digits) <= _MOST_DIGITS else ""
    except (OverflowError, NotImplementedError):
        return []
    return [re.sub(",? |-", " ", said)] if said else []


def _digit_by_digit(digits: str) -> list[str]:
    said = " ".join(num2words(int(digit)) for digit in digits if digit.isdigit())
    return [said, said.replace("zero", "oh")]


def _in_english(currency: str | None, digits: str, fraction: str | None, suffix: str | None) -> list[str]:
    forms = _cardinals(digits, "en", "ordinal" if suffix in ("st", "nd", "rd", "th") else "cardinal")
    forms += [form.replace(" and ", " ") for form in forms]
    forms += [f"a{form[3:]}" for form in forms if form.startswith("one ")]
    if len(digits.replace(",", "")) == 4:
        forms += _cardinals(digits, "en", "year")
    if len(digits) == 3:
        forms += [f"{num2words(int(digits[0]))} {rest}" for rest in _cardinals(digits[1:], "en")]
    forms += _digit_by_digit(digits) if len(digits) <= _MOST_DIGITS else []
    if digits == "00":  # of a time
        forms += ["o'clock"]
    if currency:
        unit = _UNITS[currency] + ("" if digits == "1" else "s")
        cents = _cardinals(fraction[1:], "en") if fraction else []
        tails = [f"{unit} and {cents[0]} cents", f"{unit} {cents[0]}", cents[0]] if cents else [unit]
        forms = [f"{form} {tail}" for form in forms for tail in tails]
    elif fraction:
        forms = [f"{form} point {tail}" for form in forms for tail in _digit_by_digit(fraction)]
    if suffix == "%":
        forms = [f"{form} {tail}" for form in forms for tail in ("percent", "per cent")]
    elif suffix in ("s", "'s"):
        forms = [re.sub("y$", "ie", form) + "s" for form in forms]
    return list(dict.fromkeys(forms))
