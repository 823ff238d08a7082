"""What lies behind `ModelClient`. Only `providers` and `prices` are cheap to import."""
