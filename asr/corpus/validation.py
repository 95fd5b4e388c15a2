"""One pass over a corpus that finds everything that is wrong with it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from asr.base.console import progress
from asr.base.errors import AsrError
from asr.base.parallel import thread_map
from asr.corpus.audio.opening import open_recording
from asr.corpus.audio.recording import Recording
from asr.corpus.audio.samples import AudioInfo, stream_audio
from asr.corpus.text.losses import Losses, find_losses
from asr.corpus.text.normalize import UNKNOWN_WORD
from asr.corpus.text.rule import TextRule
from asr.corpus.utterance import Dropped, Utterance, end_of

MAX_TRAINING_SECONDS = 120
MIN_SECONDS = 0.05
# A phone takes 30 ms at least. This leaves room for languages with many letters to a phone.
MAX_LETTERS_PER_SECOND = 40
MAX_CLIPPED_SHARE = 0.01

_FULL_SCALE_MARGIN = 0.02  # mu-law stops this far below 1, and floats may pass it unclipped
_MAX_SHARED_SECONDS = 0.5
_EXAMPLES = 5
_TO_BE_CUT = (
    f"over {MAX_TRAINING_SECONDS} s of audio, which the custom recipe cuts up, given --init or "
    "enough short utterances to train on"
)
_MOST_LOSSES = 100

_Sets = Mapping[str, Sequence[Utterance]]
_Hashes = Mapping[Recording, str]


@dataclass(frozen=True, slots=True)
class _Audio(AudioInfo):
    digest: bytes  # of the samples
    silent: bool
    clipped: bool


@dataclass
class Findings:
    """Every utterance of a set is in its `info` or its `dropped`, or else in `left_out`."""

    dropped: dict[str, list[Dropped]] = field(default_factory=dict)
    left_out: list[Dropped] = field(default_factory=list)  # of training, as audio of dev or test
    warnings: list[str] = field(default_factory=list)
    unknown_words: Counter[str] = field(default_factory=Counter)
    info: dict[str, dict[str, _Audio]] = field(default_factory=dict)
    losses: Losses = field(default_factory=Losses)

    def summary(self, limit: int | None = 20) -> str:
        """Describe the findings. Lists of utterances and unknown words stop at `limit`."""
        lines = []
        for name, usable in self.info.items():
            dropped, left_out = self.dropped[name], len(self.left_out) * (name == "train")
            lines.append(
                f"{name}: {len(usable) + len(dropped) + left_out} utterances, {len(usable)} usable"
                f"{_describe_audio(list(usable.values()))}, {len(dropped)} dropped"
            )
            lines += _indented([f"{entry.id}: {entry.reason}" for entry in dropped], limit)
        if words := self.unknown_words:
            lines.append(f"not in the lexicon: {len(words)} words, {words.total()} times in all")
            lines += _indented([f"{count} {word}" for word, count in words.most_common()], limit)
        for heading, entries in self.losses.sections().items():
            lines += [f"{heading}:", *_indented(entries, limit or _MOST_LOSSES)]
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])


def check_sets(
    sets: _Sets,
    *,
    rule: TextRule,
    vocabulary: Container[str] | None = None,
    keep_long: bool = False,
    hashes: _Hashes | None = None,
    jobs: int = 1,
) -> Findings:
    """Read all the audio and text. Only the set named `train` is held to training's limits.

    `keep_long` is for a corpus whose long recordings are yet to be cut. `hashes` of the files'
    contents let overlapping stretches be found in copies of a recording too.
    """
    texts = [utterance.text for listed in sets.values() for utterance in listed if utterance.text]
    rule = rule.for_texts(texts)
    losses = find_losses(rule, texts, graphemic=vocabulary is None)
    findings = Findings(warnings=[*losses.warnings], losses=losses)
    tokenizer = rule.tokenizer(vocabulary)

    def words_of(utterance: Utterance) -> list[str]:
        words = tokenizer.words(utterance.text or "")
        if vocabulary is not None:
            unknown = (word for word in words if word not in vocabulary and word != UNKNOWN_WORD)
            findings.unknown_words.update(unknown)
        return words

    for name, utterances in sets.items():
        measure = partial(_measure, limited=name == "train" and not keep_long)
        results = thread_map(measure, utterances, jobs)
        bar = progress(results, f"checking {name}", total=len(utterances), unit=" utterances")
        _add_set(findings, name, zip(utterances, map(words_of, utterances), bar, strict=True))
    for name in sets:
        if name != "train" and "train" in sets:
            _leave_out_heard(findings, name, sets, hashes)
    rates = {info.sample_rate for usable in findings.info.values() for info in usable.values()}
    if len(rates) > 1:
        listed = ", ".join(map(str, sorted(rates)))
        findings.warnings.append(f"sample rates are mixed ({listed} Hz), and will be converted")
    return findings


def _add_set(
    findings: Findings, name: str, results: Iterable[tuple[Utterance, list[str], _Audio | str]]
) -> None:
    """Sort a set's utterances, each with its words and its audio, into usable and dropped."""
    usable = findings.info[name] = {}
    dropped = findings.dropped[name] = []
    training, doubts = name == "train", defaultdict(list)
    for utterance, words, audio in results:
        faults = _faults(utterance, words, audio, training)
        if faults or isinstance(audio, str):
            dropped.append(Dropped(utterance.id, "; also, ".join(faults)))
            continue
        usable[utterance.id] = audio
        for doubt in _doubts(words, audio, training):
            doubts[doubt].append(utterance.id)
    copies = Counter(audio.digest for audio in usable.values())
    doubts["the same audio as another"] = [key for key in usable if copies[usable[key].digest] > 1]
    for doubt, keys in doubts.items():
        _warn(findings, f"{name}: utterances with {doubt}", keys)


