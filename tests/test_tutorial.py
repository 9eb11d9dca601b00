"""The numbers that the tutorial quotes are those that its example gives."""

from pathlib import Path

from connfit import MatchedConnectivity, PosteriorConnectivity, analyse, load_files

PAGE = (Path(__file__).resolve().parents[1] / "docs" / "tutorial.md").read_text("utf-8")


def test_the_tutorial_says_what_its_example_shows(samples):
    path = samples / "bhandawat2007_firing_rates.csv"
    data = load_files(
        path,
        path,
        options={"stimulus": "odor", "channel": "glomerulus", "value": "firing_rate"},
        input_options={"where": "cell_type=ORN"},
        output_options={"where": "cell_type=PN"},
    )
    first = analyse(data, model=PosteriorConnectivity(), shuffles=0)
    plain = analyse(data, model=MatchedConnectivity(), shuffles=0)
    second = analyse(data, model=MatchedConnectivity(), preprocess="center_channel", stability=50)
    m, tables = first.metrics, second.tables
    gain, pair = tables["gains"].sort_values("gain").iloc[0], tables["strongest_pairs"].iloc[0]
    lead = [m[f"delta_strength_anchored{end}"] for end in ("", "_low", "_high")]
    rate = tables["predicted_responses"].set_index("stimulus").loc["1-butanol", "VM2"]
    quotes = [
        *(
            f"| {m[f'r2_{x}']:.2f} |"
            for x in ("identity", "blind", "strength", "ridge", "test_anchored")
        ),
        "is {:.2f}, with a 95% interval from {:.2f} to {:.2f}".format(*lead),
        f"is {plain.metrics['r2_responses']:.2f} and not {second.metrics['r2_responses']:.2f}",
        f"fire at {rate:.0f} spikes/s",
        "{channel} is turned down most, to {gain:.2f}".format(**gain),
        "(interval {gain_low:.2f} to {gain_high:.2f})".format(**gain),
        "{from} inhibits {to} with a weight of {weight:.2f}".format(**pair),
        "({weight_low:.2f} to {weight_high:.2f})".format(**pair),
    ]
    assert [quote for quote in quotes if quote.replace("-", "−") not in PAGE] == []
    assert first.evidence.outcome == "strength"
    assert second.evidence.sentence.startswith("No circuit is shown")
