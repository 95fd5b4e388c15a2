"""The rules of docs/devices.md, each on three real replicas, with packing and uneven lengths."""

import copy
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.testing import assert_close

from asr.base.ranks import Ranks
from asr.nnet import blstm
from asr.nnet.acoustic import load_weights
from asr.nnet.blstm import BLSTM, Architecture
from asr.nnet.devices import Replicas
from asr.training import trainer
from asr.training.data.batches import Batch, Batches
from asr.training.data.examples import IGNORE_INDEX
from asr.training.learner import Learner
from asr.training.loss import FrameLoss
from asr.training.optimizer import Scalars
from asr.training.trainer import train

pytestmark = pytest.mark.usefixtures("cpu_replicas")

THREE = [0, 1, 2]
# Unsorted within each replica, and each replica's longest row differs.
LENGTHS = torch.tensor([5, 17, 9, 2, 3, 11, 1, 8, 4, 2, 6, 3])


@pytest.fixture
def network():
    shape = Architecture(4, 9, layers=3, hidden_size=5, splice=1, conv_channels=2)
    return BLSTM(shape, route="packed")


@pytest.fixture
def features():
    return torch.randn(12, 17, 4)


def padded_labels(lengths, num_pdfs):
    labels = torch.randint(num_pdfs, (len(lengths), int(lengths.max())))
    return labels.masked_fill(torch.arange(labels.shape[1]) >= lengths[:, None], IGNORE_INDEX)


def row_by_row(network, features, lengths):
    logits = torch.zeros(*features.shape[:2], network.architecture.num_pdfs)
    for row, length in enumerate(lengths.tolist()):
        logits[row, :length] = network(features[row, None, :length], lengths[row, None])[0]
    return logits


def lstm_calls(monkeypatch):
    calls, forward = [], nn.LSTM.forward

    def spy(self, inputs, state=None):
        calls.append((self, inputs, threading.current_thread()))
        return forward(self, inputs, state)

    monkeypatch.setattr(nn.LSTM, "forward", spy)
    return calls


def test_padded_tensors_cross_and_each_replica_packs(network, features, monkeypatch):
    calls = lstm_calls(monkeypatch)
    Replicas(network, THREE)(features, LENGTHS)
    assert len({thread for _, _, thread in calls}) == 3
    assert all(isinstance(inputs, PackedSequence) for _, inputs, _ in calls)
    assert sum(len(inputs.data) for _, inputs, _ in calls) == 3 * LENGTHS.sum()

    packed = pack_padded_sequence(features, LENGTHS, batch_first=True, enforce_sorted=False)
    with pytest.raises(TypeError, match="padded features"):
        Replicas(network, THREE)(packed, LENGTHS)


def test_lengths_are_a_tensor_that_is_split_with_the_batch(network, features):
    with pytest.raises(TypeError, match="as tensors"):
        Replicas(network, THREE)(features, LENGTHS.tolist())


def test_lengths_are_moved_to_the_cpu_inside_forward(network, features):
    class OnAnotherDevice(torch.Tensor):
        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def min(self):
            raise RuntimeError("used on its device")

    scattered = LENGTHS.as_subclass(OnAnotherDevice)
    assert_close(Replicas(network, THREE)(features, scattered), network(features, LENGTHS))


def test_rows_come_back_in_the_order_given(network, features):
    logits = Replicas(network, THREE)(features, LENGTHS)
    assert_close(logits, row_by_row(network, features, LENGTHS))


def test_every_replica_unpacks_to_the_padded_length(network, features, cpu_replicas, monkeypatch):
    unpacked, unpack = [], blstm.pad_packed_sequence

    def spy(*args, **options):
        result = unpack(*args, **options)
        unpacked.append(len(result[0]))
        return result

    monkeypatch.setattr(blstm, "pad_packed_sequence", spy)
    Replicas(network, THREE)(features, LENGTHS)
    assert unpacked == [17, 17, 17]
    assert cpu_replicas == [[(4, 17, 9)] * 3]


def test_no_state_stays_on_the_module(network, features):
    names = [set(vars(module)) for module in network.modules()]
    first = network(features, LENGTHS)
    wrapped = Replicas(network, THREE)
    assert_close(wrapped(features, LENGTHS), first)
    assert_close(wrapped(features[:7], LENGTHS[:7]), first[:7])
    assert_close(network(features, LENGTHS), first)
    assert [set(vars(module)) for module in network.modules()] == names


def test_the_first_state_has_the_input_s_size_and_device(network, features):
    elsewhere = features.to("meta")
    assert {part.device.type for part in network.zero_state(elsewhere)} == {"meta"}
    assert network.zero_state(features[:5])[0].shape == (5, 3, 2, 5)


