import io
import warnings
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from PIL import Image
from sklearn.metrics import r2_score

from connfit import InputError, PosteriorConnectivity, simulate
from connfit.config import ReportOptions
from connfit.report import figures, fonts, page
from connfit.report.names import short

LONG = "2-methyl-3-furanthiol dissolved in mineral oil"


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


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


def test_a_name_is_drawn_in_a_font_that_has_it_or_else_as_a_stand_in(quick):
    # The STIX fonts that come with Matplotlib have the first, and no font has the noncharacters.
    names = ["ℊ cell", "\ufdd0 10 µM", "\ufdd1", "$5 or $6", "two\nlines"]
    assert ord(names[0][0]) not in fonts._letters(findfont(fonts.FONT))
    data = simulate(5, 8).replace(input_channels=names)
    figure, caption = figures.draw_with_caption(quick(data), "lateral_weights")
    expected = [names[0], "#2 (10 µM)", "channel #3", names[3], "two lines"]
    assert ticks(figure.axes[0].yaxis) == ticks(figure.axes[0].xaxis) == expected
    assert "every name in full" in caption
    families = figure.axes[0].get_yticklabels()[0].get_fontfamily()
    assert ord(names[0][0]) in fonts._letters(findfont(families[1]))
    with warnings.catch_warnings(action="error"):
        figure.savefig(io.BytesIO(), format="png")


def test_the_last_resort_font_whose_letters_are_boxes_is_never_used(monkeypatch):
    manager = matplotlib.font_manager.fontManager
    shipped = [
        font for font in manager.ttflist if font.fname.startswith(matplotlib.get_data_path())
    ]
    monkeypatch.setattr(manager, "ttflist", shipped)
    assert fonts._family.__wrapped__("香") is None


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


def test_the_files_have_the_formats_and_the_dpi_asked_for(results, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "names", lambda result: ["scores"])
    page.write_report(results["free"], tmp_path, ReportOptions(True, ["png", "svg", "pdf"], 300))
    assert Image.open(tmp_path / "figures" / "scores.png").width == 4.8 * 300
    assert ">held-out R²</text>" in (tmp_path / "figures" / "scores.svg").read_text("utf-8")
    assert b"/FontFile2" in (tmp_path / "figures" / "scores.pdf").read_bytes()


def test_figures_show_the_results_own_numbers_under_the_right_names(results):
    result = results["matched"]
    ax = result.figure("lateral_weights").axes[0]
    W = np.linalg.inv(result.circuit.dense()) - np.eye(6)
    np.fill_diagonal(W, np.nan)
    np.testing.assert_allclose(ax.images[0].get_array().filled(np.nan), W, atol=1e-9)
    assert (ax.get_ylabel(), ticks(ax.yaxis)) == ("to", result.data.input_channels)
    ax = result.figure("sorted_diagonal").axes[0]
    gains = dict(zip(result.data.input_channels, result.circuit.dense().diagonal(), strict=True))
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
    reached = changed.tables["mechanisms"]["agreement"]
    dots = ax.collections[0].get_offsets()[:, 0]
    assert list(dots) == pytest.approx([m["agreement"], *reached, m["agreement_generic"]])
    lines = [list(line.get_xdata()) for line in ax.lines]
    assert [1, 1] in lines and [m["agreement_low"], m["agreement_high"]] in lines
    assert ticks(ax.yaxis)[1].startswith("with normalisation")


def test_the_two_layers_similarities_are_the_datas(changed):
    images = changed.figure("similarities").axes[0].images
    pairs = np.triu_indices(len(changed.data.stimuli), 1)
    for image, layer in zip(images, (changed.dataset.X, changed.dataset.y), strict=True):
        drawn = image.get_array().filled(np.nan)[pairs]
        assert np.corrcoef(drawn, (layer @ layer.T)[pairs])[0, 1] == pytest.approx(1)


def test_a_figure_of_one_panel_is_drawn_into_the_users_axes(results):
    result, several = results["matched"], ("heldout_similarity", "predicted_responses")
    figure = Figure(figsize=(7, 5))
    names = [name for name in result.figure_names if name not in several]
    for name, ax in zip(names, figure.subplots(len(names)), strict=True):
        assert result.figure(name, ax=ax) is figure
        assert ax.has_data() and "Simulated data" in [text.get_text() for text in ax.texts]
    assert list(figure.get_size_inches()) == [7, 5]
    bars = [ax for ax in figure.axes if ax.get_label() == "<colorbar>"]
    assert len(bars) == 4 and all(bar.get_ylabel() for bar in bars)
    for name in several:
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


def test_a_scatter_plot_is_titled_with_the_score_of_its_own_dots(quick):
    result = quick(simulate(6, 12), model=PosteriorConnectivity(), preprocess="center_channel")
    figure, caption = figures.draw_with_caption(result, "predicted_responses")
    x, y = figure.axes[1].lines[0].get_data()
    assert len(x) == 6 * 12
    assert figure.axes[1].get_title().endswith(f"{r2_score(x, y):.3f}")
    assert abs(r2_score(x, y) - result.metrics["r2_responses"]) > 0.01
    assert f"The run's R², {result.metrics['r2_responses']:.3f}, differs" in caption


def test_a_map_of_many_stimuli_draws_a_sample_and_says_so(results, monkeypatch):
    monkeypatch.setattr("connfit.report.axes.MOST_ROWS", 5)
    for name in ("similarities", "heldout_similarity", "predicted_responses"):
        figure, caption = figures.draw_with_caption(results["posterior"], name)
        assert len(figure.axes[0].images[0].get_array()) == 5 and "5 of 12 stimuli" in caption
        assert ticks(figure.axes[0].yaxis) == [f"odour {i}" for i in (1, 4, 7, 9, 12)]


def test_the_map_of_weights_leaves_out_pairs_of_different_animals(quick):
    animals = ["a", "a", "b", "b", "b"]
    result = quick(simulate(5, 8).replace(input_groups=animals), animals="pool")
    drawn = result.figure("lateral_weights").axes[0].images[0].get_array()
    same = np.equal.outer(animals, animals) & ~np.eye(5, dtype=bool)
    assert (~drawn.mask == same).all()
