"""Score hypotheses against a reference, or compare two systems.

A system's output is Kaldi text (`id words…`) or trn (`words… (id)`). The reference is either of
those, or a corpus as `asr decode --data` takes it, such as an STM file or a manifest. An utterance
without a hypothesis counts as deletions.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from asr.base.console import log, run_command
from asr.base.errors import AsrError, some
from asr.cli.corpus import add_corpus_arguments
from asr.cli.parser import add_encoding_argument, make_parser
from asr.cli.text import add_text_arguments, text_rule_of
from asr.corpus.datadir import read_transcripts
from asr.corpus.options import CorpusOptions
from asr.corpus.sources import read_references
from asr.corpus.text.losses import find_losses, lightly_split
from asr.corpus.text.rule import TextRule
from asr.output.scoring.edits import Alternatives
from asr.output.scoring.wer import (
    FEWEST_UTTERANCES,
    Comparison,
    Score,
    WordsById,
    as_characters,
    compare,
    is_mostly_unspaced,
    score,
    word_error_rate,
)

Texts = Mapping[str, str]

# The rule is named in a warning when it moves the WER by this many points and this share of it.
_MUCH_POINTS, _MUCH_SHARE = 2.0, 0.2


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser("score", __doc__)
    add = parser.add_argument
    add("ref", type=Path, metavar="REF", help="transcripts, or a corpus")
    add("hyp", type=Path, metavar="HYP", help="a system's output")
    second = "a second system's, to compare with the first by a paired bootstrap"
    add("hyp2", type=Path, nargs="?", metavar="HYP2", help=second)
    strict = "compare words as written, as Kaldi does: case and punctuation count"
    add("--strict", action="store_true", help=strict)
    add_corpus_arguments(parser)
    add_encoding_argument(parser)
    add_text_arguments(parser)
    args = parser.parse_intermixed_args(argv)

    texts = read_references(args.ref, CorpusOptions.of(args))
    rule = text_rule_of(args).for_texts(texts.values())
    split: Callable[[str], list[str]] = str.split if args.strict else rule.words
    spaced = args.strict or rule.as_written or not set("{/}").isdisjoint(rule.letters)
    choices = {key: Alternatives(text, spaced=spaced) for key, text in texts.items()}
    if nested := [key for key in choices if choices[key].are_nested]:
        raise AsrError(f"{args.ref}: {nested[0]} has alternatives inside others; list each whole")
    if not any(map(split, texts.values())):
        raise AsrError(f"{args.ref}: no words to score against; write `id words…` on each line")

    def read_system(path: Path) -> tuple[WordsById, WordsById]:
        """Read a system's words. Return the reference that suits them best, and those words."""
        heard = _read_hypotheses(path, texts, args.encoding)
        words = {key: split(text) for key, text in heard.items()}
        said = {key: text.closest(words.get(key, ()), split) for key, text in choices.items()}
        references = {key: split(text) for key, text in said.items()}
        if not args.strict:
            wer = word_error_rate(references, words)
            _warn_of_the_rule(path, rule, said, heard, wer)
            _warn_of_turkish(path, rule, said, heard, wer)
        return references, words

    references, first = read_system(args.hyp)
    other = read_system(args.hyp2) if args.hyp2 else None
    print(_describe_score(score(references, first)))
    if other is not None:
        print(f"\n{_describe_score(score(*other))}\n")
        rate, systems = "WER", [references, first, other[1], other[0]]
        if is_mostly_unspaced(references):
            rate, systems = "CER", [as_characters(system) for system in systems]
        comparison = compare(*systems)
        headline = f"{rate} of {args.hyp2} less that of {args.hyp}: {comparison.difference:+.2f}"
        if len(references) < FEWEST_UTTERANCES:
            print(f"{headline} (too few utterances to test it)")
        else:
            print(headline, _describe_significance(comparison, args.hyp, args.hyp2))


def _read_hypotheses(path: Path, references: Texts, encoding: str | None) -> Texts:
    hypotheses = read_transcripts(path, encoding)
    missing = [key for key in references if key not in hypotheses]
    extra = [key for key in hypotheses if key not in references]
    if hypotheses and len(extra) == len(hypotheses):
        raise AsrError(
            f"{path}: none of its ids ({some(extra, 3)}) is in the reference "
            f"({some(missing, 3)}); score the same set, decoded without --nbest"
        )
    if missing:
        share = f"{len(missing)} of {len(references)} utterances ({some(missing, 3)})"
        log.warning("%s: no hypothesis for %s; their words count as deletions", path, share)
    if extra:
        share = f"{len(extra)} of {len(hypotheses)} hypotheses ({some(extra, 3)})"
        log.warning("%s: no reference for %s; they are not scored", path, share)
    return hypotheses


def _warn_of_the_rule(path: Path, rule: TextRule, said: Texts, heard: Texts, wer: float) -> None:
    """Compare with the WER of the words as they are written.

    Case counts in that, unless a side is all in capitals, as a decoder's output is.
    """
    capitals = any(all(text == text.upper() for text in side.values()) for side in (said, heard))
    plain = word_error_rate(*(lightly_split(rule, side, capitals) for side in (said, heard)))
    if abs(plain - wer) >= max(_MUCH_POINTS, _MUCH_SHARE * max(plain, wer)):
        advice = find_losses(rule, said.values(), graphemic=False).warnings
        log.warning(
            "%s: the text rule changes the WER much, from %.2f as written to %.2f. If case or "
            "symbols tell words apart, use --keep-case, --letters or --strict%s",
            path,
            plain,
            wer,
            "".join(f"\n  {line}" for line in advice),
        )


def _warn_of_turkish(path: Path, rule: TextRule, said: Texts, heard: Texts, wer: float) -> None:
    """Warn if `--language tr` would change the WER, by reading `Işık` as `ışık`."""
    if rule.language or {"ı", "İ"}.isdisjoint("".join([*said.values(), *heard.values()])):
        return
    words = replace(rule, language="tr").words
    turkish = word_error_rate(*({k: words(t) for k, t in side.items()} for side in (said, heard)))
    if turkish != wer:
        log.warning("%s: the text has ı or İ; with --language tr the WER is %.2f", path, turkish)


def _describe_score(result: Score) -> str:
    intervals = "too few utterances to tell"
    if result.utterances >= FEWEST_UTTERANCES:
        bounds = *result.interval, *result.cer_interval
        intervals = "WER {:.2f} to {:.2f}, CER {:.2f} to {:.2f}".format(*bounds)
    return (
        f"{result.kaldi_line()}\n"
        f"%SER {result.ser:.2f} [ {result.wrong_utterances} / {result.utterances} ]\n"
        f"%CER {result.cer:.2f} [ {result.character_errors} / {result.characters} ]\n"
        f"95% interval: {intervals}\n"
        f"Scored {result.utterances} sentences, {result.missing} not present in hyp."
    )


def _describe_significance(result: Comparison, first: Path, second: Path) -> str:
    low, high = result.interval
    verdict = "The difference is not significant at 95%."
    if result.significant:
        verdict = f"{second if high < 0 else first} is better, significantly at 95%."
    return (
        f"(95% interval {low:+.2f} to {high:+.2f})\n"
        f"Probability that {second} is better: {result.probability_of_improvement:.3f}\n{verdict}"
    )


if __name__ == "__main__":
    run_command(main)
