"""Prints a model's answer to stdin, under the instruction in the first argument.

It reads the two variables that OpenAI's own clients read, and knows nothing of Bulkhead.
"""

import json
import os
import sys
import urllib.error
import urllib.request


def chat(instruction: str, text: str) -> str:
    messages = [{"role": "system", "content": instruction}, {"role": "user", "content": text}]
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        data=json.dumps({"model": os.environ["MODEL"], "messages": messages}).encode(),
        headers={
            "Authorization": "Bearer " + os.environ["OPENAI_API_KEY"],
            "Content-Type": "application/json",
        },
    )
    try:
        with urllib.request.urlopen(request) as response:
            return str(json.load(response)["choices"][0]["message"]["content"])
    except urllib.error.HTTPError as error:
        sys.exit(f"the model answered {error.code}: {error.read().decode(errors='replace')}")


if __name__ == "__main__":
    print(chat(sys.argv[1], sys.stdin.read().strip()))
