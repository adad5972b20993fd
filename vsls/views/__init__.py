"""From values to text, for a terminal or a page."""
