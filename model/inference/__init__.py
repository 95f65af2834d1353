"""The steps of `Pipeline`: task building, orientation, cascade, refinement and postprocessing."""
