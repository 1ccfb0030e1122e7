"""The usual ways to say a number that is written in digits, in the languages of num2words."""

import re
from functools import cache
from itertools import chain, islice, product

from babel import localedata, numbers, units
from num2words import CONVERTER_CLASSES, num2words

from ...members.languages import language_code

_MAX_FORMS, _MAX_DIGITS = 12, 15
# num2words raises on many Amharic numbers, and does not return on others.
_LANGUAGES = frozenset(filter(localedata.exists, CONVERTER_CLASSES)) - {"am"}
_CURRENCIES = {"$": "USD", "£": "GBP", "€": "EUR"}
ENGLISH_UNITS = {"$": "dollar", "£": "pound", "€": "euro"}


def spoken_forms(word: str, language: str) -> list[str]:
    """The word with its numbers spelled out, in each usual way. There are none in a language that num2words lacks."""
    if (code := language_code(language) or "") not in _LANGUAGES:
        return []
    parts, end, is_phone_number = [], 0, bool(re.search(r"\d{3}-\d{4}", word))
    for number in _number_pattern(code).finditer(word):
        minus, currency, whole, fraction, suffix = number.groups("")
        digits = re.sub(r"\D", "", whole)
        if code == "en" and is_phone_number and digits != "800":
            forms = list(dict.fromkeys(_digit_by_digit(digits)))
        elif code == "en":
            forms = _english_forms(currency, digits, fraction, suffix)
            forms = [f"{sign} {form}" for sign in ("minus", "negative") for form in forms] if minus else forms
        else:
            forms = _other_forms(minus + digits, fraction, currency or suffix, code)
        parts += [[word[end : number.start()].strip("-:") if end else word[: number.start()]], forms]
        end = number.end()
    return [" ".join(form) for form in islice(product(*parts, [word[end:]]), _MAX_FORMS)] if parts else []


@cache
def _number_pattern(language: str) -> re.Pattern[str]:
    """Before exactly three digits, the language tells a decimal mark from a group's. Elsewhere either is decimal."""
    group_mark = r"\." if numbers.get_decimal_symbol(language) == "," else ","
    fraction_mark, suffix = (r"\.", r"(?:st|nd|rd|th|'?s)\b|%") if language == "en" else ("[.,]", "[%$£€]")
    whole = rf"[0-9]+(?:{group_mark}[0-9]{{3}}(?![0-9]))*"
    return re.compile(rf"(^-)?([$£€])?({whole})(?:{fraction_mark}([0-9]+))?({suffix})?")


def _in_words(digits: str, language: str, kind: str = "cardinal") -> list[str]:
    if len(digits) > _MAX_DIGITS:
        return []
    try:
        spoken = num2words(float(digits) if "." in digits else int(digits), lang=language, to=kind)
    except Exception:  # many languages lack fractions, signs or years, and each fails in its own way
        return []
    return [re.sub(",? |-", " ", spoken)] if spoken else []


def _other_forms(digits: str, fraction: str, symbol: str, language: str) -> list[str]:
    forms = wholes = _in_words(digits, language)
    if fraction:
        forms = [form for form in _in_words(f"{digits}.{fraction}", language) if form not in wholes]
        if isinstance(point := getattr(CONVERTER_CLASSES[language], "pointword", None), str) and fraction[0] != "0":
            forms += map(f" {point} ".join, product(wholes, _in_words(fraction, language)))
    elif len(digits) == 4 and not symbol:
        forms = [*forms, *_in_words(digits, language, "year")]
    if symbol == "%":
        forms = [units.format_unit(form, "concentr-percent", locale=language) for form in forms]
    elif symbol and forms:
        unit = numbers.get_currency_name(_CURRENCIES[symbol], int(digits), language)
        forms = [f"{form} {unit}" for form in forms]
    return list(dict.fromkeys(forms))


def _digit_by_digit(digits: str) -> list[str]:
    spoken = " ".join(num2words(int(digit)) for digit in digits)
    return [spoken, spoken.replace("zero", "oh")]


def _english_forms(currency: str, digits: str, fraction: str, suffix: str) -> list[str]:
    if digits[0] == "0" and len(digits) > 2 and not currency:  # a part of a phone number or a code
        return _digit_by_digit(digits)
    forms = _in_words(digits, "en", "ordinal" if suffix in ("st", "nd", "rd", "th") else "cardinal")
    forms += [form.replace(" and ", " ") for form in forms]
    forms += [f"a{form[3:]}" for form in forms if form.startswith("one ")]
    if len(digits) == 4:
        forms += _in_words(digits, "en", "year")
    if len(digits) == 3:
        forms += [f"{num2words(int(digits[0]))} {rest}" for rest in _in_words(digits[1:], "en")]
    forms += _digit_by_digit(digits) if len(digits) <= _MAX_DIGITS else []
    if digits == "00":  # of a time
        forms += ["o'clock", ""]
    if currency and len(fraction) in (0, 2):
        unit = ENGLISH_UNITS[currency] + ("" if digits == "1" else "s")
        cents = _in_words(fraction, "en") if fraction else []
        tails = [f"{unit} and {cents[0]} cents", f"{unit} {cents[0]}"] if cents else [unit]
        tails += cents if fraction[:1] != "0" else []
        forms = [f"{form} {tail}" for form in forms for tail in tails]
    elif fraction:
        unit = f" {ENGLISH_UNITS[currency]}s" if currency else ""
        times = _times(digits, fraction) if not suffix and not currency else []
        forms = [f"{form} point {tail}{unit}" for form in forms for tail in _digit_by_digit(fraction)] + times
    if suffix == "%":
        forms = [f"{form} {tail}" for form in forms for tail in ("percent", "per cent")]
    elif suffix in ("s", "'s"):
        forms = [re.sub("y$", "ie", form) + "s" for form in forms]
    return list(dict.fromkeys(forms))


def _times(hours: str, minutes: str) -> list[str]:
    """British writers put a point in a time."""
    if not re.fullmatch(r"[0-2]?\d\.[0-5]\d", f"{hours}.{minutes}"):
        return []
    return [f"{num2words(int(hours))} {rest}" for rest in _english_forms("", minutes, "", "")]


def is_numeral(word: str, language: str = "en") -> bool:
    """Whether a word in lower case and without punctuation has digits, or is a number's name such as "twenty"."""
    return any(map(str.isdecimal, word)) or (bool(word) and _number_names(language).issuperset(word.split()))


@cache
def _number_names(language: str) -> frozenset[str]:
    if (code := language_code(language) or "") not in _LANGUAGES:
        return frozenset()
    values = [*range(32), *range(40, 100, 10), *range(100, 1001, 100), 10**6, 10**9]
    names = (_in_words(str(value), code, kind) for value in values for kind in ("cardinal", "ordinal"))
    return frozenset(name.split()[-1].casefold() for name in chain(*names))
