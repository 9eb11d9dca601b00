"""What a layer does, found with no model: by comparing the layers' difference with its error.

In the order in which data pass through them:

- ``replicates`` decides what the error is taken over, and ``layers`` makes two layers comparable.
- ``error_model`` gives each layer's similarity with its errors.
- ``difference`` tests whether two similarities differ by more, and gives their agreement.
- ``pattern``, ``mechanisms``, ``circuit`` and ``modes`` say what is shared, and what differs.
- ``sequence`` runs these in turn, ``describe`` makes findings of them, and ``wording`` sentences.
- ``two_conditions`` compares two changes with each other.
"""

from connfit.change.describe import Change, describe_change

__all__ = ["Change", "describe_change"]
