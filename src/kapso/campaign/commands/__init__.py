"""These modules do what the user asks of a campaign from outside the process that runs it."""
