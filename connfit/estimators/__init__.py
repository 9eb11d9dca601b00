"""The models, as scikit-learn estimators over the solvers.

``contract`` says what connfit asks of any model, and is all that other packages know of them.
connfit's own models build on each other like this::

    base.CircuitModel                           transform, predict, predict_similarity, score
      posterior.PosteriorConnectivity
      base.PenalisedModel                       a λ, and a path of them
        matched.MatchedConnectivity
        similarity_loss.SimilarityLossModel     the post's loss, and its three solvers
          free, diagonal, low_rank

A stored model names its class by module, and holds its attributes by name, the private ones too.
So neither can be renamed, and an attribute that is added needs a value on the class.
"""
