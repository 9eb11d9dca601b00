import html
import io
import re
import warnings
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from connfit import InputError, simulate
from connfit.circuit.factored import stored_circuit
from connfit.findings import Findings
from connfit.report import drawing, figures
from connfit.report.names import short

LONG = "2-methyl-3-furanthiol dissolved in mineral oil"


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def dense_circuit(result):
    return stored_circuit(result.arrays).dense()


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Save a result with one figure. Returns its caption and its PNG."""

    def save(result, name, **options):
        with monkeypatch.context() as patch:
            patch.setattr(figures, "names", lambda result: [name])
            result.save(tmp_path, **options)
        page = (tmp_path / "report.html").read_text("utf-8")
        caption = html.unescape(re.search("<figcaption>(.*?)</figcaption>", page)[1])
        return caption, (tmp_path / "figures" / f"{name}.png").read_bytes()

    return save


@pytest.mark.parametrize(
    "form", [LONG + " at {}", "{} of " + LONG, LONG + " at {} for 2 s, " + LONG]
)
def test_long_names_keep_the_part_in_which_they_differ(form):
    levels = ["1e-2", "1e-3", "1e-4"]
    labels = short([form.format(level) for level in levels], 22)
    assert all(x in label and len(label) <= 22 for x, label in zip(levels, labels, strict=True))


def test_shortened_names_are_always_distinct():
    rng = np.random.default_rng(0)
    for _ in range(200):
        parts = ["a" * 15, "b", " ", "c" * 9]
        names = ["".join(rng.choice(parts, rng.integers(1, 7))) for _ in range(30)]
        labels = short(names, 14)
        assert len(set(labels)) == len(names)
        assert max(map(len, labels)) <= 14
    assert short(["DM1", "DM2"]) == ["DM1", "DM2"]


def test_a_name_that_the_fonts_cannot_draw_gets_a_stand_in(quick, saved):
    # No font has the noncharacters.
    names = ["γ клетка", "\ufdd0 10 µM", "\ufdd1", "$5 or $6", "two\nlines"]
    result = quick(simulate(5, 8).replace(input_channels=names))
    ax = result.figure("lateral_weights").axes[0]
    expected = [names[0], "#2 (10 µM)", "channel #3", names[3], "two lines"]
    assert ticks(ax.yaxis) == ticks(ax.xaxis) == expected
    with warnings.catch_warnings(action="error"):
        caption, _ = saved(result, "lateral_weights")
    assert "every name in full" in caption


def test_a_figure_saved_later_keeps_its_text(quick):
    names = [r"$\frac{$", "$5 or $6", *"abc"]
    before = dict(matplotlib.rcParams)
    figure = quick(simulate(5, 8).replace(input_channels=names)).figure("sorted_diagonal")
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.set_size_inches(12, 9)
    figure.savefig(svg, format="svg", bbox_inches="tight")
    figure.savefig(pdf, format="pdf")
    texts = {x.text for x in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")}
    assert texts >= {*names, "gain", "Simulated data"}
    assert b"/FontFile2" in pdf.getvalue() and b"/Type3" not in pdf.getvalue()
    assert figure._repr_png_()[1:4] == b"PNG"
    assert dict(matplotlib.rcParams) == before


def test_the_files_have_the_formats_and_the_dpi_asked_for(results, saved, tmp_path):
    saved(results["free"], "scores", formats=["png", "svg", "pdf"], dpi=300)
    assert Image.open(tmp_path / "figures" / "scores.png").width == 4.8 * 300
    svg = (tmp_path / "figures" / "scores.svg").read_text("utf-8")
    assert ">held-out R²</text>" in svg
    assert svg.count("'Arial', sans-serif") == svg.count("<text")
    assert b"/FontFile2" in (tmp_path / "figures" / "scores.pdf").read_bytes()


def test_figures_show_the_results_own_numbers_under_the_right_names(results):
    result = results["matched"]
    ax = result.figure("lateral_weights").axes[0]
    W = np.linalg.inv(dense_circuit(result)) - np.eye(6)
    np.fill_diagonal(W, np.nan)
    np.testing.assert_allclose(ax.images[0].get_array().filled(np.nan), W, atol=1e-9)
    assert (ax.get_ylabel(), ticks(ax.yaxis)) == ("to", list(result.dataset.input.channels))
    ax = result.figure("sorted_diagonal").axes[0]
    gains = dict(
        zip(list(result.dataset.input.channels), dense_circuit(result).diagonal(), strict=True)
    )
    assert dict(zip(ticks(ax.xaxis), ax.lines[0].get_ydata(), strict=True)) == pytest.approx(gains)
    bars = [bar.get_width() for bar in result.figure("scores").axes[0].patches]
    theirs = [
        f"r2_responses_{name}" for name in ("identity", "scaled", "blind", "strength", "ridge")
    ]
    assert bars == pytest.approx([result.metrics[name] for name in ["r2_responses", *theirs]])


def test_stimuli_go_by_their_labels_and_counts_are_whole(quick):
    labels = [f"{LONG} at 1e-{i}" for i in range(8)]
    result = quick(simulate(5, 8).replace(stimulus_labels=labels), permutations=2)
    for name in ("heldout_similarity", "modes_over_stimuli"):
        figure = result.figure(name)
        assert {x[-4:] for x in ticks(figure.axes[0].yaxis)} == {x[-4:] for x in labels}
        box = figure.get_tightbbox()
        assert box.x0 >= 0 and box.x1 <= figure.get_figwidth()
    assert not any(result.figure("permutation_test").axes[0].get_yticks() % 1)


def test_figures_that_do_not_apply_are_left_out(results):
    result = results["diagonal"]
    assert not {"offdiagonal", "lateral_weights", "modes_kept"} & set(result.figure_names)
    assert {"scores", "sorted_diagonal", "diagonal_law"} <= set(result.figure_names)
    with pytest.raises(InputError, match="sorted_diagonal"):
        result.figure("offdiagonal")


def test_the_first_figure_shows_each_agreement_against_the_line_at_one(changed):
    ax, m = changed.figure("agreement").axes[0], changed.metrics
    reached = sorted(changed.tables["mechanisms"]["agreement"], reverse=True)
    dots = ax.collections[0].get_offsets()[:, 0]
    assert list(dots) == pytest.approx([m["agreement"], *reached, m["agreement_generic"]])
    lines = [list(line.get_xdata()) for line in ax.lines]
    assert [1, 1] in lines and [m["agreement_low"], m["agreement_high"]] in lines
    best = ticks(ax.yaxis)[1].removeprefix("with ").rsplit(maxsplit=1)[0]
    assert best == "normalisation" and best in changed.evidence.sentence


def test_the_tested_modes_are_drawn_with_their_intervals_under_the_right_names(planted):
    gains, *loadings = planted.figure("tested_modes").axes
    modes, rows = planted.tables["tested_modes"], planted.tables["tested_modes_over_stimuli"]

    def drawn(ax):
        lines, dots = ax.collections
        ends = np.array(lines.get_segments())[:, :, 0]
        return np.column_stack([dots.get_offsets()[:, 0], ends])

    np.testing.assert_allclose(drawn(gains), modes[["gain", "gain_low", "gain_high"]])
    for mode, ax in zip(modes["mode"], loadings, strict=True):
        own = rows[rows["mode"] == mode].set_index("stimulus").filter(like="loading")
        np.testing.assert_allclose(drawn(ax), own.loc[ticks(ax.yaxis)])
        assert ticks(ax.yaxis)[0] == own["loading"].idxmax()
        assert ticks(ax.yaxis)[-1] == own["loading"].idxmin()


def test_a_broad_change_is_drawn_with_shares(broad):
    shares, *loadings = broad.figure("tested_modes").axes
    drawn = shares.collections[1].get_offsets()[:, 0]
    np.testing.assert_allclose(drawn, 100 * broad.tables["tested_modes"]["share"])
    assert len(loadings) == 2


def test_the_models_modes_are_turned_to_lie_over_the_tested_ones(planted):
    turned = planted.tables["modes_over_stimuli"]
    turned["mode_2"] *= -1
    for changes in ({}, {"modes_over_stimuli": turned}):
        result = replace(planted, findings=planted.findings | Findings(tables=changes))
        ax = result.figure("modes_compared").axes[0]
        for i, correlation in enumerate(result.tables["modes_paired"]["correlation"]):
            _, line, dots = (line.get_ydata() for line in ax.lines[3 * i : 3 * i + 3])
            assert np.corrcoef(line, dots)[0, 1] == pytest.approx(correlation) and correlation > 0.8
            assert (dots.mean(), dots.std()) == pytest.approx((line.mean(), line.std()))


def test_the_two_layers_similarities_are_the_datas(changed):
    images = changed.figure("similarities").axes[0].images
    pairs = np.triu_indices(len(changed.dataset.stimuli), 1)
    for image, layer in zip(images, (changed.dataset.X, changed.dataset.y), strict=True):
        drawn = image.get_array().filled(np.nan)[pairs]
        assert np.corrcoef(drawn, (layer @ layer.T)[pairs])[0, 1] == pytest.approx(1)


def test_a_figure_of_one_panel_is_drawn_into_the_users_axes(results):
    result, several = (
        results["matched"],
        {"heldout_similarity", "predicted_responses", "tested_modes"},
    )
    figure = Figure(figsize=(7, 5))
    names = [name for name in result.figure_names if name not in several]
    for name, ax in zip(names, figure.subplots(len(names)), strict=True):
        assert result.figure(name, ax=ax) is figure
        assert ax.has_data() and "Simulated data" in [text.get_text() for text in ax.texts]
    assert list(figure.get_size_inches()) == [7, 5]
    bars = [ax for ax in figure.axes if ax.get_label() == "<colorbar>"]
    assert len(bars) == 4 and all(bar.get_ylabel() for bar in bars)
    for name in several & set(result.figure_names):
        with pytest.raises(InputError, match=r"several panels.*scores"):
            result.figure(name, ax=figure.axes[0])
    with pytest.raises(InputError, match="one Matplotlib Axes"):
        result.figure("scores", ax=figure.axes)


def test_names_stay_text_in_the_users_axes(quick):
    names = [r"$\frac{$", "$5 or $6", *"abc"]
    ax = Figure().subplots()
    quick(simulate(5, 8).replace(input_channels=names)).figure("sorted_diagonal", ax=ax)
    ax.figure.savefig(io.BytesIO(), format="png")
    assert set(ticks(ax.xaxis)) == set(names)


def test_held_out_figures_are_titled_with_the_runs_own_score(results):
    result = results["posterior"]
    for name, metric, n_dots in [
        ("heldout_similarity", "r2_test", 12 * 11 / 2),
        ("predicted_responses", "r2_responses", 6 * 12),
    ]:
        ax = result.figure(name).axes[1]
        assert ax.get_title().endswith(f"{result.metrics[metric]:z.2f}")
        assert len(ax.lines[0].get_xdata()) == n_dots


def test_the_offdiagonal_figure_is_titled_with_the_score_of_its_own_maps(results):
    ax = results["free"].figure("offdiagonal").axes[0]
    whole, terms, left = (image.get_array().compressed() for image in ax.images)
    np.testing.assert_allclose(whole, dense_circuit(results["free"])[~np.eye(6, dtype=bool)])
    np.testing.assert_allclose(left, whole - terms)
    assert ax.texts[1].get_text() == f"Its 2 terms: R² = {1 - np.mean(left**2) / whole.var():.2f}"


def test_the_sorted_diagonal_of_many_channels_has_one_step_for_each(changed):
    ranks, gains = changed.figure("sorted_diagonal").axes[0].lines[0].get_data()
    assert list(ranks) == list(range(1, 61))
    assert gains == pytest.approx(np.sort(changed.tables["gains"]["gain"]))


def test_each_mode_is_drawn_under_its_eigenvector_with_their_cosine(results):
    result = results["free"]
    ax = result.figure("modes_and_eigenvectors").axes[0]
    for i in range(2):
        _, mode, eigenvector = (line.get_ydata() for line in ax.lines[3 * i : 3 * i + 3])
        cosine = mode @ eigenvector / np.linalg.norm(mode) / np.linalg.norm(eigenvector)
        assert cosine == pytest.approx(result.metrics[f"align_u_{i + 1}"], abs=1e-6)
        assert ax.texts[i].get_text().endswith(f"{cosine:z.2f}")


@pytest.mark.parametrize(("name", "tolerance"), [("similarities", 0), ("scores", 1)])
def test_a_screen_image_looks_like_the_figure_in_full_colour(changed, name, tolerance):
    figure, full = changed.figure(name), io.BytesIO()
    figure.savefig(full, format="png")
    small = io.BytesIO(figure._repr_png_())
    exact, shown = (np.array(Image.open(x).convert("RGB"), dtype=int) for x in (full, small))
    assert np.abs(exact - shown).mean() <= tolerance and (shown[0, 0] == 255).all()


def test_a_picture_is_drawn_again_only_if_what_it_shows_has_changed(results, saved, monkeypatch):
    drawn, finish = [], drawing.finish
    monkeypatch.setattr(drawing, "finish", lambda *figure: drawn.append(1) or finish(*figure))

    def picture(result, dpi=111, **changes):
        drawn.clear()
        changed = replace(result, findings=result.findings | Findings(**changes))
        return saved(changed, "similarities", dpi=dpi)[1], bool(drawn)

    free = results["free"]
    first, was_drawn = picture(free)
    assert was_drawn
    # Another model on the same data has the same similarities.
    assert picture(results["diagonal"]) == (first, False)
    for changes in (
        {"arrays": {"output_similarity": free.arrays["input_similarity"]}},
        {"arrays": {"similarity_stimuli": list("abcdefghijkl")}},
        {"arrays": {"simulated": False}},
        {"dpi": 112},
    ):
        other, was_drawn = picture(free, **changes)
        assert was_drawn and other != first
    assert picture(free) == (first, False)
    monkeypatch.setattr(figures, "_MOST_KEPT_BYTES", 1)
    assert [picture(free)[1], picture(free)[1]] == [False, True]


def test_a_picture_is_drawn_again_if_a_finding_that_it_lacked_appears(results, saved):
    result = results["free"]
    metrics = {name: x for name, x in result.metrics.items() if name != "r2_test_low"}
    without = replace(result, findings=replace(result.findings, metrics=metrics))
    captions = [saved(each, "scores")[0] for each in (without, result, without)]
    assert ["95% interval" in caption for caption in captions] == [False, True, False]


def test_a_map_of_many_stimuli_draws_a_sample_and_says_so(results, saved, monkeypatch):
    monkeypatch.setattr("connfit.report.axes.MOST_ROWS", 5)
    for name in ("similarities", "heldout_similarity", "predicted_responses"):
        result = results["posterior"]
        figure, (caption, _) = result.figure(name), saved(result, name, dpi=72)
        assert len(figure.axes[0].images[0].get_array()) == 5 and "5 of the 12 stimuli" in caption
        assert ticks(figure.axes[0].yaxis) == [f"odour {i}" for i in (1, 4, 7, 9, 12)]


def test_the_map_of_weights_leaves_out_pairs_of_different_animals(quick):
    animals = ["a", "a", "b", "b", "b"]
    result = quick(simulate(5, 8).replace(input_groups=animals), animals="pool")
    drawn = result.figure("lateral_weights").axes[0].images[0].get_array()
    same = np.equal.outer(animals, animals) & ~np.eye(5, dtype=bool)
    assert (~drawn.mask == same).all()
