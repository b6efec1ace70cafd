"""A model and recordings in; scores and timelines out."""
