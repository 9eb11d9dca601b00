"""One population as it was read, before it is matched with the other."""

from dataclasses import dataclass, field

from connfit._arrays import Array


@dataclass(eq=False)
class Layer:
    """
    Attributes:
        values: trials × stimuli × channels, with NaN where a value is missing.
        stimuli, channels: names, or None where the file gives none.
        stimulus_groups: the group of each named stimulus.
        channel_groups: the group of each channel.
        oriented: false if rows were taken for stimuli only because nothing said otherwise.
        notes: what reading did to the data.
        identities: each channel's name without its group, if it has both.
        numbered: true if the stimuli's names may be no more than the numbers of their rows.
        ignored: the entries of the ``ignore`` option that matched something.
    """

    source: str
    values: Array
    stimuli: list[str] | None = None
    channels: list[str] | None = None
    stimulus_groups: dict[str, str] | None = None
    channel_groups: list[str] | None = None
    oriented: bool = True
    notes: list[str] = field(default_factory=list)
    identities: list[str] | None = None
    numbered: bool = False
    ignored: set[str] = field(default_factory=set)
