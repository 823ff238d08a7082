"""What lies behind `ModelClient`. Only `errors`, `prices` and `providers` are cheap to import."""
