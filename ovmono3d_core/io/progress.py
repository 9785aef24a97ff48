"""The progress bar of every command: shown only on a terminal, and erased at the end."""

from functools import partial

from tqdm import tqdm

progress_bar = partial(tqdm, unit="frame", disable=None, leave=False)
