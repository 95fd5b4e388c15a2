import shutil
import subprocess

import kaldi_native_fbank as knf
import kaldi_native_io
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from asr.experiment.config import bundled
from asr.features.fbank import FeatureSettings, fbank, mfcc
from asr.features.normalize import delta_matrix, normalize, speech_mean, splice
from asr.recognition.decoding.sources import AudioBuffer

WIDE = FeatureSettings(16000)
SPEECH = next(iter(sorted(bundled("data").rglob("*.flac"))))


@pytest.fixture(scope="module")
def samples():
    return soundfile.read(SPEECH, dtype="float32")[0]


def textbook_fbank(samples, rate, num_bins):
    length, shift = rate // 40, rate // 100
    size = 1 << (length - 1).bit_length()
    mel = 1127 * np.log1p(np.arange(size // 2) * rate / size / 700)
    edges = np.linspace(1127 * np.log1p(20 / 700), 1127 * np.log1p(rate / 1400), num_bins + 2)
    triangles = [np.interp(mel, edges[b : b + 3], [0, 1, 0]) for b in range(num_bins)]
    rows = []
    for start in range(0, len(samples) - length + 1, shift):
        frame = 32768 * samples[start : start + length].astype(float)
        frame -= frame.mean()
        frame -= 0.97 * np.append(frame[0], frame[:-1])
        power = np.abs(np.fft.rfft(frame * np.hanning(length) ** 0.85, size)[:-1]) ** 2
        rows.append(np.log(triangles @ power))
    return np.array(rows)


@pytest.mark.parametrize(("rate", "num_bins"), [(16000, 40), (16000, 23), (8000, 40)])
def test_fbank_is_kaldis_formula(samples, rate, num_bins):
    found = fbank(samples, FeatureSettings(rate, num_bins))
    np.testing.assert_allclose(found, textbook_fbank(samples, rate, num_bins), atol=1e-3)


def test_mfcc_agrees_with_an_independent_implementation(samples):
    options = knf.MfccOptions()
    options.frame_opts.dither, options.use_energy = 0, False
    peer = knf.OnlineMfcc(options)
    peer.accept_waveform(16000, (samples * 32768).tolist())
    expected = [peer.get_frame(frame) for frame in range(peer.num_frames_ready)]
    found = mfcc(fbank(samples, FeatureSettings(16000, 23)))
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.skipif(not shutil.which("compute-mfcc-feats"), reason="needs Kaldi on PATH")
@pytest.mark.parametrize("kind", ["fbank", "mfcc"])
def test_features_agree_with_kaldi(samples, tmp_path, kind):
    soundfile.write(tmp_path / "a.wav", samples, 16000)
    (tmp_path / "wav.scp").write_text("a a.wav\n")
    options = ["--dither=0", "--use-energy=false", "--num-mel-bins=40"]
    command = [f"compute-{kind}-feats", *options, "scp:wav.scp", "ark:out.ark"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    with kaldi_native_io.SequentialFloatMatrixReader(f"ark:{tmp_path}/out.ark") as reader:
        (expected,) = [matrix.copy() for _, matrix in reader]
    found = fbank(samples, WIDE)
    np.testing.assert_allclose(mfcc(found) if kind == "mfcc" else found, expected, atol=1e-3)


@pytest.mark.parametrize(("rate", "num_bins"), [(16000, 40), (8000, 23), (44200, 80)])
def test_fbank_agrees_with_an_independent_implementation(samples, rate, num_bins):
    samples = np.concatenate([samples, np.zeros(2000, np.float32)])
    options = knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.samp_freq = 0, rate
    options.mel_opts.num_bins = num_bins
    peer = knf.OnlineFbank(options)
    peer.accept_waveform(rate, (samples * 32768).tolist())
    expected = [peer.get_frame(frame) for frame in range(peer.num_frames_ready)]
    found = fbank(samples, FeatureSettings(rate, num_bins))
    np.testing.assert_allclose(found, expected, atol=2e-3)


@given(st.lists(st.integers(0, 4000), max_size=6))
def test_streaming_gives_the_same_frames(samples, cuts):
    blocks = np.split(samples[:4000], sorted(cuts))
    found = np.concatenate(list(map(AudioBuffer(WIDE).extend, blocks)))
    np.testing.assert_allclose(found, fbank(samples[:4000], WIDE), atol=1e-4)


def test_less_than_a_window_gives_no_frame():
    assert fbank(np.zeros(399), WIDE).shape == (0, 40)
    assert fbank(np.zeros(400), WIDE).shape == (1, 40)


def test_normalisation_removes_gain_and_ignores_pauses(samples):
    loud = fbank(samples, WIDE)
    quiet = fbank(np.concatenate([samples / 10, np.zeros(8000)]), WIDE)
    found = normalize(quiet, speech_mean([quiet]))
    np.testing.assert_allclose(found[: len(loud)], normalize(loud, speech_mean([loud])), atol=0.1)
    assert found.min() == -12


def test_deltas_of_a_parabola():
    time = np.arange(20, dtype=np.float32)[:, None]
    found = splice(time**2, 4) @ delta_matrix(1, 4).T
    np.testing.assert_allclose(found[10], [100, 20, 2], atol=1e-4)
    assert splice(time, 1)[[0, -1]].tolist() == [[0, 0, 1], [18, 19, 19]]
