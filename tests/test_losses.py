"""Eqs. 13, 14 and 17 to 25, and grounding."""

import math

import pytest
import torch
import torch.nn.functional as F
from transformers import Mask2FormerConfig
from transformers.models.mask2former import modeling_mask2former as stock

from src_models.evseg.network.decoder import Prediction
from training.data.cache import PatchCache
from training.data.crops import Crops
from training.data.labels import IGNORED
from training.data.patches import load_patches
from training.losses import evidence
from training.losses.evidence import match_tumor_queries, ranking_loss, soft_iou
from training.losses.segmentation import Targets, segmentation_loss
from training.losses.style import StyleBranch, StyleGenerator
from training.recipe import Losses, load_recipe
from training.runs.assembly import assemble

DENSE = Losses(points=0)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def targets_of(labels):
    labels = torch.as_tensor(labels)
    return Targets.from_labels(labels, labels.shape[1:])


def softplus(value):
    return math.log(1 + math.exp(value))


def random_case():
    labels = torch.randint(2, (3, 8, 8))
    labels[1], labels[2] = 0, 1
    return Prediction(torch.randn(3, 6, 3), 2 * torch.randn(3, 6, 8, 8)), labels


def stock_loss(prediction, labels, points):
    loss = stock.Mask2FormerLoss(Mask2FormerConfig(num_labels=2, train_num_points=points), {})
    classes = [one.unique() for one in labels]
    masks = [
        (one == present[:, None, None]).float()
        for one, present in zip(labels, classes, strict=True)
    ]
    terms = loss(prediction.masks, prediction.classes, masks, classes)
    return {
        "class": 2 * terms["loss_cross_entropy"],
        "mask": 5 * terms["loss_mask"],
        "dice": 5 * terms["loss_dice"],
    }


@pytest.mark.parametrize("seed", range(5))
def test_eq_24_agrees_with_transformers_on_the_same_points(monkeypatch, seed):
    torch.manual_seed(seed)
    prediction, labels = random_case()
    monkeypatch.setattr(stock, "sample_point", lambda maps, *_, **__: maps.flatten(2))
    monkeypatch.setattr(stock.Mask2FormerLoss, "sample_points_using_uncertainty", lambda *_: None)
    ours = segmentation_loss(prediction, targets_of(labels), DENSE)
    torch.testing.assert_close(ours, stock_loss(prediction, labels, 64))


def test_eq_24_agrees_with_transformers_when_both_sample_points():
    labels = (torch.arange(128) > 50).long().expand(1, 128, 128)
    smooth = F.interpolate(torch.randn(1, 2, 4, 4), (128, 128), mode="bicubic")
    masks = smooth + 3 * torch.stack([0.5 - labels, labels - 0.5], dim=1)
    prediction = Prediction(torch.randn(1, 2, 3), masks)
    ours = segmentation_loss(prediction, targets_of(labels), Losses())
    torch.testing.assert_close(ours, stock_loss(prediction, labels, 12544), rtol=0.05, atol=0)


def test_ignored_pixels_count_for_nothing():
    prediction, labels = random_case()
    padded = Prediction(
        prediction.classes, torch.cat([prediction.masks, torch.randn(3, 6, 8, 8)], 3)
    )
    padded.masks.requires_grad_()
    terms = segmentation_loss(padded, targets_of(F.pad(labels, (0, 8), value=IGNORED)), DENSE)
    torch.testing.assert_close(terms, segmentation_loss(prediction, targets_of(labels), DENSE))
    sum(terms.values()).backward()
    assert not padded.masks.grad[..., 8:].any()
    for settings in (DENSE, Losses()):
        nothing = segmentation_loss(
            prediction, targets_of(torch.full_like(labels, IGNORED)), settings
        )
        assert sum(nothing.values()) == 0


def test_eqs_13_and_14():
    masks = torch.tensor([[0.8, 0.5, 0.2, 0.9], [0.9, 0.9, 0.1, 0.9]]).logit().view(1, 2, 1, 4)
    classes = torch.tensor([[[0.1, 0.8, 0.1], [0.3, 0.4, 0.3]]]).log().requires_grad_()
    targets = targets_of([[[1, 1, 0, IGNORED]]])
    assert soft_iou(masks, targets)[0].tolist() == pytest.approx([1.3 / 2.2, 1.8 / 2.1], abs=1e-5)
    query, weight = match_tumor_queries(Prediction(classes, masks), targets, 0.05)
    assert (query.item(), weight.item()) == (0, pytest.approx(0.8 * 1.3 / 2.2, abs=1e-5))
    assert not weight.requires_grad
    assert match_tumor_queries(Prediction(classes, masks), targets, 0.6)[1] == 0
    assert match_tumor_queries(Prediction(classes, masks), targets_of([[[0] * 4]]), 0.05)[1] == 0


