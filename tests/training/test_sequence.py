import itertools

import numpy as np
import pytest
import torch

from asr.nnet.blstm import BLSTM, Architecture
from asr.training import trainer
from asr.training.data.examples import IGNORE_INDEX
from asr.training.history import finished_model, read_history, weights_of
from asr.training.loss import FrameLoss
from asr.training.sequence import loss
from asr.training.sequence.graphs import denominator, numerator, runs_of
from asr.training.sequence.occupancy import batched_occupancies, occupancies
from tests.fixtures.training import NUM_PDFS, Toy


def by_every_path(graph, likelihoods):
    """The slow twin: the log of the sum over all sequences of states."""
    count = len(graph.pdf)
    steps = np.eye(count) + graph.leak * graph.initial
    np.add.at(steps, (graph.source, graph.target), graph.weight)
    total = 0
    for path in itertools.product(range(count), repeat=len(likelihoods)):
        if all(graph.first[s] <= t < graph.stop[s] for t, s in enumerate(path)):
            weight = graph.initial[path[0]] * steps[path[:-1], path[1:]].prod()
            total = total + weight * likelihoods[range(len(path)), graph.pdf[list(path)]].prod()
    return total.log()


@pytest.mark.parametrize("compute", [occupancies, batched_occupancies])
@pytest.mark.parametrize("kind", ["numerator", "denominator"])
def test_both_forward_backwards_agree_with_a_sum_over_every_path(compute, kind):
    labels = [np.array([2, 2, 5, 1]), np.array([3, 0]), np.array([4])]
    graphs = [numerator(row, 1) for row in labels]
    graphs = graphs if kind == "numerator" else [denominator(Toy(13), 0)]
    scores = torch.randn(3, 4, NUM_PDFS, dtype=torch.float64, requires_grad=True)
    totals, found = compute(graphs, scores.detach().exp(), list(map(len, labels)))
    wanted = torch.stack(
        [
            by_every_path(graphs[row % len(graphs)], scores[row, : len(own)].exp())
            for row, own in enumerate(labels)
        ]
    )
    torch.testing.assert_close(totals.double(), wanted.detach(), atol=1e-5, rtol=0)
    torch.testing.assert_close(found, torch.autograd.grad(wanted.sum(), scores)[0])


def test_the_denominator_s_kernel_agrees_with_the_tensor_form_on_long_and_confident_rows():
    graph, lengths = denominator(Toy(30), 20), [400, 1, 37, 400, 2, 90, 91, 5, 8, 399, 60]
    likelihoods = (8 * torch.randn(len(lengths), 400, NUM_PDFS)).clamp(-20, 0).exp()
    totals, found = occupancies([graph], likelihoods, lengths)
    wanted = batched_occupancies([graph], likelihoods.double(), lengths)
    torch.testing.assert_close((totals, found.double()), wanted, atol=1e-3, rtol=1e-5)


def test_the_blstm_s_blockwise_loss_is_that_of_its_whole_logits():
    network = BLSTM(Architecture(3, NUM_PDFS, 1, 4, stack=2, bottleneck=5))
    sequence = loss.SequenceLoss(denominator(Toy(30), 20), np.zeros(NUM_PDFS, np.float32))
    lengths = torch.tensor([20, 1, 7, 20, 3, 9, 9, 12, 1, 15])
    features, labels = torch.randn(10, 20, 3), torch.randint(NUM_PDFS, (10, 20))
    labels[torch.arange(20) >= lengths[:, None]] = labels[8] = IGNORE_INDEX
    whole = torch.nn.Module()
    whole.forward, weights, results = network.forward, list(network.parameters()), []
    for model in (network, whole):
        both = FrameLoss(model, 0.1, sequence=sequence)
        both.sequence_weight = 0.7
        objective, by_row = both(features, lengths, labels)
        results.append((objective, by_row, torch.autograd.grad(objective, weights)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_the_gradient_is_that_of_finite_differences(monkeypatch):
    monkeypatch.setattr(loss, "BOOST", 0.0)
    examples = Toy(30)
    objective = loss.SequenceLoss(denominator(examples, 20), np.zeros(NUM_PDFS, np.float32))
    labels = torch.full((3, 12), IGNORE_INDEX)
    labels[0], labels[2, :5] = torch.tensor(np.arange(12) // 3), torch.tensor([1, 1, 4, 4, 4])
    logits = torch.randn(3, 12, NUM_PDFS, requires_grad=True)
    (gradient,) = torch.autograd.grad(objective(logits, labels), logits)
    assert not gradient[1].any() and not gradient[2, 5:].any()
    for direction in torch.randn(5, *logits.shape):
        up, down = (objective(logits + sign * 0.05 * direction, labels) for sign in (1, -1))
        slope = (gradient * direction).sum().item()
        assert (up - down).item() / 0.1 == pytest.approx(slope, abs=5e-3)


def test_the_denominator_follows_every_training_sequence_and_knows_its_histories():
    examples = Toy(1)
    examples.all_labels = [np.tile([0, 1, 2, 3, 1, 4], 20).repeat(2)]
    examples.num_frames = np.array([240])
    graph = denominator(examples, 100)
    assert np.allclose(np.bincount(graph.source, graph.weight)[np.unique(graph.source)], 1)

    def log_probability(runs):
        likelihoods = torch.eye(NUM_PDFS, dtype=torch.float64)[runs][None]
        return occupancies([graph], likelihoods, [len(runs)])[0].item()

    assert log_probability([0, 1, 2]) > log_probability([0, 1, 4]) + 5  # 4 follows 3 and 1
    assert runs_of(np.array([3, 3, 0, 3]))[1].tolist() == [0, 2, 3]


def test_it_changes_only_the_end_of_a_run_and_is_the_same_on_replicas(
    make_job, assert_same_run, cpu_replicas, monkeypatch
):
    plain = make_job("plain", dropout=0.0)
    one, cores, three = (make_job(name, dropout=0.0, sequence_share=0.5) for name in "abc")
    trainer.train(plain, gpus="cpu", jobs=1)
    trainer.train(one, gpus="cpu", jobs=1)
    trainer.train(cores, gpus="cpu", jobs=2)
    monkeypatch.setattr(trainer, "training_devices", lambda *_: ["cpu"] * 3)
    trainer.train(three, gpus="cpu", jobs=1)
    first, second = zip(read_history(plain.directory), read_history(one.directory), strict=True)
    assert first[0].train_loss == first[1].train_loss
    assert second[0].train_loss != second[1].train_loss
    assert finished_model(plain.directory) != finished_model(one.directory)
    assert weights_of(one.directory / "best") == finished_model(one.directory)
    assert_same_run(one.directory, cores.directory, 1e-4)
    assert_same_run(one.directory, three.directory, 1e-4)
