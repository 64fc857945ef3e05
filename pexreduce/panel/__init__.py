"""States seen only at visits, and events known only to lie in an interval."""