def test_eqs_17_and_18():
    positive, negative = torch.tensor([0.5, 0.1]), torch.tensor([0.2, 0.3])
    weight = torch.tensor([0.6, 0.2])
    expected = (0.6 * softplus(5 * -0.05) + 0.2 * softplus(5 * 0.45)) / 5 / 0.8
    assert ranking_loss(positive, negative, weight, Losses()) == pytest.approx(expected)
    assert ranking_loss(positive, negative, 0 * weight, Losses()) == 0
    negatives_only = (0.6 * softplus(5 * 0.45) + 0.2 * softplus(5 * 0.55)) / 5 / 0.8
    assert ranking_loss(
        positive, negative, weight, Losses(positive_evidence=False)
    ) == pytest.approx(negatives_only)


@pytest.fixture
def branch():
    return StyleBranch(F.normalize(torch.randn(3, 2, 8, 5), dim=-1), encoder_width=6, probability=1)


def test_eq_19_is_the_interpolated_map_of_mean_templates():
    templates, labels = torch.randn(3, 2, 8, 5), torch.randint(2, (1, 16, 16))
    dense = F.normalize(templates[2].mean(1), dim=-1)[labels].permute(0, 3, 1, 2)
    text_map = StyleBranch(templates, 6, 1).text_map(torch.tensor([2]), labels, (4, 4))
    torch.testing.assert_close(text_map, F.interpolate(dense, (4, 4), mode="bilinear"))


def test_eq_20_samples_its_gaussian_and_gives_its_divergence():
    generator = StyleGenerator(5, 6)
    generator.decode = torch.nn.Identity()
    for layer, value in ((generator.mean, 0.5), (generator.log_variance, math.log(4))):
        torch.nn.init.zeros_(layer.weight)
        torch.nn.init.constant_(layer.bias, value)
    latent, divergence = generator(torch.randn(4, 5, 8, 8))
    assert (latent.mean().item(), latent.std().item()) == pytest.approx((0.5, 2), abs=0.05)
    assert divergence.item() == pytest.approx((0.25 + 4 - 1 - math.log(4)) / 2)


def test_eqs_21_to_23_and_where_their_gradients_stop(branch):
    for generator, projection in zip(branch.generators, branch.projections, strict=True):
        torch.nn.init.zeros_(generator.decode.weight)
        torch.nn.init.constant_(generator.decode.bias, 3)
        projection.weight.data, projection.bias.data = (
            2 * torch.eye(6)[..., None, None],
            torch.zeros(6),
        )
    features = [torch.rand(64, 6, 2, 2, requires_grad=True) for _ in range(4)]
    regenerated, terms = branch(features, torch.randint(2, (64, 8, 8)), torch.randint(3, (64,)))

    alphas = torch.stack(
        [(new - old) / (3 - 2 * old) for new, old in zip(regenerated, features, strict=True)], 1
    ).flatten(1)
    assert alphas.std(1).max() < 1e-5
    assert 0 <= alphas.min() < 0.1
    assert 0.9 < alphas.max() <= 1
    assert terms["style_vae"].item() == pytest.approx(
        (3 - 2 * torch.stack(features) - 0.5).mean().item()
    )
    sum(one.sum() for one in regenerated).backward()
    assert all((feature.grad == 1).all() for feature in features)
    assert all(parameter.grad is None for parameter in branch.parameters())

    branch.probability = 0
    torch.testing.assert_close(
        branch(features, torch.zeros(64, 8, 8), torch.zeros(64).long())[0], features
    )


def test_eq_23s_prototype_term(branch):
    branch.prototypes.data = 5 * torch.eye(3, 6)
    style = torch.tensor([3.0, 4, 0, 0, 0, 0]).view(1, 6, 1, 1)
    expected = -math.log(math.exp(6) / (math.exp(6) + math.exp(8) + 1))
    assert branch.contrast(style, torch.tensor([0])).item() == pytest.approx(expected)
    assert StyleBranch(torch.randn(1, 2, 8, 5), 6, 1).contrast(style, torch.tensor([0])) == 0


