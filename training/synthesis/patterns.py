"""Templates of numbers, codes and license plates.

In a template, `9` is a digit, `1` a nonzero digit, `0` a digit that is usually zero, `A` a capital letter, `X` a
capital or a digit, `C` a character with a look-alike, `Y` a year and `¤` a currency sign. Text in braces and every
other character is literal. Repeating a template raises its weight.
"""

import re
import string
from collections.abc import Sequence
from random import Random


def split_choices(*listings: str) -> list[str]:
    """Returns the `|`-separated items of all `listings`."""
    return [item for listing in listings for item in listing.split("|")]


NUMBER_TEMPLATES = split_choices(
    "9|9|19|19|19|10|199|199|100|1999|1000|Y|1999|19999|9999999|#199|(19)|[19]|No.19|§ 19|19th|{1st}|2nd|3rd",
    # Decimals, signs and digit groups.
    "9.9|19.9|9.99|19.99|9.00|19.00|199.00|0.9|.99|19,99|-9|-1|+9|-19|+19|-19.99|-9.00|19%|10%|9.9%|199%",
    "1,999|19,999.99|1,000,000|1.999,99|1.900,00|19.999,00|1 999 000|1 9|9 9 9|9999 9999|9999 9999 9999 9999",
    # Prices.
    "¤1|¤19|¤10|¤199|¤9.99|¤9.90|¤19.99|¤19.00|¤199.99|¤1,999|9,99 ¤|19,99¤|1 x 9.99",
    # Fractions and arithmetic.
    "1/9|19/9|1 1/2|1½|½|1¼|¾|9 x 9|1x9|9 - 9|19-19|±9.9|9.99±0.09|19×19|1÷9|≥1|≤19|10²",
    # Times and dates.
    "1:99|99:99|99:99:99|1am|1pm|1:99 PM|99/99/Y|99/99/99|99.99.99|99.99.Y|Y-99-99|99/99|Y-99-99 99:99:99",
    # Telephone numbers and addresses.
    "999-999-9999|(999) 999-9999|999-9999|999.999.9999|+19 999 9999|{1-800}-999-9999|199.199.9.19",
    # Quantities.
    "19°|19{°C}|-1.9{°C}|19g|100g|19mg|100ml|9.9kg|19oz|19mm|19km|199V|19m²|1m³|19µm",
)
CODE_TEMPLATES = split_choices(
    "A|A|AA|AAA|AAAA|A9|A99|9A|A-99|AA99|A 9 A 9|A.A.|A.A.A.|A&A|AA_999|AAA-999|AA-0000|A9A 9A9|CCCC|CCXCCX",
    "XXXX|XXXXXX|XXXXXXXX|XXXXXXXXXXXX|XXX-XXX|XXXX-XXXX-XXXX|XX:XX:XX|XXXXXXXXXXX999999|AA99999999|AA000099",
    "AAAA 999999 9|AA99 9999 9999 9999|9999999999999|0000000999|************9999|S/N: XXXXXXXX|LOT XXXXXX|{EXP} 99/Y",
)
PLATE_TEMPLATES = split_choices(
    "AAA 999|AAA-9999|AAA-9999|AAA 9999|AAA9999|9AAA999|AA99 AAA|AA-999-AA|999 AAA|A AA 999|AA A 9999|AA AA 999",
    "AAA AA 99|9999 AAA|XXXXXX|XXXXXXX|XXX XXX|XXX XXX|XXX XXXX|AA 99999|999-AAA|AAA9A99|A999AA|AA 999AA|AA-999AA",
    "9A9 9999|99-AAA-9|AA 99 AA 9999|99 AAA 99|A 9999 AA|AA9 A9A|999 9999|A99 AAA|XX-XX-XX",
)
TWO_ROW_PLATE_TEMPLATES = split_choices("AAA|AA 99|A AA|999"), split_choices("9999|AA 9999|XXXX|999 AA")
DISPLAY_TEMPLATES = split_choices(
    "9|99|1999|1111|99999|19.9|99.9|9.99|9.999|199.99|000999.9|-9.9|-19.9|9:99|99:99|99:99:99"
)

_PLACEHOLDERS: dict[str, Sequence[str]] = {
    "9": string.digits,
    "1": "111223" + string.digits[1:],
    "0": 14 * "0" + "559" + string.digits,
    "A": string.ascii_uppercase,
    "X": string.ascii_uppercase + 2 * string.digits,
    "C": "00OO11Il5S8B2Z",
    "Y": [str(year) for year in range(1990, 2030)],
    "¤": "$$$$$$$$€€€€£££¥¢₹₩₽",
}
_FIELD = re.compile(rf"\{{(.*?)\}}|[{''.join(_PLACEHOLDERS)}]")


def fill_template(rng: Random, templates: Sequence[str]) -> str:
    """Chooses one of `templates`, and replaces its placeholders with random values."""
    return _FIELD.sub(lambda field: field[1] or rng.choice(_PLACEHOLDERS[field[0]]), rng.choice(templates))


def sample_plate_number(rng: Random) -> str:
    """Returns a number in a known plate format, or alternating groups of letters and digits."""
    if rng.random() < 0.6:
        return fill_template(rng, PLATE_TEMPLATES)
    separators = rng.choice([[""], [" "], ["", " "], ["", " "], ["-"], ["", " ", "-", "."]])
    template, remaining_count, is_digit_group = "", rng.randint(5, 10), rng.random() < 0.25
    while remaining_count > 0:
        group = "9" * rng.choice([2, 2, 3, 4, 4]) if is_digit_group else "A" * rng.choice([1, 2, 2, 2, 3])
        template += group[:remaining_count] + rng.choice(separators)
        remaining_count, is_digit_group = remaining_count - len(group), not is_digit_group
    return fill_template(rng, [template.strip(" -.")])
