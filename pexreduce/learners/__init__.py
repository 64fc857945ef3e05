"""Learners: fitted to a cohort, they return rates. All probability mathematics lives outside them."""