@pytest.fixture
def objective_with(patches, recipe):
    def make(**losses):
        loaded, chosen = load_patches(patches, mpp=2), load_recipe(recipe)
        built = assemble(
            chosen.model_copy(update={"loss": Losses(points=0, **losses)}), loaded, [], None, None
        )
        (stage,) = built.recipe.all_stages()
        crops = Crops(PatchCache(loaded, 2), built.recipe, stage, 2, built.marks, 0)
        return built.objective(stage), crops.batch(0)

    return make


def test_eq_25_weighs_its_terms_and_covers_every_decoder_output(objective_with):
    runs = []
    for match, style in ((0.1, 1), (0.3, 2)):
        objective, batch = objective_with(match=match, style=style, style_probability=0)
        runs.append({name: term.item() for name, term in objective(batch).items()})
    ratios = {name: runs[1][name] / runs[0][name] for name in runs[0]}
    expected = {"class": 1, "mask": 1, "dice": 1, "match": 3}
    assert ratios == pytest.approx(expected | {"style_vae": 2, "style_kl": 2, "style_prototype": 2})
    targets, outputs = (
        Targets.from_labels(batch.labels, (16, 16)),
        objective.network(batch.images).predictions,
    )
    assert len(outputs) == 2
    assert runs[1]["dice"] == pytest.approx(
        sum(segmentation_loss(one, targets, DENSE)["dice"].item() for one in outputs)
    )


def test_the_ranking_loss_trains_the_query_but_not_the_match(objective_with):
    objective, batch = objective_with(style=0)
    objective(batch)["match"].backward()
    head = objective.network.head
    assert head.to_text.weight.grad.any()
    assert head.queries.grad.any()
    assert head.decoder.classify.weight.grad is None
    assert head.decoder.embed_mask[0].weight.grad is None


def test_the_booster_never_sees_restyled_features(objective_with):
    objective, batch = objective_with()
    network = objective.network
    plain, restyled = network(batch.images), network(batch.images, lambda maps: [-m for m in maps])
    torch.testing.assert_close(plain.attention, restyled.attention)
    assert not torch.allclose(plain.mask_features, restyled.mask_features)


def test_grounding_ranks_true_statements_above_false_ones():
    true, false = (
        torch.tensor([[True, False, False, False]]),
        torch.tensor([[False, True, True, False]]),
    )
    loss = evidence.statement_loss(torch.tensor([[2.0, 0, 1, 9]]), true, false, torch.tensor([0.5]))
    assert loss.item() == pytest.approx(0.5 * (softplus(-2) + softplus(-1)) / 2)


def test_grounding_penalises_a_statement_that_is_high_on_every_tumor():
    scores = torch.tensor([[0.075, 0.075], [0.075, -0.075]])
    assert evidence.favourite_loss(scores, torch.ones(2)).item() == pytest.approx(2**2 / 2)


def test_crowding_is_the_share_of_pairs_with_one_top_statement():
    scores, weight = torch.eye(3)[[0, 0, 1, 2, 0]], torch.tensor([1.0, 1, 1, 1, 0])
    assert evidence.crowding_loss(scores, weight).item() == pytest.approx(1 / 6)


def test_grounding_wants_the_added_artifact_first_and_none_on_clean_crops():
    scores, weight = torch.tensor([[[0.16, 0.07]]]), torch.ones(1, 1)
    first_and_above = softplus(-3) + softplus(-2)
    for answers, expected in (
        ([1, 0], first_and_above),
        ([0, 0], math.log(1 + math.e**2 + 1 / math.e)),
    ):
        loss = evidence.artifact_loss(scores, torch.tensor([answers]).bool(), weight)
        assert loss.item() == pytest.approx(expected, abs=1e-5)


def test_a_false_call_lowers_h_plus_and_leaves_h_minus():
    positive, negative = (torch.tensor([h, h], requires_grad=True) for h in (0.4, 0.1))
    evidence.false_call_loss(
        positive, negative, torch.tensor([0.0, 1]), torch.ones(2), 0.25
    ).backward()
    assert positive.grad[0] > 0 > positive.grad[1]
    assert negative.grad is None
