"""The search strategies, and the refining, snapping and ranking of what they find."""
