"""Active learning: choosing the texts that are most worth labelling, and getting their labels."""
