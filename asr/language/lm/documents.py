"""A file of LM text, as blocks of prose in which lines that were only wrapped are joined.

What nobody would read aloud is removed: addresses, tags, code, ruby and Gutenberg's licences.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import regex

from asr.base.errors import AsrError
from asr.base.storage.textfile import NOT_TEXT, check_word_lengths, not_decodable, open_text
from asr.corpus.text.normalize import UNSPACED_SCRIPTS

if TYPE_CHECKING:
    from markdown_it.token import Token

MAX_LINE_CHARACTERS = 100_000_000  # a whole corpus may be one line
BREAK = "\0"  # a token that ends any sentence; no text holds it
CLOSERS = "\"'”’“‘»«›‹)]}」』）*_"

_BLOCK_CHARACTERS = 1 << 21
_UNREADABLE = re.compile("[\0\ud800-\udfff]")
_STOP = regex.compile(r"[\p{Sentence_Terminal}…]")
_CHARACTERS_FOR_A_STOP = 600  # a text with fewer stops than that is not punctuated
_FULL_LINE, _SHORT_LINE = 0.75, 0.6  # as shares of the width that a text is wrapped at
_CAPITALS_IN_A_LIST = 0.8  # where more lines than this start with one, each is a sentence

_IN_ADDRESS = rf"[[!-~\p{{L}}\p{{M}}]--[<>\"`]--{UNSPACED_SCRIPTS}]"
# Each starts at a mark that prose seldom has, so that the search is quick, and looks back from it.
_ADDRESS = regex.compile(
    rf"(?V1)(?=[:.@/])(?:(?<=(?P<head>[A-Za-z]{{2,10}}))://|(?<=(?P<head>\b(?i:www)))\."
    rf"|(?<=(?P<head>\b(?:mailto|data|doi))):(?=[!-~])"
    rf"|(?<=(?P<head>[A-Za-z0-9._+-]{{1,64}}))@(?=[A-Za-z0-9-]{{1,63}}\.[A-Za-z])"
    rf"|(?<=(?P<head>(?:[a-z0-9-]{{1,63}}\.){{1,5}}(?:com|org|net|edu|gov|io|info|co\.uk)))/)"
    rf"{_IN_ADDRESS}*(?<![.,;:!?')\]])"
)
_LINK = regex.compile(r"(?P<image>!)?\[(?P<words>[^\[\]]{0,300})\]\([^\s()]*[./#][^\s()]*\)")

_UNREAD = "script|style|head|rt|rp|pre|svg|math|ref"
_BLOCKS = (
    "p|div|h[1-6]|li|ul|ol|dt|dd|tr|td|th|table|blockquote|section|article|title|body|html|doc"
)
_INLINE = "a|b|i|u|em|strong|span|font|small|sub|sup|code|mark|ruby|rb|abbr|cite|wbr"
_ATTRIBUTE = r"""\s++[\w:-]++(?:\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+'|[^\s"'<>]++))?"""
_TAG = regex.compile(
    rf"<(?:!--[^\0]{{0,20000}}?-->|[!?]\w[^<>]*+>"
    rf"|(?P<close>/)?(?P<name>[a-z][\w:-]*+)(?P<attributes>(?:{_ATTRIBUTE})*+)\s*+(?P<empty>/)?>)",
    regex.IGNORECASE,
)

# Aozora Bunko's notation. Chinese has titles in the same brackets, but those are not in kana.
_READING = r"[\p{Hiragana}\p{Katakana}\p{Bopomofo}ー・ˊˇˋ˙／″＼ ]{1,60}"
_RUBY = regex.compile(
    rf"［＃(?:[^［］\n]|［[^［］\n]*］)*+］|[｜|](?P<base>[^｜|《\n]{{1,40}})《[^《》\n]{{1,60}}》"
    rf"|(?<=[\p{{Han}}\p{{Latin}}々〆ヶ〕］])《{_READING}》"
    r"|\ufff9(?P<base>[^\ufff9-\ufffb]*+)\ufffa[^\ufff9-\ufffb]*+\ufffb"
)
_AOZORA_NOTES = regex.compile(
    r"(?m)^-{10,}\n【テキスト中に現れる記号について】\n(?:.*\n){1,40}?-{10,}$|^底本：.*(?:\n+.*){0,30}?青空文庫.*|^底本：.*"
)

_FRONT_MATTER = regex.compile(r"\A(---|\+\+\+)\n\w+ ?[:=].*\n(?:.*\n){0,100}?\1\n")
_RST_PROSE = "note|warning|tip|important|caution|hint|attention|admonition|seealso|topic|epigraph"
_RST_BODY = r"(?:\n(?:[ \t]*\n)*+(?P=indent)[ \t].*)*+"
_RST = regex.compile(
    rf"(?m)^[ \t]*+\.\. (?:{_RST_PROSE})::|^(?P<indent>[ \t]*+)\.\. .*{_RST_BODY}"
    rf"|^(?P<words>(?P<indent>[ \t]*+).*)::${_RST_BODY}"
)
_RST_INLINE = regex.compile(
    r"(?::[\w:-]{1,30}:)?`(?P<words>[^`<]{1,300})(?:<[^<>`]{1,500}>)?`_{0,2}"
)
_MARK = re.compile(
    r"^[ \t]*(?:(?P<start>\*{3} ?START OF TH(?:E|IS) (?:COPYRIGHTED )?PROJECT GUTENBERG"
    r"[^*]{0,300}\*+"
    r"|\*END\*? ?THE SMALL PRINT.*)(?:\s*(?:Produced|E-?text prepared) by.*(?:\n.+){0,5})?"
    r"|(?P<end>\**[ \t]*END OF (?:TH(?:E|IS) )?(?:COPYRIGHTED )?PROJECT GUTENBERG)"
    r"|.{0,100}newsletter to hear about new eBooks\.)",
    re.IGNORECASE | re.MULTILINE,
)
_NAME = re.compile(r"^.*Project Gutenberg", re.IGNORECASE | re.MULTILINE)
_LONGEST_HEADER = 30_000  # characters


def prose_blocks(path: Path, encoding: str | None, *, tags: bool) -> Iterator[str]:
    """Yield a few megabytes at a time, with `BREAK` at each meant line end and at the file's end.

    `tags` is as for `_without_markup`.
    """
    parsers = {".md": _markdown_prose, ".markdown": _markdown_prose, ".rst": _rst_prose}
    parse = parsers.get(Path(path.name.lower().removesuffix(".gz")).suffix, str)
    for block in _without_licences(_blocks(path, encoding)):
        yield "".join(_unwrap(_without_markup(parse(block), tags=tags)))
    yield BREAK


def _blocks(path: Path, encoding: str | None) -> Iterator[str]:
    with open_text(path, encoding) as stream:
        line = 1
        while block := stream.read(_BLOCK_CHARACTERS):
            begun = len(block) - block.rfind("\n") - 1
            rest = stream.readline(MAX_LINE_CHARACTERS + 1 - begun)
            if begun + len(rest.removesuffix("\n")) > MAX_LINE_CHARACTERS:
                line += block.count("\n")
                raise AsrError(
                    f"{path}:{line}: the line is over {MAX_LINE_CHARACTERS:,} characters, the "
                    "limit; check that this is text, and put a sentence or a paragraph on each line"
                )
            block += rest
            if fault := _UNREADABLE.search(block):
                line += block.count("\n", 0, fault.start())
                problem = NOT_TEXT if "\0" in block else not_decodable(encoding)
                raise AsrError(f"{path}:{line}: {problem}")
            check_word_lengths(block, path, line)
            line += block.count("\n")
            yield block


def ends_with_stop(text: str) -> bool:
    return _STOP.match(text.rstrip(CLOSERS)[-1:]) is not None


def is_punctuated(text: str) -> bool:
    sample = text[:100_000]
    return len(_STOP.findall(sample)) * _CHARACTERS_FOR_A_STOP >= len(sample)


def _unwrap(block: str) -> Iterator[str]:
    """Yield lines with separators. In wrapped text only a blank or short line ends a sentence."""
    lines = [line.strip() for line in block.removesuffix("\n").split("\n")]
    width = _wrapping_width(lines)
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        goes_on = following[:1].islower()
        if not width or not line or (len(line) < _SHORT_LINE * width and not goes_on):
            yield f"{line} {BREAK} "
        elif goes_on and line.endswith(("-", "\xad")) and line[-2:-1].isalpha():
            yield line[:-1]
        else:
            yield f"{line} "


def _wrapping_width(lines: Sequence[str]) -> float:
    """Return the width that the text is wrapped at, or 0 if it is not wrapped.

    It is wrapped if it is punctuated, and most lines that end in mid-sentence are nearly full.
    """
    if not is_punctuated(" ".join(lines[:: 1 + len(lines) // 1000])):
        return 0.0
    cut = [(line, after) for line, after in pairwise(lines) if line and after]
    cut = [(line, after) for line, after in cut if not ends_with_stop(line)]
    capitals = sum(after[0].isupper() for _, after in cut)
    if not cut or capitals > max(_CAPITALS_IN_A_LIST * len(cut), 2):
        return 0.0
    width = np.percentile([len(line) for line in lines if line], 90)
    is_full = np.median([len(line) for line, _ in cut]) >= _FULL_LINE * width
    return float(width) if is_full else 0.0


def _without_markup(text: str, *, tags: bool) -> str:
    """Remove ruby, addresses, links and HTML. Turn `tags` off where brackets are letters."""
    if any(mark in text for mark in "《［\ufff9"):
        text = _RUBY.sub(lambda ruby: ruby["base"] or "", _AOZORA_NOTES.sub("", text))
    if tags and "](" in text:
        text = _LINK.sub(lambda link: "" if link["image"] else link["words"], text)
    if tags and "<" in text:
        text = "".join(_outside_tags(text))
    return "".join(_outside_addresses(text))


def _markdown_prose(document: str) -> str:
    """Extract headings, paragraphs, lists and tables as text. Leave HTML to `_without_markup`."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # nothing is rendered
    return "\n\n".join(
        block.content if block.type == "html_block" else "".join(map(_shown, block.children or ()))
        for block in parser.parse(_FRONT_MATTER.sub("", document))
        if block.type in ("inline", "html_block")
    )


