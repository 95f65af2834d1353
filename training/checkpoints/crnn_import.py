"""Converts the public `crnn.pth` to a checkpoint."""

from pathlib import Path

from tpgsr.model.checkpoints.manifest import Manifest, read_bundled_word_list
from tpgsr.model.checkpoints.serialization import Checkpoint
from tpgsr.model.errors import CheckpointError
from tpgsr.model.networks.tpgsr import TPGSR
from tpgsr.training.checkpoints.legacy_pickle import read_tensors
from tpgsr.training.recipe_loader import load_recipe


def import_crnn(path: Path) -> Checkpoint:
    """Return a checkpoint with the architecture of the `crnn` recipe and the weights in the PyTorch file `path`.

    Raises:
        CheckpointError: The file is corrupt, holds anything but tensors, or has other layers.
    """
    weights = {name.removeprefix("module."): tensor for name, tensor in read_tensors(path).items()}
    recipe = load_recipe("crnn")  # Its alphabet is in the order of the file's classes.
    network = TPGSR(recipe.architecture).eval()
    try:
        network.recognizers[0].load_state_dict(weights)
    except RuntimeError as error:
        raise CheckpointError(f"{path} does not have the layers of the 37-class CRNN. {str(error)[:400]}") from error
    manifest = Manifest(name=recipe.name, architecture=recipe.architecture, preprocessing=recipe.preprocessing)
    return Checkpoint(manifest, network, read_bundled_word_list())
