import pytest
import torch
from torch import nn
from torch.testing import assert_close

from vla.backbones.keypoint_detector import Dilated, HeatmapHead, PixelStem
from vla.backbones.text import padded
from vla.backbones.text_queries import TextQueries
from vla.spec import Camera


def heatmap_head(height, width):
    stem = PixelStem(Camera("front", height, width), 8)
    return HeatmapHead(stem, stem.cells, 8)


@pytest.mark.parametrize("size", [(16, 16), (6, 10), (5, 8)])
def test_the_dilated_layer_learns_as_torchs_own(size):
    layer, maps = Dilated(4), torch.randn(3, 4, *size, requires_grad=True)
    results = []
    for output in (layer(maps), nn.Conv2d.forward(layer, maps)):
        gradients = torch.autograd.grad(output.sin().sum(), [maps, *layer.parameters()])
        results.append((output, *gradients))
    assert_close(*results, atol=1e-4, rtol=1e-4)


def test_a_large_batch_is_seen_as_its_rows_are():
    images, queries = torch.randint(256, (70, 64, 64, 3), dtype=torch.uint8), torch.randn(70, 2, 9)
    head = heatmap_head(64, 64).eval()
    assert_close(head(images, queries).summary[-3:], head(images[-3:], queries[-3:]).summary)


def test_the_target_is_shared_among_the_four_cells_around_a_spot():
    head = heatmap_head(16, 32)
    detection = head(torch.zeros(1, 16, 32, 3, dtype=torch.uint8), torch.randn(1, 1, 9))
    shares = {10: 0.375, 11: 0.125, 18: 0.375, 19: 0.125}
    pixel = sum(share * head.grid[cell] for cell, share in shares.items())
    found = -sum(share * detection.log_prob[0, 0, cell] for cell, share in shares.items())
    missed = (detection.pixel[0, 0] - pixel).abs().sum()
    assert_close(head.loss(detection, pixel[None, None])[0, 0], found + 5 * missed)


def test_a_sentence_is_read_once_until_the_weights_change():
    read = []

    def words(sentences):
        read.extend(sentences)
        return padded([torch.tensor([[ord(c) % 7, 1.0] for c in text]) for text in sentences])

    queries, other = (
        TextQueries(words, 2, 2, 1, 4, 3).requires_grad_(False).eval() for _ in range(2)
    )
    said = ["up", "down", "up"]
    assert_close(queries.cached(said), (queries(said), queries.skill(said).softmax(-1)))
    read.clear()
    queries.cached(said)
    assert not read

    queries.load_state_dict(other.state_dict())
    assert_close(queries.cached(said)[0], other(said))
    queries.train().query.bias.add_(1)
    assert_close(queries.eval().cached(said)[0], other(said) + 1 / 4)
