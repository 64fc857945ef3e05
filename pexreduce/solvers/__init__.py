"""From rates to probabilities. These modules know arrays only."""
