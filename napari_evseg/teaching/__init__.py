"""Learning from a few marks on a result's feature map. Nothing here needs a model."""
