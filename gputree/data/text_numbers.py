"""Numbers and booleans written as text: what a text spells, and whether a column is of measurements."""

import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from itertools import filterfalse, islice
from typing import Any

MANY = 10  # fewer distinct values than this serve as well as labels
MISSING_MARK = re.compile(
    r"\s*(#?n/?a|<na>|nan|nat|null|none|missing|unknown|\\n|[?.]|-{1,3}|)\s*", re.IGNORECASE
)

_NUMERAL = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?\s*", re.ASCII)
_BOOLEANS = {"true": True, "false": False}

_NUMBER = r"""(?:
    \d{1,3} (?:,\d{2,3})* ,\d{3} (?:\.\d+)?          # 1,234.5 and India's 1,23,456
  | \d{1,3} (?:[.\s'\u2019_]\d{3})+ (?:[.,]\d+)?     # 1.234,5 and 1 234
  | (?:\d+ (?:[.,]\d*)? | [.,]\d+) (?:[eE][-+]?\d+)?
)"""
_CURRENCY = r"""(?:
    [A-Z]{0,3} [$\u00a2-\u00a5\u0e3f\u20a0-\u20c0\uffe5\u5143\u5186]
  | (?:USD|EUR|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RUB|UAH|TRY|BRL|MXN|ZAR|KRW|SGD|HKD
    |AED|IDR|NGN|Rs|Rp|[Kk]r|zł|Kč|грн|\u0440\u0443\u0431) \.?
)"""
_UNIT = rf"""(?:
    {_CURRENCY} | [%‰'"] | [°º]\s?[CF]? | [℃℉] | [ghlmst] | [kKMLVW]
  | (?i: [cdkmnµμ]m | [kmµμ]g | [cdm]l | [mnµμ]s | [kmgt]i?b | [kmg]?hz | [kmg]wh? | mah | [hkm]?pa | k?cal
    | kj | [km]ph | kmp?[hl] | mp[gx] | [bpr]pm | b?hp | cc | psi | bar | mmhg | db | px | ft | in | mi | yd
    | oz | lbs? | kgs | kms | sq(?:uare|\.)?\s?(?:ft|feet|m|metres|meters) | ha | pts | pcs | mn | bn
    | secs? | mins? | hrs? | yrs? | (?:second|minute|hour|day|week|month|year|mile)s? ) \.?
) [²³23]? (?:/[^\W\d]{{1,5}}[²³23]?)?"""
_SIGN = r"[-+\u2212]?"
_WORD = r"[^\W\d]{1,12}"
# A number in dress, such as "($1,234.50)", "<0.5", "12 %", "1h 30m", "PHP 9.50" or "$80 per night".
# "lead" is a currency and "word" a unit that is not listed, and "remark" is whatever else follows.
_MEASUREMENT = re.compile(
    rf"""\s* [(<>~≤≥'"]? =? "? \s? {_SIGN}
    (?: (?P<currency> {_CURRENCY} \s? \(? {_SIGN} )
      | (?P<lead> (?:[A-Z]{{1,3}}/? | approx\.? | about | ca\.) \s ) )?
    (?P<number> {_NUMBER} )
    (?: (?P<unit> \s? {_UNIT} (?:\s? \d+ \s? {_UNIT}?)? ) | (?P<word> \s? {_WORD} (?:/{_WORD})? ) )?
    (?: [-+)*"] | \s? ± .+ | (?P<remark> [\s/] .+? ) )?? \s*""",
    re.VERBOSE,
)
# A zip code, two forms of telephone number, and an IP address.
_CODE = re.compile(r"0\d+|\d{3} \d{3} \d{3}|\d{3}[. ]\d{3}\.\d{4}|\d{1,3}(\.\d{3}){3}")
_LONGEST = 40  # a longer text is no measurement, and would be slow to match


def number_in(text: str) -> Decimal | None:
    """The number that a reader of CSV files would make of this text."""
    return Decimal(text) if _NUMERAL.fullmatch(text) else None


def boolean_in(text: str) -> bool | None:
    return _BOOLEANS.get(text.strip().lower())


def value_in(text: str) -> Decimal | bool | None:
    return boolean_in(text) if (number := number_in(text)) is None else number


def few_strays(texts: Iterable[str], n_labels: int, belongs: Callable[[str], Any]) -> list[str] | None:
    """The texts that neither belong nor mark a missing value; None once they are too many to be slips."""
    most = 3 + min(n_labels // 5, 1000)
    strays = list(islice(filterfalse(MISSING_MARK.fullmatch, filterfalse(belongs, texts)), most + 1))
    return strays if len(strays) <= most else None


def beside(others: Sequence[str]) -> str:
    return f", beside {', '.join(map(repr, others[:3]))}" if others else ""


def refuse_measurements(name: str, texts: Sequence[str]) -> None:
    """A unit or one stray "?" turns a file's numbers into text, whose categories would predict nothing."""
    if len(texts) < MANY:
        return
    dressed = list(filterfalse(str.isdecimal, texts)) if any(map(str.isdecimal, texts)) else texts
    if not dressed or (strays := few_strays(dressed, len(texts), _measurement)) is None:
        return
    found = list(filter(None, map(_measurement, dressed)))
    n_wordings = len({wording for wording in map(_wording, found) if any(wording)})
    telling = [each.string for each in found if _tells(each, n_wordings)]
    marks = list(filter(MISSING_MARK.fullmatch, dressed))
    # Bare whole numbers may be codes. They count only if something explains why they are text.
    if len(telling) < MANY and (marks or telling) and not strays:
        numerals = [text for text in texts if text.strip().lstrip("+").isdecimal()]
        has_codes = n_wordings or any(each["unit"] for each in found) or any(map(_CODE.fullmatch, numerals))
        telling += [] if has_codes else numerals
    # Among many other labels, a few decimals are codes too, as "250.01" is among diagnoses.
    if len(telling) >= (MANY if len(strays) <= 3 else max(MANY, len(texts) // 2)):
        raise ValueError(
            f"{name} holds numbers written as text, such as {telling[0]!r}{beside(marks + strays)}. "
            "Convert it to numbers, with NaN for missing values, or list it in categorical_features to use "
            "them as labels."
        )


def _measurement(text: str) -> re.Match[str] | None:
    return _MEASUREMENT.fullmatch(text) if len(text) <= _LONGEST else None


def _wording(found: re.Match[str]) -> tuple[str | None, ...]:
    """The text around a number that is no known currency or unit."""
    return found.group("lead", "word", "remark")


def _tells(found: re.Match[str], n_wordings: int) -> bool:
    """Whether this could hardly be a label, in a column that has this many wordings."""
    lead, word, remark = _wording(found)
    has_separator = not found["number"].isdecimal() and not _CODE.fullmatch(found["number"])
    if found["currency"] or has_separator:
        return n_wordings <= 3 or not (lead or word or remark)  # "$10 to $20" among others is a band
    if found["unit"]:
        return n_wordings < 3  # "12K" beside "12A", "12B" and "12C" is a seat
    if word:
        return n_wordings == 1 and word[0].isspace() and not (lead or remark)
    return found.string.lstrip().startswith(("-", "\u2212"))
