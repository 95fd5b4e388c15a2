"""How numbers, money and percentages are said, from Unicode's locale data (CLDR).

unicode-rbnf spells the numbers, and Babel has the separators and the names of units.
"""

import contextlib
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cache, lru_cache
from itertools import islice, product

import regex
from babel import localedata
from babel.numbers import get_currency_name, get_decimal_symbol, get_group_symbol
from babel.units import format_unit
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from asr.corpus.text.alphabet import Alphabet
from asr.corpus.text.clock import AFTER_A_TIME, spoken_times, time_pattern

MAX_READINGS = 12

_MOST_DIGITS = 15  # a longer number is read digit by digit
_YEARS = range(1100, 2100)
_LAST_DAY = 31  # up to here a bare number may be a date, and so an ordinal
# CLDR names the country too, as in "US dollars". What two such names share is what people say.
_CURRENCIES = {
    "$": ("USD", "CAD"),
    "£": ("GBP", "EGP"),
    "₹": ("INR", "PKR"),
    "₽": ("RUB", "BYN"),
    "₩": ("KRW", "KPW"),
    "€": ("EUR",),
    "¥": ("JPY",),
    "₺": ("TRY",),
}
# Letters before a dollar sign name the country, which is then said.
_DOLLARS = {"US": "USD", "A": "AUD", "AU": "AUD", "C": "CAD", "CA": "CAD", "NZ": "NZD"}
_DOLLARS |= {"HK": "HKD", "S": "SGD", "NT": "TWD", "MX": "MXN", "R": "BRL"}
_COUNTRY = f"(?:{'|'.join(_DOLLARS)})"
_POWERS = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion", "t": "trillion"}
_SIGN = f"[{''.join(_CURRENCIES)}%٪]"
_SCALE = r"(?i:thousand|[mb]illion|trillion)\b"
_DIGIT = regex.compile(r"\d")
# A space does not end `20 €`, `$5 million`, or `10 000` with a no-break space.
_AMOUNT_PART = (
    rf"\S|(?<=\d)\s(?={_SIGN}(?!\d))|(?<=(?<!\S|\d\s){_SIGN})\s(?=\d)"
    rf"|(?<={_SIGN}[\d.,]+)\s(?={_SCALE})|(?<=\d)[\xa0\u202f\u2009](?=\d{{3}}(?!\d))"
)
_CHUNK_2 = regex.compile(rf"(?:{_AMOUNT_PART})+")
_CHUNK = regex.compile(
    rf"(?:{_AMOUNT_PART}|{AFTER_A_TIME}|(?<=\b{_COUNTRY}\$)\s(?=\d)|(?<=\d)\s(?=年)"
    rf"|(?<={_SIGN}[\d.,]+)\s(?=(?:m|[mbt]n)\b))+"
)
# `10 000` with ordinary spaces, but not the end of `3.5 100` or of the telephone's `0800 123 456`.
_SPACED_GROUPS = regex.compile(
    r"(?<![\d\p{Latin}]|\d[.,:/]|(?:\b0|\+)[\d ]{0,20})[1-9]\d{0,2}(?: \d{3}){1,4}(?!\d)"
)
# A hyphen is a minus sign where it cannot join two words or the ends of a range.
_MINUS = (
    r"(?:(?<=^[\p{Ps}\p{Pi}\"'*_]{0,5}|[=(（，]|(?<!\d.{0,2})[\p{Han}\p{Hiragana}])[-−–]"
    r"|(?<!\d)−)"
)
# Where unicode-rbnf reads every digit of a fraction as zero, or the point as punctuation.
_POINT = {"pl": "przecinek", "ru": "запятая", "kk": "бүтін", "ky": "бүтүн", "ja": "点"}
_BEFORE_YEAR_SIGN = regex.compile(r"(?:[-–—~至到、]\d{4})?\s?年")
# Large languages for which CLDR gives only the sign.
_PERCENT = {
    "zh": "百分之{}",
    "yue": "百分之{}",
    "ko": "{} 퍼센트",
    "ar": "{} بالمئة",
    "vi": "{} phần trăm",
}


