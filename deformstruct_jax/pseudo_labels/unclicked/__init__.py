"""Actions without a click: what share of the actions is clicked, and where the others are."""
