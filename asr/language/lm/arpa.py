"""ARPA files: reading, writing, and a memory-mapped cache of the large ones."""

import gzip
import os
import re
import shutil
from array import array
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from asr.base.console import log, progress
from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_file, exclusive
from asr.base.storage.fingerprint import cache_directory, fingerprint
from asr.base.storage.textfile import not_decodable, open_text
from asr.corpus.text.rule import TextRule
from asr.language.lang.lexicon import report_normalisation
from asr.language.lm.arpa_levels import LN_10, TrieLoader
from asr.language.lm.arpa_scanner import BATCH_NGRAMS, LOG10_ZERO, Entries, Scanner, WordTable
from asr.language.lm.ngram import BOS, EOS, MAX_NGRAMS, MAX_ORDER, NGRAM_MODEL, NgramModel

MAX_WORDS = 20_000_000
MIN_CACHED_BYTES = 1 << 20

_COUNT = re.compile(rb"ngram\s*(\d{1,30})\s*=\s*(\d{1,30})", re.IGNORECASE)


def load_lm(path: Path, rule: TextRule, encoding: str | None = None) -> NgramModel:
    """Load an ARPA file, or a saved model's directory. Large files are parsed once and cached."""
    if path.is_dir():
        return NgramModel.load(path)
    if not path.is_file() or path.stat().st_size < MIN_CACHED_BYTES:
        return read_arpa(path, rule, encoding)
    entry = _cache_entry(path, rule, encoding)
    with suppress(AsrError, OSError):
        return NgramModel.load(entry)
    model = read_arpa(path, rule, encoding)
    try:
        with exclusive(entry.parent):
            for outdated in entry.parent.glob("[!.]*"):
                shutil.rmtree(outdated, ignore_errors=True)
            model.save(entry)
        return NgramModel.load(entry)
    except (AsrError, OSError) as error:
        log.info("%s: not cached, so it will be parsed again next time (%s)", path, error)
        return model


def read_arpa(path: Path, rule: TextRule, encoding: str | None = None) -> NgramModel:
    """Parse an ARPA file, gzipped or not, and normalise its words."""
    with open_text(path, encoding) as stream:
        scanner = Scanner(path, stream)
        counts = _read_header(scanner)
        spellings, unigrams = _read_unigrams(scanner, counts[0], encoding)
        words, word_ids = _normalise(path, rule, spellings.text.tobytes().decode().split(" ")[:-1])
        try:
            loader = TrieLoader(words, word_ids, unigrams, counts)
            for order, count in enumerate(counts[1:], 2):
                loader.add_section(order, _read_ngrams(scanner, spellings, order, count), scanner)
            _expect(scanner, "\\end\\")
            if scanner.next_line() == b"\\data\\":
                raise scanner.error("a second model starts here; keep one model in each file")
            return NgramModel(words, loader.finish())
        except MemoryError:
            raise AsrError(
                f"{path}: {sum(counts):,} n-grams do not fit in memory; prune the model"
            ) from None


def write_arpa(model: NgramModel, path: Path) -> None:
    """Write the model, gzipped if the name ends in `.gz`."""
    header = "".join(f"ngram {order}={count}\n" for order, count in enumerate(model.counts, 1))
    with atomic_file(path) as partial, partial.open("wb") as raw:
        stream = gzip.GzipFile("", "wb", 6, raw, mtime=0) if path.suffix == ".gz" else raw
        with stream:
            stream.write(f"\\data\\\n{header}".encode())
            for order in range(1, model.order + 1):
                stream.write(f"\n\\{order}-grams:\n".encode())
                stream.writelines(text.encode() for text in _format_section(model, order))
            stream.write(b"\n\\end\\\n")


def _format_section(model: NgramModel, order: int) -> Iterator[str]:
    trie, level = model.trie, model.trie.level(order)
    words = np.array(model.words, object)
    for start in progress(range(level.start, level.stop, BATCH_NGRAMS), f"writing {order}-grams"):
        nodes = np.arange(start, min(start + BATCH_NGRAMS, level.stop))
        backoffs = trie.backoff[nodes] if order < model.order else np.zeros(len(nodes))
        numbers = np.maximum(np.array([trie.log_prob[nodes], backoffs], float) / LN_10, LOG10_ZERO)
        ngrams = map(" ".join, words[trie.ngrams(order, nodes)].tolist())
        yield "".join(
            f"{log_prob:.7g}\t{ngram}\t{backoff:.7g}\n" if backoff else f"{log_prob:.7g}\t{ngram}\n"
            for ngram, log_prob, backoff in zip(ngrams, *numbers.tolist(), strict=True)
        )


