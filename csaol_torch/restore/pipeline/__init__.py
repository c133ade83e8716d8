"""From what the user asked for to a plan, which leaves nothing open."""
