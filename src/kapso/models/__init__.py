"""This package calls language and embedding models. Start with `client.ModelClient`.

`connection`, `failures` and `embeddings` import heavy libraries, so they are loaded only when used.
"""