def _cache_entry(path: Path, rule: TextRule, encoding: str | None) -> Path:
    """Return the cache folder for this path and this version of the file.

    The file's times tell versions apart, as hashing gigabytes would defeat the cache. Unlike the
    modification time, the change time cannot be carried over by `cp -p` or `touch`.
    """
    status = path.stat()
    identity = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    place = fingerprint(os.fsencode(path.resolve()))
    version = fingerprint(identity, NGRAM_MODEL.version, rule, encoding)
    return cache_directory() / "lm" / place / version


def _read_header(scanner: Scanner) -> list[int]:
    """Read the n-gram counts, from order 1 up. A preamble may itself mention `\\data\\`."""
    while (line := scanner.next_line()) is not None:
        if line.lower() == b"\\data\\" and _COUNT.fullmatch(scanner.peek_line()):
            break
        if line.lower() in (b"iarpa", b"qarpa", b"qiarpa"):
            raise scanner.error(
                "this is IRSTLM's intermediate format; convert it with `compile-lm --text=yes`"
            )
    else:
        raise AsrError(
            f"{scanner.path}: not an ARPA file, as no `\\data\\` line is followed by `ngram 1=`; "
            "plain text goes to --lm-text"
        )
    counts: list[int] = []
    while announced := _COUNT.fullmatch(scanner.peek_line()):
        scanner.next_line()
        counts.append(int(announced[2]))
        if int(announced[1]) != len(counts):
            raise scanner.error(f"expected `ngram {len(counts)}=`; list the orders from 1 up")
        if len(counts) > MAX_ORDER:
            raise scanner.error(f"the order is above {MAX_ORDER}, the limit; use a lower one")
        if counts[0] > MAX_WORDS or sum(counts) > MAX_NGRAMS:
            raise scanner.error(
                f"the limits are {MAX_WORDS:,} words and {MAX_NGRAMS:,} n-grams; prune the model"
            )
    return counts


def _read_unigrams(scanner: Scanner, count: int, encoding: str | None) -> tuple[WordTable, Entries]:
    _expect(scanner, "\\1-grams:")
    spellings: dict[bytes, None] = {}
    numbers = array("f")
    while len(spellings) <= count and (entry := scanner.next_entry(1)):
        log_prob, (spelling,), backoff = entry
        try:
            word = spelling.decode()
        except UnicodeError:
            raise scanner.error(not_decodable(encoding)) from None
        if spelling in spellings:
            raise scanner.error(f"{word!r} is listed twice; keep one of the lines")
        spellings[spelling] = None
        numbers.extend((log_prob, backoff))
    _check_count(scanner, 1, len(spellings), count)
    log_probs, backoffs = np.array(numbers, np.float32).reshape(-1, 2).T
    positions = np.arange(count, dtype=np.int32)[:, None]
    return WordTable.of(list(spellings)), Entries(positions, log_probs, backoffs)


def _normalise(path: Path, rule: TextRule, spellings: list[str]) -> tuple[list[str], np.ndarray]:
    """Return the normalised vocabulary, and each spelling's id in it, or -1 if it is no word."""
    normalised = {spelling: rule.entry(spelling) for spelling in spellings}
    words = dict.fromkeys(filter(None, normalised.values()))
    ids = {word: index for index, word in enumerate(words)}
    if EOS not in ids:
        raise AsrError(f"{path}: {EOS} is not among the 1-grams, so no sentence can end; add it")
    ids.setdefault(BOS, len(ids))
    report_normalisation(path, normalised)
    return list(ids), np.array([ids.get(word, -1) for word in normalised.values()], np.int32)


def _read_ngrams(scanner: Scanner, words: WordTable, order: int, count: int) -> Iterator[Entries]:
    """Yield a section's n-grams in batches, and check their number against the header's."""
    if count or scanner.peek_line() != b"\\end\\":
        _expect(scanner, f"\\{order}-grams:")
    found = 0
    with progress(None, f"reading {order}-grams", total=count, unit_scale=True) as bar:
        for batch in scanner.entries(order, words):
            found += len(batch.words)
            if found > count:
                break
            bar.update(len(batch.words))
            yield batch
    _check_count(scanner, order, found, count)


def _check_count(scanner: Scanner, order: int, found: int, count: int) -> None:
    if found == count:
        return
    if found < count and not scanner.peek_line():
        raise scanner.error(
            f"the file is cut short, after {found:,} of {count:,} {order}-grams; copy it again"
        )
    raise scanner.error(
        f"the header announces {count:,} {order}-grams, but there are "
        f"{'more' if found > count else f'only {found:,}'}; correct `ngram {order}=`"
    )


def _expect(scanner: Scanner, heading: str) -> None:
    line = scanner.next_line()
    if line is None:
        raise scanner.error(f"the file is cut short, before `{heading}`; copy it again")
    if line.lower() != heading.encode():
        found = line.decode(errors="replace")[:50]
        raise scanner.error(f"expected `{heading}`, but found `{found}`; correct it, or the header")
