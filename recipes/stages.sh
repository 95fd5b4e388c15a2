# The pipeline. Each stage is a command that you can type yourself; a finished one returns at once.

set +u # old versions of bash take an empty array for an unset variable
common=(--exp "$exp" --jobs "$jobs")

stage 1 "corpus"            python -m asr.prepare    "${common[@]}" "${gpus[@]}"
stage 2 "features"          python -m asr.extract    "${common[@]}"
stage 3 "lexicon and LM"    python -m asr.make_lang  "${common[@]}"
stage 4 "alignments"        python -m asr.bootstrap  "${common[@]}" "${gpus[@]}"
stage 5 "BLSTM"             python -m asr.train      "${common[@]}" "${gpus[@]}" "${training[@]}"
stage 6 "graph and model"   python -m asr.make_model "${common[@]}" "${gpus[@]}"
stage 7 "scores and report" python -m asr.evaluate   "${common[@]}" "${gpus[@]}"
