"""What happened: the records, their store and the status file."""
