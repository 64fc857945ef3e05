"""From rates to hazards and probabilities."""
