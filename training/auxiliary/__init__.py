"""The networks of Scene Text Telescope that only losses and metrics use."""

from pathlib import Path

from tpgsr.model.alphabet import Alphabet
from tpgsr.model.checkpoints.manifest import find_checkpoint, read_manifest
from tpgsr.model.checkpoints.serialization import load_checkpoint_weights
from tpgsr.model.config import AuxiliaryConfig, get_registered
from tpgsr.model.errors import CheckpointError
from tpgsr.training.auxiliary.base import AuxiliaryModel
from tpgsr.training.auxiliary.segmenter import Segmenter
from tpgsr.training.auxiliary.transformer import TransformerRecognizer
from tpgsr.training.auxiliary.vae import GlyphVAE

AUXILIARY_MODELS: dict[str, type[AuxiliaryModel]] = {
    model_class.name: model_class for model_class in (TransformerRecognizer, GlyphVAE, Segmenter)
}
WEIGHTS_FILE = "auxiliary.safetensors"


def build_auxiliary_model(config: AuxiliaryConfig, alphabet: str) -> AuxiliaryModel:
    """Return an untrained model of `config` for the characters of `alphabet`."""
    return get_registered(AUXILIARY_MODELS, config.name, "auxiliary model")(config, Alphabet(alphabet))


def load_auxiliary_model[Model: AuxiliaryModel](directory: Path, model_class: type[Model]) -> Model:
    """Load the checkpoint in `directory`, in evaluation mode.

    Raises:
        CheckpointError: The checkpoint is corrupt, or does not hold a `model_class`.
    """
    directory, name = find_checkpoint(directory), model_class.name
    manifest = read_manifest(directory)
    if not manifest.auxiliary or manifest.auxiliary.name != name:
        raise CheckpointError(f"{directory} holds no {name}. Train one with `tpgsr-train fit {name}`.")
    model = model_class(manifest.auxiliary, Alphabet(manifest.architecture.alphabet))
    load_checkpoint_weights(manifest, {WEIGHTS_FILE: model}, directory)
    return model.eval()
