"""What a fitted circuit Z means: its modes, its gains and its lateral weights."""
