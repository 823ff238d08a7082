"""Stands in for the `claude` and `codex` programs, which leeroo-kapso needs. It answers at once,
so that what is measured is the engine around them."""

import json
import os
import sys

MEMORY = {"files_to_read": [{"path": "solution.py", "why": "All."}], "summary": "One function."}


def main() -> None:
    if sys.argv[1] == "auth":
        print(json.dumps({"loggedIn": True}))
    elif sys.argv[1] == "exec":
        codex(sys.stdin.read())
    else:
        claude(sys.stdin.read())


def codex(prompt: str) -> None:
    reply = json.dumps({**MEMORY, "sections": {}, "ops": []}) if "JSON" in prompt else "Edit value"
    with open(sys.argv[sys.argv.index("--output-last-message") + 1], "w") as file:
        file.write(reply)
    print(json.dumps({"type": "item.completed", "item": {"type": "agent_message", "text": reply}}))
    print(json.dumps({"type": "turn.completed", "usage": {"input_tokens": 1, "output_tokens": 1}}))


def claude(prompt: str) -> None:
    tags = {"solution": "Return another number."}
    if "<code_changes_summary>" in prompt:
        tags = implement()
    elif "<evaluation_valid>" in prompt:
        with open(os.environ["BENCHMARK_SCORES"]) as file:
            score = file.read().split()[-1]
        verdict = {"stop": "false", "evaluation_valid": "true", "score": score}
        tags = {**verdict, "feedback": "Go on.", "cards_load_bearing": "none"}
    text = "\n".join(f"<{name}>{value}</{name}>" for name, value in tags.items())
    message = {"content": [{"type": "text", "text": text}]}
    print(json.dumps({"type": "assistant", "message": message}))
    print(json.dumps({"type": "result", "subtype": "success", "is_error": False, "result": text}))


def implement() -> dict[str, str]:
    """In leeroo-kapso the agent runs the evaluator and reports the score."""
    import http.client
    import subprocess
    from pathlib import Path

    solution, script = Path("solution.py"), "kapso_evaluation/evaluate.py"
    messages = [{"role": "user", "content": f"```python\n{solution.read_text()}```"}]
    server = http.client.HTTPConnection(os.environ["BENCHMARK_MODEL"])
    server.request("POST", "/", json.dumps({"model": "proposer", "messages": messages}))
    reply = json.load(server.getresponse())["choices"][0]["message"]["content"]
    solution.write_text(reply.split("```")[1].removeprefix("python\n"))
    output = subprocess.check_output([sys.executable, "-B", script], text=True)
    return {
        "code_changes_summary": "Changed the number.",
        "evaluation_script_path": script,
        "evaluation_output": output,
        "score": output.split()[-1],
        "technical_difficulties": "none",
    }


if __name__ == "__main__":
    main()