def test_states_cross_batch_first(network, features):
    state = torch.randn(12, 3, 2, 5), torch.randn(12, 3, 2, 5)
    logits, final = Replicas(network, THREE)(features, LENGTHS, state)
    assert not torch.allclose(logits, network(features, LENGTHS))
    for row, length in enumerate(LENGTHS.tolist()):
        own = tuple(part[row, None] for part in state)
        alone, last = network(features[row, None, :length], LENGTHS[row, None], own)
        assert_close(logits[row, :length], alone[0])
        assert_close(tuple(part[row, None] for part in final), last)


def test_layers_are_looped_over_into_a_linear_output(features):
    network = BLSTM(Architecture(4, 9, layers=3, hidden_size=5, residual=False), route="packed")
    stock = nn.LSTM(4, 5, num_layers=3, bidirectional=True)
    stock.load_state_dict(
        {
            name.replace("_l0", f"_l{index}"): weight
            for index, layer in enumerate(network.layers)
            for name, weight in layer.lstm.state_dict().items()
        }
    )
    logits, (hidden, cell) = Replicas(network, THREE)(
        features, LENGTHS, network.zero_state(features)
    )
    for row, length in enumerate(LENGTHS.tolist()):
        outputs, final = stock(features[row, :length])
        assert_close(logits[row, :length], outputs @ network.output.weight.T + network.output.bias)
        assert_close((hidden[row].flatten(0, 1), cell[row].flatten(0, 1)), final)


def test_weights_are_flattened_on_each_replica(network, features, monkeypatch):
    flattened, flat_on_entry, forward = [], [], nn.LSTM.forward

    def spy(self, *inputs):
        flat_on_entry.append(self in flattened)
        return forward(self, *inputs)

    monkeypatch.setattr(nn.LSTM, "flatten_parameters", lambda self: flattened.append(self))
    monkeypatch.setattr(nn.LSTM, "forward", spy)
    network(features, LENGTHS)
    assert not flattened
    Replicas(network, THREE)(features, LENGTHS)
    assert flat_on_entry[3:] == [True] * 9


def test_every_lstm_that_runs_has_been_flattened_since_it_was_copied(make_job, monkeypatch):
    """On a GPU, `to` flattens an LSTM's weights, and a deep copy scatters them again."""
    flat, ran, forward = set(), [], nn.LSTM.forward
    monkeypatch.setattr(nn.LSTM, "flatten_parameters", lambda self: flat.add(self))

    def spy(self, *inputs):
        ran.append((self.training, self in flat))
        return forward(self, *inputs)

    monkeypatch.setattr(nn.LSTM, "forward", spy)
    monkeypatch.setattr(trainer, "training_devices", lambda *_: ["cpu"] * 3)
    train(make_job(route="packed", epochs=1), gpus="cpu", jobs=1)
    assert set(ran) == {(True, True), (False, True)}


