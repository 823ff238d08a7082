"""Agents hold keys, and must not put one into git."""

import os
import re

from kapso.campaign.context import CampaignContext
from kapso.runtime.redaction import MASK, is_secret

_WORD = re.compile(r"[\w./+=:@!#$%*~-]{12,}", re.ASCII)


def without_secrets(context: CampaignContext, text: str, before: str) -> str:
    """Masks only what surely is a credential. Logs are masked more freely, but they do not run."""
    for secret in context.replies.secrets():
        if secret not in before:
            text = text.replace(secret, MASK)
    redact = context.sandbox.redact
    if redact(text) == text:
        return text
    passed = ((name, os.environ.get(name, "")) for name in context.config.sandbox.pass_env)
    harmless = [value for name, value in passed if value and not is_secret(name, value)]
    for word in set(_WORD.findall(text)) - set(_WORD.findall(before)):
        random_looking = re.search(r"\d", word) or len(word) >= 32
        if random_looking and not any(value in word for value in harmless):
            text = text.replace(word, masked) if (masked := redact(word)) != word else text
    return text
