"""Make a model with new words, a new domain or a closed list of phrases, without retraining.

Pronunciations that the lexicon lacks are guessed, and listed in OUT/guessed.txt. To override one,
write the word and its phones in the --words file.
"""

from collections.abc import Sequence
from pathlib import Path

from asr.console import log, make_parser, run_command
from asr.errors import AsrError
from asr.model.directory import Model
from asr.model.editing import Changes, customized
from asr.model.location import find_model
from asr.storage.atomic import atomic_directory, sole_writer
from asr.storage.textfile import add_encoding_argument, use_encoding

GUESSED = "guessed.txt"


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser("customize", __doc__)
    add = parser.add_argument
    add("--model", type=Path, required=True, metavar="DIR", help="the model to start from")
    add("--out", type=Path, required=True, metavar="DIR", help="the model to make")
    add("--words", type=Path, metavar="F", help="a word on each line, alone or before its phones")
    add("--text", type=Path, metavar="F", help="sentences of the domain, to mix into the LM")
    add("--text-weight", type=float, default=0.5, metavar="X", help="their share (default: 0.5)")
    add("--lm", type=Path, metavar="ARPA", help="an LM to use in place of the model's")
    add("--phrases", type=Path, metavar="F", help="recognise only these, one on each line")
    add_encoding_argument(parser)
    args = parser.parse_args(argv)
    use_encoding(args.encoding)
    if not (args.words or args.text or args.lm or args.phrases):
        parser.error("give at least one of --words, --text, --lm and --phrases")
    if args.phrases and (args.text or args.lm):
        parser.error("--phrases is the whole language model; leave out --text and --lm")
    if not 0 < args.text_weight < 1:
        parser.error("--text-weight must be between 0 and 1")

    source = find_model(args.model)
    _check_destination(args.out, [source, args.words, args.text, args.lm, args.phrases])
    changes = Changes(args.lm, args.phrases, args.text, args.text_weight, args.words)
    with sole_writer(args.out):
        model, guessed = customized(Model.load(source), changes)
        with atomic_directory(args.out) as partial:
            model.save(partial)
            guessed.write(partial / GUESSED)
    log.info("wrote %s; %d words were guessed, see %s", args.out, len(guessed), args.out / GUESSED)


def _check_destination(out: Path, inputs: Sequence[Path | None]) -> None:
    """Only an earlier result of this command may be replaced, and not while it holds an input."""
    is_empty = not out.exists() or (out.is_dir() and not any(out.iterdir()))
    is_ours = (out / GUESSED).exists() and (out / "model.json").exists()
    holds_input = any(path and path.resolve().is_relative_to(out.resolve()) for path in inputs)
    if not is_empty and (holds_input or not is_ours):
        raise AsrError(f"{out}: exists, and would be lost; choose another --out")


if __name__ == "__main__":
    run_command(main)