@cache
def number_reader(language: str, version: int) -> "NumberReader | None":
    """Make a reader, or return None for an unknown language. `pt-BR` falls back on `pt`."""
    tag = language.lower().replace("-", "_")
    tags = [tag, tag.partition("_")[0].replace("nb", "no")]
    known = {name.lower(): name for name in RbnfEngine.get_supported_languages()}
    rules = next((known[tag] for tag in tags if tag in known), None)
    locale = next(filter(None, map(localedata.normalize_locale, tags)), None)
    return NumberReader(rules, locale, version) if rules and locale else None


class NumberReader:
    """`version` is the text rule's. Stored models rely on what the earlier ones read."""

    def __init__(self, rules: str, locale: str, version: int) -> None:
        self._engine, self._locale = RbnfEngine.for_language(rules), locale
        self._language = locale.partition("_")[0]
        self._version = version
        self._english = self._language == "en"
        group = f"[{regex.escape(get_group_symbol(locale).replace('’', chr(39)))} ٬]"
        point = get_decimal_symbol(locale)
        no_whole = r"|(?<![\w.)])(?=\.\d)" if version > 2 and point == "." else ""  # `.5`
        self._amount = (
            rf"(?P<whole>\d{{1,3}}(?:(?:,\d\d)+(?=,)|)(?:{group}\d{{3}})+(?!\d)|\d+{no_whole})"
            rf"(?:[{regex.escape(point)}٫](?P<fraction>\d+))?"
        )
        self._pattern = lru_cache(8)(self._compile)

    def chunks(self, text: str) -> list[str]:
        """Split at spaces, but keep an amount with its sign."""
        if self._version < 3:
            return _CHUNK_2.findall(text)
        bound = _SPACED_GROUPS.sub(self._bind_groups, text)
        return [text[chunk.start() : chunk.end()] for chunk in _CHUNK.finditer(bound)]

    def _bind_groups(self, groups: "regex.Match[str]") -> str:
        """Bind groups of digits. In English `12 000` is one number, but `12 300` is two."""
        are_separate = self._english and " 0" not in groups[0]
        return groups[0] if are_separate else groups[0].replace(" ", "\xa0")

    def spoken_forms(self, text: str, alphabet: Alphabet) -> list[str]:
        """List the ways to say folded `text`, the likeliest first; none if it has no number.

        Digits within a word, such as the tone in `ma55`, are no number.
        """
        choices, end = [], 0
        for number in self._pattern(alphabet).finditer(text):
            if forms := _distinct(self._forms(number)):
                tail = "" if text.startswith("'", number.end()) else " "  # Turkish 1984'te
                choices += [[text[end : number.start()]], [f" {form}{tail}" for form in forms]]
                end = number.end()
        if not choices:
            return []
        return ["".join(parts) + text[end:] for parts in islice(product(*choices), MAX_READINGS)]

    def _compile(self, alphabet: Alphabet) -> "regex.Pattern[str]":
        letter = alphabet.spaced_letter
        sign = _SIGN if not regex.search(_SIGN, "".join(alphabet.extra_letters)) else "(?!)"
        time, minus, country, short_scale = "(?!)", "^[-−]", "(?!)", "(?!)"
        if self._version > 2:
            time, minus, country = time_pattern(self._language), _MINUS, rf"{_COUNTRY}(?=\$)"
            short_scale = r"(?(sign)\s?(?P<scale>(?i:[mbt]n?|k))|(?P<scale>(?i:bn)))"
            sign += r"(?P<minus>(?<!\d\s?.)[-−](?=\d))?"
        return regex.compile(
            rf"(?V1)(?<!{letter})(?:{time}|(?P<minus>{minus})?"
            rf"(?:(?P<country>{country})?(?P<sign>{sign})\s?)?{self._amount}"
            rf"(?:\s?(?P<sign>{sign})|\s(?P<scale>{_SCALE})|{short_scale}"
            rf"|(?P<ending>(?i:'s)|(?:-(?=\p{{Cyrillic}}))?(?:(?!\d){letter}){{1,4}}))?(?!{letter}))"
        )

    def _forms(self, number: "regex.Match[str]") -> Iterable[str]:
        if number["whole"] is None:
            return spoken_times(number, self._language, self._cardinals)
        digits, fraction = "".join(_DIGIT.findall(number["whole"])), number["fraction"] or ""
        if len(digits) > _MOST_DIGITS or len(fraction) > _MOST_DIGITS:
            return self._digit_by_digit(digits + fraction)
        whole, sign, scale = int(digits or 0), (number["sign"] or "")[:1], number["scale"]
        if self._version < 3:
            if number["ending"]:
                return self._with_ending(whole, number["ending"])
            value = -whole if number["minus"] and not fraction else whole
            return self._quantity(number, value, fraction, sign, scale)
        if ending := number["ending"]:
            if not fraction and (ordinals := self._with_ending(whole, ending)):
                return ordinals
            if number[0] == digits + ending:  # a name, such as 3D
                return []
        if scale and len(scale) <= 2:  # `$5m`
            scale = _SHORT_SCALES[scale[0].lower()]
            if not self._english:
                whole = int(Decimal(f"{whole}.{fraction}0").scaleb(_POWERS[scale]))
                fraction = scale = ""
        if number["country"]:
            sign = _DOLLARS[number["country"]]
        forms = list(self._quantity(number, whole, fraction, sign, scale))
        if not digits and self._english:  # `.5` is said without its zero
            forms.sort(key=lambda form: form.startswith("zero"))
        if len(groups := number[0].split()) > 1 and all(map(str.isdecimal, groups)):
            forms.append(" ".join(form for n in groups for form in self._cardinals(int(n))[:1]))
        pattern = self._minus() if number["minus"] else "{}"
        return [f"{pattern.format(form)} {ending or ''}" for form in forms if form]

    def _quantity(
        self, number: "regex.Match[str]", whole: int, fraction: str, sign: str, scale: str | None
    ) -> Iterable[str]:
        value = Decimal(f"{whole}.{fraction}") if fraction else whole
        forms = self._cardinals(value)
        if sign and sign not in "%٪":
            return self._money(sign, forms, abs(whole), fraction, scale)
        if sign:
            return [self._percent(value if fraction else abs(whole)).format(form) for form in forms]
        if scale:
            return [f"{form} {scale}" for form in forms]
        digits = number[0]
        if not digits.isdecimal():
            return forms
        if self._version > 2 and self._language in ("zh", "yue") and len(digits) == 4:
            in_digits = self._digit_by_digit(digits)
            is_year = _BEFORE_YEAR_SIGN.match(number.string, number.end()) or not int(digits[0])
            return [*in_digits, *forms] if is_year else [*forms, *in_digits]
        return self._bare(digits, forms)

    def _minus(self) -> str:
        """Find the pattern `minus {}`, which CLDR has only inside its spellings of numbers."""
        plain, negative = ("".join(self._spell(n, "CARDINAL")[:1]) for n in (7, -7))
        return negative.replace(plain, "{}") if plain and plain in negative else "{}"

    def _bare(self, digits: str, cardinals: list[str]) -> Iterator[str]:
        """Read bare digits as a count, a year, a day of the month or a code."""
        value = int(digits)
        if len(digits) > 1 and not int(digits[0]):
            yield from self._digit_by_digit(digits)
        years = self._spell(value, "YEAR") if value in _YEARS else []
        if self._version > 2 and self._language == "ja":  # unicode-rbnf drops their zeros
            years = []
        # Elsewhere the year's form is one case of an ordinal, and the count is the safer guess.
        if self._language in ("en", "de", "nl", "sv", "da", "no", "nb", "zh", "ko"):
            yield from years
        yield from cardinals
        yield from years
        if len(digits) > 2:
            yield from self._digit_by_digit(digits)
        elif 0 < value <= _LAST_DAY:
            yield from self._spell(value, "ORDINAL")

    def _with_ending(self, value: int, ending: str) -> list[str]:
        """Read `21st`, `2e` and `5-й` as the ordinals that end so, and English `1980s`."""
        ending = ending.lstrip("-'").lower()
        if self._english and ending == "s":
            forms = self._spell(value, "YEAR")
            return [regex.sub("y$", "ie", form) + "s" for form in forms]
        if self._english and len(ending) < 2:
            return []
        ending = ending.replace("º", "o").replace("ª", "a")
        return [form for form in self._spell(value, "ORDINAL") if form.lower().endswith(ending)]

    def _money(
        self, sign: str, amounts: list[str], whole: int, fraction: str, scale: str | None
    ) -> Iterator[str]:
        if scale:
            yield from (f"{a} {scale} {name}" for name in self._currency(sign, 2) for a in amounts)
            return
        names = self._currency(sign, whole)
        if len(fraction) != 2:
            names = self._currency(sign, 2) if fraction else names
            yield from (f"{amount} {name}" for name in names for amount in amounts)
            return
        wholes = self._cardinals(whole)
        if not int(fraction):
            yield from (f"{amount} {name}" for name in names for amount in wholes)
            return
        for amount, cents in zip(wholes[:2], self._cardinals(int(fraction))[:1] * 2, strict=False):
            if self._english:
                coin = ("penny", "pence") if sign == "£" else ("cent", "cents")
                small = f"{cents} {coin[int(fraction) > 1]}"
                yield f"{amount} {names[0]} and {small}" if whole else small
                yield f"{amount} {names[0]} {small}"
            yield from (f"{amount} {names[0]} {cents}", f"{amount} {cents}")
        yield from (f"{amount} {self._currency(sign, 2)[0]}" for amount in amounts)

    def _currency(self, sign: str, count: int) -> list[str]:
        if sign not in _CURRENCIES:  # a code, from `US$` or `R$`
            name = get_currency_name(sign, count, self._locale)
            short = name.split()[-1 if self._english else 0]
            return [short, name] if (sign, self._language) == ("BRL", "pt") else [name, short]
        name, *others = (get_currency_name(c, count, self._locale) for c in _CURRENCIES[sign])
        words = regex.split(r"[\s-]", name)
        shared = [word for word in words if others and word in others[0].split()]
        return _distinct([max(shared, key=len), name] if shared else [name, *words])

    def _percent(self, value: int | Decimal) -> str:
        """Find the pattern `{} percent`. Turkish and Swahili put the number last."""
        if self._language in _PERCENT:
            return _PERCENT[self._language]
        written = format_unit(value, "percent", locale=self._locale, format="0.#")
        return regex.sub(r"\d+(?:\D\d+)?", " {} ", written, count=1)

    def _cardinals(self, value: int | Decimal) -> list[str]:
        if self._version > 2 and self._language in _POINT and isinstance(value, Decimal):
            whole, _, fraction = f"{value:f}".partition(".")
            after = f"{_POINT[self._language]} {self._digit_by_digit(fraction)[0]}"
            return [f"{form} {after}" for form in self._spell(int(whole), "CARDINAL")]
        forms = self._spell(value, "CARDINAL")
        if self._english and forms:
            with_and = ["spellout-cardinal-verbose"]
            forms.append(self._engine.format_number(value, ruleset_names=with_and).text)
            forms += [regex.sub(r"^one (?=[htmb])|^zero (?=point)", _article, f) for f in forms]
        return _distinct(forms)

    def _digit_by_digit(self, digits: str) -> list[str]:
        names = [self._spell(int(digit), "CARDINAL")[:1] for digit in digits]
        spoken = " ".join(name for found in names for name in found)
        return [spoken, spoken.replace("zero", "oh")] if self._english else [spoken]

    def _spell(self, value: int | Decimal, purpose: str) -> list[str]:
        """Spell a number in each gender and case of the language, the usual one first."""
        with contextlib.suppress(RbnfError, ValueError, RecursionError):  # it has no such rule
            result = self._engine.format_number(value, FormatPurpose[purpose])
            return _distinct([result.text, *result.text_by_ruleset.values()])
        return []


def _article(match: "regex.Match[str]") -> str:
    """Say `a hundred` for `one hundred`, and `point five` for `zero point five`."""
    return "a " if match[0] == "one " else ""


def _distinct(forms: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, forms)))
