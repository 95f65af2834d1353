"""Checks a request's options against a worker's heartbeat, for gateways, which have no model."""

from tpgsr.model.alphabet import Alphabet, normalize_text
from tpgsr.model.errors import OptionError
from tpgsr.service.protocol import RequestOptions, WorkerInfo


def check_worker_supports(worker: WorkerInfo, options: RequestOptions) -> None:
    """Raise `OptionError` if `worker` lacks a stage, a character or the detector that `options` require."""
    if options.stages != "auto" and options.stages > worker["stages"]:
        raise OptionError(f"stages is {options.stages}, but the model {worker['model']} has {worker['stages']}.")
    if options.output_scale and not worker["stages"]:
        raise OptionError(f"enhance requires a super-resolution stage, but the model {worker['model']} has none.")
    if options.detect and not worker["detector"]:
        raise OptionError("detect requires a text detector. Install tpgsr with its `detect` extra on the workers.")
    if not options.allowlist and not options.lexicon:
        return
    alphabet = Alphabet(worker["alphabet"])
    for name, characters in (("allowlist", options.allowlist), ("lexicon", normalize_text(" ".join(options.lexicon)))):
        if missing := "".join(sorted(char for char in set(characters or ()) - {" "} if not alphabet.find_class(char))):
            raise OptionError(f"The {name} has characters that the model {worker['model']} lacks: {missing[:20]!r}.")