def test_packing_and_unpacking_never_wait_for_the_device(network, features):
    """A copy to the host waits, and so does one to the device unless it is `non_blocking`."""
    waits = []

    class Copies(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            moves = function is torch.Tensor.to and isinstance(args[-1], torch.device)
            fetches = function is torch.Tensor.cpu and args[0] is not LENGTHS
            if fetches or (moves and not (kwargs or {}).get("non_blocking")):
                waits.append(function)
            return function(*args, **kwargs or {})

    with Copies():
        network(features, LENGTHS)
    assert waits == []


def test_the_bare_model_is_saved_and_either_loads(network, make_job):
    learner = Learner(network, make_job().settings, ["cpu"] * 3, Ranks())
    assert list(learner.state_dict()["network"]) == list(BLSTM(network.architecture).state_dict())
    for source in (network, Replicas(network, THREE)):
        fresh = BLSTM(network.architecture)
        load_weights(fresh, source.state_dict())
        assert_close(fresh.state_dict(), network.state_dict())


def test_padding_is_labelled_ignore_index(make_job):
    job = make_job()
    part = Batches(job.train, job.settings)[0]
    real = torch.arange(part.labels.shape[1]) < part.lengths[:, None]
    assert not real.all()
    assert (part.labels[~real] == IGNORE_INDEX).all()
    assert (part.labels[real] >= 0).all()


def test_the_loss_is_the_mean_over_the_real_frames_of_the_whole_batch(make_job):
    job = make_job(clip_norm=1e9, batch_size=7)
    network = BLSTM(Architecture(5, 7, layers=2, hidden_size=5), route="packed")
    network.output.bias.data[0] = 1.0  # so that padding taken for class 0 would count as correct
    reference = copy.deepcopy(network)
    batches = Batches(job.train, job.settings)  # of 7 rows, which three replicas share unevenly
    indices, frames = [index for (index,) in batches.utterances(0)], batches.frames(0)
    learner = Learner(network, job.settings, ["cpu"] * 3, Ranks())
    summed, correct, norm, _, *by_row = learner.step(batches[0], Scalars(frames, lr=0.0))

    rows = [torch.from_numpy(job.train.all_features[index]) for index in indices]
    logits = torch.cat([reference(row[None], torch.tensor([len(row)]))[0] for row in rows])
    labels = torch.from_numpy(np.concatenate([job.train.labels(index) for index in indices]))
    loss = nn.functional.cross_entropy(logits, labels)
    loss.backward()
    assert_close((summed / frames, sum(by_row) / frames), (loss, loss))
    assert correct == (logits.argmax(1) == labels).sum()
    assert_close(norm, nn.utils.get_total_norm([w.grad for w in reference.parameters()]))


@pytest.mark.parametrize("rows", [1, 2, 4])
def test_fewer_rows_than_devices_with_keyword_arguments(network, features, rows):
    expected = network(features[:rows], LENGTHS[:rows])
    wrapped = Replicas(network, THREE)
    assert_close(wrapped(features[:rows], LENGTHS[:rows]), expected)
    assert_close(wrapped(features[:rows], LENGTHS[:rows], state=None), expected)


def test_replicas_compute_in_the_precision_asked_for(network, features):
    exact = network(features, LENGTHS)
    network.precision = torch.bfloat16
    logits = Replicas(network, THREE)(features, LENGTHS)
    assert logits.dtype == torch.bfloat16
    assert_close(logits.float(), exact, atol=0.15, rtol=0)


def test_logits_are_not_gathered_in_training(network, features, make_job, monkeypatch):
    shapes, forward = [], FrameLoss.forward

    def spy(*inputs, **options):
        outputs = forward(*inputs, **options)
        shapes.append([tuple(output.shape) for output in outputs])
        return outputs

    monkeypatch.setattr(FrameLoss, "forward", spy)
    learner = Learner(network, make_job().settings, ["cpu"] * 3, Ranks())
    learner.step(Batch(features, LENGTHS, padded_labels(LENGTHS, 9)), Scalars(71, lr=0.0))
    assert shapes == [[(1,), (4, 2)]] * 3


def test_in_training_replicas_last_and_get_the_new_weights(
    network, features, make_job, monkeypatch
):
    learner = Learner(network, make_job().settings, ["cpu"] * 3, Ranks())
    assert isinstance(learner.replicas, nn.DataParallel)
    calls, batch = lstm_calls(monkeypatch), Batch(features, LENGTHS, padded_labels(LENGTHS, 9))
    learner.step(batch, Scalars(71, lr=0.1))
    learner.step(batch, Scalars(71, lr=0.0))
    assert len(calls) == 18 and len({lstm for lstm, _, _ in calls}) == 9
    assert all(isinstance(inputs, PackedSequence) for _, inputs, _ in calls)
    first, *others = learner.replicas.replicas
    for other in others:
        assert_close(other.weights, first.weights, atol=0, rtol=0)
        assert other.weights[0].data_ptr() != first.weights[0].data_ptr()


@pytest.mark.parametrize(
    ("lengths", "complaint"),
    [
        (LENGTHS[:11], "4 rows need 4"),
        (LENGTHS.float(), "integer lengths"),
        (LENGTHS + 1, "from 1 to 17"),
        (LENGTHS - 1, "from 1 to 17"),
    ],
)
def test_wrong_lengths_are_refused(network, features, lengths, complaint):
    with pytest.raises(ValueError, match=complaint):
        Replicas(network, THREE)(features, lengths)


def test_the_classic_network_has_one_device_s_outputs_and_gradients():
    network = BLSTM(Architecture(840, 4800, layers=4, hidden_size=256), route="packed")
    features, labels = torch.randn(12, 17, 840), padded_labels(LENGTHS, 4800)
    with torch.no_grad():
        assert_close(Replicas(network, THREE)(features, LENGTHS), network(features, LENGTHS))
    gradients = []
    for objective in (FrameLoss(network), Replicas(FrameLoss(network), THREE)):
        loss = objective(features, LENGTHS, labels)[0].sum() / LENGTHS.sum()
        gradients.append(torch.autograd.grad(loss, list(network.parameters())))
    assert_close(*gradients, atol=1e-6, rtol=1e-5)
