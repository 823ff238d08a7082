"""The embedded runtime: llama.cpp in a child process."""
