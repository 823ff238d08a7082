import json
import sys

from tests.support.projects import PROJECT, scores

AGENT = """
import json, os, sys, urllib.request
number = int(os.environ["KAPSO_EXPERIMENT"])
brief = sys.stdin.read().rpartition("# Notes from other workers")[2]  # after this file's own text

def use(name, **arguments):
    body = dict(jsonrpc="2.0", id=1, method="tools/call", params=dict(name=name, arguments=arguments))
    headers = {"Authorization": "Bearer " + os.environ["KAPSO_MCP_TOKEN"], "Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    request = urllib.request.Request(os.environ["KAPSO_MCP_URL"], json.dumps(body).encode(), headers)
    return urllib.request.urlopen(request).read().decode()

open("solution.py", "w").write(f"VALUE = {number + 1}\\n")
assert f"Score: {number + 1}" in use("evaluate")
if number == 1:
    use("leave_note", text="left by tool")
    print("FACT(scoring): the score is VALUE [evaluate.py]\\nFACT: VALUE is two [solution.py]\\nNOTE: left at the end")
if number == 2:
    assert all(words in brief for words in ("left by tool", "left at the end", "VALUE is two"))
    assert "+VALUE = 2" in use("get_experiment", number=1)
if number == 3:
    assert "the score is VALUE" in brief and "VALUE is two" not in brief
    assert "STALE: solution.py" in use("get_repo_memory_section", section="general")
    assert "#2 (from #1) Raised it to 3 -> 3 (best)" in use("search_similar_experiments", query="raising")
print(f"Raised it to {number + 1}")
"""


def test_agents_use_the_tools_and_inherit_what_was_learned(scenario):
    options = {"coding_agent": "command", "agent_command": f"{sys.executable} agent.py"}

    result = scenario.evolve([], {**PROJECT, "agent.py": AGENT}, max_iterations=3, **options)

    assert scores(result) == [2, 3, 4]
    stored = json.loads((scenario.out / ".kapso/repo_memory.json").read_text())
    assert {each["text"]: each["stale"] for each in stored["claims"]} == {
        "the score is VALUE": False,
        "VALUE is two": True,
    }
