"""When two spellings of a prompt mean the same thing."""

import re
import unicodedata
from functools import lru_cache

from ovmono3d_core.limits import MAX_PROMPTS

# What follows the subject in "boxes on a shelf" or "people wearing hats".
_CLAUSE = re.compile(
    r" (?:with|without|on|in|at|near|under|behind|next|that|\w+ing (?:an?|the|on|in|at)"
    r"|(?:wear|hold|carry|rid|push|pull|tow|us|driv|eat|lift|contain)ing) .*"
)
_IRREGULAR = {
    "people": "person",
    "children": "child",
    "mice": "mouse",
    "geese": "goose",
    "feet": "foot",
    "teeth": "tooth",
    "cacti": "cactus",
}
# Words that only look plural, or whose singular is another thing.
_UNCHANGED = re.compile(
    r"ss$|us$|is$|glasses$|^(?:lens|canvas|gas|atlas|thermos|series|rhinoceros|christmas|ramen|specimen"
    r"|scissors|pliers|shears|tweezers|tongs|calipers|binoculars|goggles|spectacles|headphones|earphones"
    r"|pants|trousers|jeans|shorts|overalls|clothes|stairs|blinds|drawers|scales|.{1,2})$"
)
_ENDINGS = (
    (r"men$", "man"),
    (r"^(cook|mov|brown|hood|smooth|bean|.)ies$", r"\1ie"),
    (r"ies$", "y"),
    (r"(kni|wi)ves$", r"\1fe"),
    (r"(el|al|ol|ea|oa|ar)ves$(?<!valves)", r"\1f"),
    (r"(ss|sh|ch|[^a]x|^bus|minibus|lens|canvas|cactus|tomato|potato|mango)es$", r"\1"),
    (r"s$", ""),
)


@lru_cache(maxsize=4 * MAX_PROMPTS)
def prompt_key(prompt: str) -> str:
    """The form in which two spellings of one prompt ("Traffic_Cone", "traffic cone") are equal."""
    return " ".join(unicodedata.normalize("NFKC", prompt).replace("_", " ").lower().split())


def subject(key: str) -> str:
    """The part of a `prompt_key` that names the thing: "red chair" in "red chair on a rug"."""
    return _CLAUSE.sub("", key)


@lru_cache(maxsize=4 * MAX_PROMPTS)
def singular_key(prompt: str) -> str:
    """`prompt_key` with an English subject in the singular. Asked for a plural, a detector boxes groups."""
    key = prompt_key(prompt)
    noun = subject(key).partition(" of ")[0]
    start, space, word = noun.rpartition(" ")
    if start.endswith(("wine", "drinking", "beer", "water")) and word == "glasses":
        word = "glass"
    return start + space + _singular(word) + key[len(noun) :]


def _singular(word: str) -> str:
    if word in _IRREGULAR or _UNCHANGED.search(word):
        return _IRREGULAR.get(word, word)
    return next((re.sub(*rule, word) for rule in _ENDINGS if re.search(rule[0], word)), word)
