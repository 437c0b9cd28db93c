"""A program of ours that works as IndexRAG does: it asks about many texts at once, and keeps a cache."""

import json
import os
import urllib.request
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path


def post(url, body):
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
    return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))


def fact(path):
    body = {"model": "scripted-model", "messages": [{"role": "user", "content": path.read_text()}]}
    reply = post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body)
    return path.name, reply["choices"][0]["message"]["content"]


def save(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, sort_keys=True))


def main():
    cache = Path("cache/facts.json")
    facts = json.loads(cache.read_text()) if cache.exists() else {}
    with ThreadPoolExecutor(4) as pool:
        asked = [
            pool.submit(fact, path) for path in sorted(Path("dataset").iterdir()) if path.name not in facts
        ]
        for done in as_completed(asked):
            facts.update([done.result()])
            save(cache, facts)
    body = {"model": "embedder", "input": sorted(facts.values())}
    save(
        Path("vector_store/index.json"), post(f"{os.environ['INDEXRAG_EMBEDDING_BASE_URL']}/embeddings", body)
    )


if __name__ == "__main__":
    main()
