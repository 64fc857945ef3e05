"""From event data, as people keep it, to checked spells. One file reads one format."""
