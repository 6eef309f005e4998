"""The shapes of row that training data has. Each is one seeded block of rows, which files repeat."""

import itertools
import random
from functools import cache
from typing import Any

Row = dict[str, Any]

TITLES = {
    "FLAT": "Flat rows, 150 B",
    "TAGS": "Rows with a short list, 140 B",
    "CHAT": "Chat, 1.1 KB",
    "TOOLS": "Chat with tool calls, 1.3 KB",
    "IDS": "Token ids, 3 KB",
    "DOCS": "Nested documents, 3 KB",
}


class _Writer:
    """Text with a word's usual frequencies, and now and then a quote, a newline or an accent."""

    def __init__(self) -> None:
        self.random = r = random.Random(0)
        self.words = ["".join(r.choices("eeettaaooiinnsshrdlcumwfgypb", k=r.randint(2, 8))) for _ in range(20_000)]
        self.words[40], self.words[60] = "end.\n", '"so"'
        self._zipf = list(itertools.accumulate(1 / rank for rank in range(1, len(self.words) + 1)))

    def text(self, length: float) -> str:
        accent = "café — " if self.random.random() < 0.25 else ""
        words = self.random.choices(self.words, cum_weights=self._zipf, k=int(length // 5) + 2)
        return accent + " ".join(words)[: int(length)]

    def flat(self) -> Row:
        r = self.random
        return {"text": self.text(r.randint(45, 125)), "label": r.randrange(10), "score": round(r.random(), 4)}

    def tags(self) -> Row:
        r = self.random
        return {"text": self.text(55), "label": r.randrange(10), "tags": r.sample(range(50_000), r.randint(3, 7))}

    def chat(self) -> Row:
        roles = ["user", "assistant"] * self.random.randint(1, 4)
        messages = [{"role": role, "content": self.text(self.random.randint(30, 350))} for role in roles]
        return {"label": self.random.randrange(10), "messages": messages}

    def tools(self) -> Row:
        r, row = self.random, self.chat()
        arguments = {name: r.choice([r.randrange(100), self.text(12)]) for name in r.sample(self.words[100:140], 3)}
        call = {"type": "function", "function": {"name": r.choice(self.words), "arguments": arguments}}
        row["messages"].append({"role": "assistant", "tool_calls": [call]})
        return row

    def ids(self) -> Row:
        r = self.random
        return {"label": r.randrange(10), "input_ids": [r.randrange(50_257) for _ in range(r.randint(100, 900))]}

    def documents(self, count: int) -> list[Row]:
        """Long ones come in clusters."""
        r = self.random
        clusters = [r.lognormvariate(0, 0.7) for _ in range(count // 40)]
        lengths = [clusters[number // 40] * r.lognormvariate(0, 0.6) for number in range(count)]
        unit = 2750 * count / sum(lengths)
        return [self._document(self.text(length * unit)) for length in lengths]

    def _document(self, text: str) -> Row:
        r = self.random
        meta = {
            "url": f"https://{r.choice(self.words[100:])}.example/{r.randrange(10**9)}",
            "language": r.choice(["en", "de", "fr"]),
            "tags": r.sample(self.words[100:200], r.randint(1, 4)),
            "quality": {"score": r.random(), "words": text.count(" ")},
        }
        return {"text": text, "label": r.randrange(10), "meta": meta}


@cache
def block(kind: str) -> list[Row]:
    writer, count = _Writer(), 20_000 if kind in ("FLAT", "TAGS") else 2000
    rows = writer.documents(count) if kind == "DOCS" else [getattr(writer, kind.lower())() for _ in range(count)]
    return [{"id": f"000000-{number:05}", **row} for number, row in enumerate(rows)]
