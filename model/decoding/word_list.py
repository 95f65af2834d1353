"""The format of a checkpoint's `words.tsv`."""


def parse_word_list(text: str) -> dict[str, float]:
    """Return each lower-case word's odds: how much more probable it is than a string that is not listed.

    Args:
        text: Lines of `word<TAB>odds`, optionally after comment lines that start with `# `.
    """
    while text.startswith("# "):
        text = text.partition("\n")[2]
    fields = text.split()
    return dict(zip(fields[::2], map(float, fields[1::2]), strict=True))