def _measure(utterance: Utterance, limited: bool) -> _Audio | str:
    """Measure the samples, or say why they cannot be used."""
    digest = hashlib.sha256()
    count = clipped = 0
    low, high = 1.0, -1.0
    try:
        with open_recording(utterance.recording) as reader:
            rate, channels = reader.sample_rate, reader.channels
            # At the file's own rate, since resampling would hide clipping.
            native = replace(utterance.recording, sample_rate=None)
            for block in stream_audio(native, rate, utterance.span, strict=True, opened=reader):
                digest.update(block.tobytes())
                count += len(block)
                clipped += int(np.count_nonzero(np.abs(np.abs(block) - 1) <= _FULL_SCALE_MARGIN))
                low, high = min(low, block.min()), max(high, block.max())
                if limited and count > MAX_TRAINING_SECONDS * rate:
                    return (
                        f"longer than {MAX_TRAINING_SECONDS} s, the limit in training; cut it with "
                        "`asr segment`, or give start and end times"
                    )
    except AsrError as error:
        return str(error)
    stated = utterance.recording.sample_rate or rate
    is_clipped = clipped > MAX_CLIPPED_SHARE * count
    return _Audio(stated, channels, count / rate, digest.digest(), low >= high, is_clipped)


def _faults(
    utterance: Utterance, words: list[str], audio: _Audio | str, training: bool
) -> list[str]:
    """List the reasons to drop an utterance. Test sets keep hard cases, or WER would flatter."""
    faults = []
    if utterance.text is None:
        faults.append(utterance.fault or "the transcript is missing")
    elif training and not words:
        faults.append("the transcript is empty")
    if isinstance(audio, str):
        return [*faults, audio]
    seconds = audio.seconds
    letters = sum(c.isalnum() for word in words if word != UNKNOWN_WORD for c in word)
    if seconds < MIN_SECONDS:
        faults.append(f"the audio is empty ({seconds:.3f} s)")
    elif training and audio.silent:
        faults.append("the audio is digital silence")
    elif training and letters > MAX_LETTERS_PER_SECOND * seconds:
        faults.append(f"the text is too long for its audio ({letters} letters in {seconds:.2f} s)")
    return faults


def _doubts(words: list[str], audio: _Audio, training: bool) -> list[str]:
    conditions = {
        f"clipped audio (over {MAX_CLIPPED_SHARE:.0%} of samples at full scale)": audio.clipped,
        _TO_BE_CUT: training and audio.seconds > MAX_TRAINING_SECONDS,
        "digital silence": audio.silent,
        "an empty transcript": not words,
        "digits that have no spoken form": any(map(str.isdecimal, "".join(words))),
    }
    return [doubt for doubt, holds in conditions.items() if holds]