def _rst_prose(document: str) -> str:
    """Strip reStructuredText of its directives, literal blocks, roles and link targets."""
    return _RST_INLINE.sub(r"\g<words>", _RST.sub(lambda found: found["words"] or "", document))


def _shown(token: "Token") -> str:
    if token.type in ("softbreak", "hardbreak"):
        return "\n"
    return token.content if token.type in ("text", "code_inline", "html_inline") else ""


def _outside_addresses(text: str) -> Iterator[str]:
    end = 0
    for address in _ADDRESS.finditer(text):
        yield text[end : max(end, address.start("head"))]
        end = address.end()
    yield text[end:]


def _outside_tags(text: str) -> Iterator[str]:
    """Yield the text outside HTML tags. Leave a non-HTML tag such as `<unk>` to the text rule."""
    end, unread = 0, ""  # the element whose content is being passed over
    for tag in _TAG.finditer(text):
        name, before = (tag["name"] or "").lower(), text[end : tag.start()]
        if unread:
            if tag["close"] and name in (unread, "ruby"):
                end, unread = tag.end(), ""
            continue
        end = tag.end()
        if regex.fullmatch(_UNREAD, name) and not (tag["close"] or tag["empty"]):
            unread = name
            yield before
        elif regex.fullmatch(_BLOCKS, name):
            yield f"{before}\n\n"
        elif not name or regex.fullmatch(_INLINE, name):
            yield before
        else:
            is_markup = tag["close"] or tag["empty"] or "=" in tag["attributes"] or name == "br"
            yield before + (" " if is_markup else tag[0])
    yield _TAG.sub(" ", text[end:]) if unread else text[end:]


def _without_licences(blocks: Iterable[str]) -> Iterator[str]:
    """Strip Project Gutenberg's headers and licences from a file, which may hold several books."""
    in_licence = False
    for block in blocks:
        kept, end = [], 0
        for mark in _MARK.finditer(block) if in_licence or "gutenberg" in block.lower() else ():
            if not in_licence:
                before = block[end : mark.start()]
                kept.append(_before_header(before) if mark["start"] else before)
            in_licence, end = mark["end"] is not None, mark.end()
        yield "\n\n".join([*kept, "" if in_licence else block[end:]])


def _before_header(text: str) -> str:
    """Return the text before a header, which starts at the project's first mention or the top."""
    if name := _NAME.search(text, max(len(text) - _LONGEST_HEADER, 0)):
        return text[: name.start()]
    return text if len(text) > _LONGEST_HEADER else ""
