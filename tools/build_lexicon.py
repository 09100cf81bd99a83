"""Rebuilds the list of plain words that disguised ones may stand for. Rebuild the starter after it.

python tools/build_lexicon.py CORPORA
"""

import argparse
import math
import re
from collections import Counter, defaultdict
from pathlib import Path

from starter_data import read_rows

from flagger.features.disguise.lexicon import FILE, HIGHEST_COST, LOOSE, PAIR, RARE, TIGHT

FEWEST_MESSAGES, FEWEST_SOURCES = 5, 2
FEWEST_FOR_COMMON, MOST_APART = 15, 0.06
# Few digits, so that no word is somebody's number.
_WORD = re.compile(r"(?<![\w'’])(?![a-z]*\d[a-z]*\d[a-z]*\d)(?=\d*[a-z])[a-z\d]{1,16}(?!\w)")
_TOGETHER = re.compile("(?=([가-힣])([가-힣]))")
_APART = re.compile("(?=([가-힣])[^가-힣]{1,3}([가-힣]))")
# A pair that starts a word this often is a word, though it also spans blanks (시발, and 즉시 발송).
_STARTING, FEWEST_STARTS, LEAST_STARTS_PER_APART = re.compile(r"(?<!\w)([가-힣])([가-힣])"), 100, 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    words, together, apart, sources, english = Counter(), Counter(), Counter(), defaultdict(set), 0
    starts = Counter()
    for row in read_rows(parser.parse_args().corpora):
        text = row.message.text.decode().lower()
        if pairs := set(_TOGETHER.findall(text)):
            together.update(pairs)
            apart.update(set(_APART.findall(text)))
            starts.update(set(_STARTING.findall(text)))
            continue
        english += 1
        words.update(found := set(_WORD.findall(text)))
        for word in found:
            sources[word].add(row.source)
    lines = defaultdict(list)
    for word, count in words.items():
        if count >= FEWEST_MESSAGES and len(sources[word]) >= FEWEST_SOURCES:
            lines[max(1, min(round(math.log2(english / count)), HIGHEST_COST))].append(word)
    for pair, count in together.items():
        if count >= 3:
            is_word = starts[pair] >= max(FEWEST_STARTS, LEAST_STARTS_PER_APART * apart[pair])
            cost = TIGHT if is_word or apart[pair] <= MOST_APART * count else LOOSE
            lines[cost if count >= FEWEST_FOR_COMMON else RARE].append(PAIR + "".join(pair))
    costs = range(1, HIGHEST_COST + 1)
    FILE.write_text("".join(" ".join(sorted(lines[cost])) + "\n" for cost in costs), "utf-8")
    print(f"{sum(map(len, lines.values())):,} entries, {FILE.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