def _leave_out_heard(findings: Findings, name: str, sets: _Sets, hashes: _Hashes | None) -> None:
    """Remove from training the audio that the set `name` has too, and warn of other overlap."""
    usable = findings.info["train"]
    twins = {audio.digest: key for key, audio in findings.info[name].items()}
    scored = Stretches(hashes, (u for u in sets[name] if u.id in findings.info[name]))
    left_out = []
    for utterance in (u for u in sets["train"] if u.id in usable):
        timed = replace(utterance, end=utterance.start + usable[utterance.id].seconds)
        others = (o.id for o in scored.overlapping(utterance) if _shares_speech(timed, o))
        if twin := twins.get(usable[utterance.id].digest) or next(others, None):
            left_out.append(Dropped(utterance.id, f"its audio is also in {name}, as {twin}"))
            del usable[utterance.id]
    findings.left_out += left_out
    _warn(findings, f"train: left out, since {name} has their audio", (d.id for d in left_out))

    def shared(value: Callable[[Utterance], str]) -> set[str]:
        trained = {value(u) for u in sets["train"] if u.id in usable}
        return trained & set(map(value, sets[name])) - {""}

    prefix = f"{name} will score too well:"
    speakers = shared(lambda u: u.speaker if u.speaker != u.id else "")
    _warn(findings, f"{prefix} speakers shared with train", speakers)
    _warn(findings, f"{prefix} recordings shared with train", shared(lambda u: u.recording.source))


def _shares_speech(one: Utterance, other: Utterance) -> bool:
    """Tell whether two utterances overlap by more than neighbouring segments do."""
    common = min(end_of(one), end_of(other)) - max(one.start, other.start)
    shortest = min(end_of(one) - one.start, end_of(other) - other.start)
    return common > min(_MAX_SHARED_SECONDS, shortest / 2)


def _warn(findings: Findings, subject: str, names: Iterable[str]) -> None:
    if ordered := sorted(names):
        examples = ", ".join(ordered[:_EXAMPLES]) + (", ..." if ordered[_EXAMPLES:] else "")
        findings.warnings.append(f"{subject}: {len(ordered)} ({examples})")


def _describe_audio(infos: Sequence[AudioInfo]) -> str:
    if not infos:
        return ""
    minutes = sum(info.seconds for info in infos) / 60
    length = f"{minutes:.1f} min" if minutes < 120 else f"{minutes / 60:.1f} h"
    rates = "/".join(map(str, sorted({info.sample_rate for info in infos})))
    return f" ({length} at {rates} Hz)"


def _indented(lines: list[str], limit: int | None) -> list[str]:
    shown = lines[:limit]
    if len(shown) < len(lines):
        shown.append(f"... and {len(lines) - len(shown)} more")
    return [f"  {line}" for line in shown]


class Stretches:
    """An index of utterances by recording. With `hashes`, copies of a file count as one."""

    def __init__(self, hashes: _Hashes | None, utterances: Iterable[Utterance]) -> None:
        self._hashes = hashes
        self._by_content: dict[str, list[Utterance]] = defaultdict(list)
        for utterance in utterances:
            self.add(utterance)

    def add(self, utterance: Utterance) -> None:
        self._by_content[self._content(utterance.recording)].append(utterance)

    def overlapping(self, one: Utterance) -> list[Utterance]:
        """List those that share time and a channel with `one`, by their starts."""
        start, end = one.start, end_of(one)
        found = [
            other
            for other in self._by_content.get(self._content(one.recording), ())
            if other.start < end
            and max(start, other.start) < min(end, end_of(other))
            and len({one.recording.channel, other.recording.channel} - {None}) < 2
        ]
        return sorted(found, key=lambda utterance: utterance.start)

    def _content(self, recording: Recording) -> str:
        if self._hashes is None or recording.is_command:
            return recording.source
        return self._hashes[recording].split()[0]
