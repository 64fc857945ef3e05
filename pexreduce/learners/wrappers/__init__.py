"""Other libraries' estimators as learners."""
