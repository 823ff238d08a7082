"""What a campaign looks like from outside."""
