"""From spells to the rows of the Poisson table."""
