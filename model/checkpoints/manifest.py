"""`manifest.json`, which describes a checkpoint and lists its files."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pydantic import Field, JsonValue, PositiveFloat, StringConstraints, ValidationError

from tpgsr.model.config import ArchitectureConfig, AuxiliaryConfig, PreprocessingConfig
from tpgsr.model.errors import CheckpointError
from tpgsr.model.schema import FrozenModel, format_validation_error

FORMAT_VERSION: Final = 1
MANIFEST_FILE = "manifest.json"
WORDS_FILE = "words.tsv"
RUN_CHECKPOINT_SUBDIRECTORY = "checkpoint"
"""The location of the checkpoint inside a training run's directory."""
BUNDLED_CHECKPOINT_DIRECTORY = Path(__file__).parents[1] / "weights"
BUNDLED_MODEL_NAME = "shipped"
"""The command-line name of the bundled checkpoint."""

SafeName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=64)]
"""A string that is safe as a file name and in an HTTP header."""
CheckpointKind = Literal["reader", "tpgsr", "sr", "auxiliary"]


class ExitThresholds(FrozenModel):
    """When a crop skips a stage, and all later ones, with `stages="auto"`."""

    certain: float = Field(ge=0, le=1)
    """It exits if every character has at least this probability."""
    illegible: float = Field(ge=0, le=1)
    """It exits if the geometric mean probability of its characters is below this."""


class InferenceConfig(FrozenModel):
    """The settings of `Pipeline` that are tuned for one set of weights. A new field needs a default."""

    exit_confidence: float = Field(0.6, gt=0, le=1)
    """The `certain` threshold of the stages that `exit_thresholds` does not cover."""
    exit_thresholds: tuple[ExitThresholds, ...] = ()
    """The early exit thresholds before every stage, from stage 1. `tpgsr-train calibrate` fits them."""
    exit_on_code: bool = False
    """Whether a crop that the first recognizer reads as a code, such as a plate, skips the stages."""
    exit_characters: str = ""
    """A crop also skips the stages if the first recognizer outputs one of these, which the others have not learned."""
    language_weight: float = Field(1.3, ge=0)
    """The exponent of the word list's odds."""
    sharp_char_error: float = Field(6e-4, gt=0, le=1)
    """Below this geometric mean error of all but a word's least certain character, the prior only decides near ties."""
    calibration: tuple[float, float] = (1.0, 0.0)
    """The Platt scaling slope and offset, from a text's log odds to the log odds that it is correct."""
    calibration_weights: dict[str, float] = Field(default_factory=dict)
    """The coefficients of further confidence features, by name."""
    ensemble_weights: tuple[PositiveFloat, ...] = ()
    """The relative weight of every stage's log likelihood, from stage 0. They are equal by default."""
    guidance_scale: float = Field(1.6, ge=0)
    """The refiner's classifier-free guidance scale. 1 skips the unguided pass."""
    residual_smoothing: float = Field(0.5, ge=0, le=1)
    """The weight of a 3×3 binomial blur of the refiner's residual."""

    def get_exit_thresholds(self, stage: int) -> ExitThresholds:
        """Return the thresholds that apply before `stage`, which counts from 1."""
        if stage <= len(self.exit_thresholds):
            return self.exit_thresholds[stage - 1]
        return ExitThresholds(certain=self.exit_confidence, illegible=0)


class TrainingRun(FrozenModel):
    """The record of one training run."""

    recipe: dict[str, JsonValue]
    samples: int
    minutes: float
    device: str


def _derive_kind(fields: dict[str, Any]) -> CheckpointKind:
    if fields["auxiliary"]:
        return "auxiliary"
    architecture: ArchitectureConfig = fields["architecture"]
    if not architecture.stages:
        return "reader"
    return "tpgsr" if architecture.backbone.prior else "sr"


class Manifest(FrozenModel):
    """The content of `manifest.json`."""

    format_version: Literal[1] = FORMAT_VERSION
    name: SafeName
    architecture: ArchitectureConfig
    auxiliary: AuxiliaryConfig | None = None
    """If set, the checkpoint contains only this network, and `architecture` provides only the alphabet."""
    kind: CheckpointKind = Field(default_factory=_derive_kind)
    """Informational. It is derived from `architecture` and `auxiliary`."""
    preprocessing: PreprocessingConfig = PreprocessingConfig()
    inference: InferenceConfig = InferenceConfig()
    files: dict[SafeName, str] = Field(default_factory=dict)
    """The SHA-256 digest of every weights file and of the word list."""
    runs: tuple[TrainingRun, ...] = ()
    """The training runs that produced these weights, oldest first."""
    scores: dict[str, float] = Field(default_factory=dict)

    @property
    def version(self) -> str:
        """The name and a digest of the configs and files.

        The digest covers the stored key names, and only the fields that the file sets, so a release that adds
        fields computes the same version.
        """
        hashed_fields = self.model_dump(
            mode="json", include={"architecture", "preprocessing", "inference", "files"}, exclude_unset=True
        )
        digest = hashlib.sha256(json.dumps(hashed_fields, sort_keys=True).encode()).hexdigest()
        return f"{self.name[:48]}-{digest[:10]}"


def find_checkpoint(directory: Path) -> Path:
    """Return the checkpoint inside `directory` if that is a training run, and otherwise `directory`."""
    run_checkpoint = directory / RUN_CHECKPOINT_SUBDIRECTORY
    return run_checkpoint if (run_checkpoint / MANIFEST_FILE).exists() else directory


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of the checkpoint in `directory`.

    Raises:
        CheckpointError: The manifest is missing, invalid, or has a newer format version.
    """
    path = directory / MANIFEST_FILE
    try:
        return Manifest.model_validate_json(path.read_bytes(), by_name=False)
    except OSError as error:
        raise CheckpointError(f"{directory} is not a checkpoint: cannot read {MANIFEST_FILE}.") from error
    except ValidationError as error:
        for detail in error.errors():
            if detail["loc"] == ("format_version",):
                raise CheckpointError(
                    f"{path} has format_version {detail['input']}; this release reads {FORMAT_VERSION}. Upgrade tpgsr."
                ) from error
        raise CheckpointError(f"{path} is invalid: {format_validation_error(error)}") from error


def check_servable(directory: Path, manifest: Manifest) -> None:
    """Raise `CheckpointError` if the checkpoint in `directory` is an auxiliary model, which `Pipeline` cannot run."""
    if manifest.auxiliary:
        raise CheckpointError(
            f"{directory} contains the auxiliary model {manifest.auxiliary.name!r}, which cannot recognize or enhance."
        )


def read_verified_files(directory: Path, manifest: Manifest) -> dict[str, bytes]:
    """Return the content of every file in `manifest.files`, by name.

    The returned bytes are the ones that were hashed, so a file cannot change between its check and its use.

    Raises:
        CheckpointError: A file is missing, or its digest differs from the manifest's.
    """
    files = {}
    for name, digest in manifest.files.items():
        try:
            files[name] = (directory / name).read_bytes()
        except OSError as error:
            raise CheckpointError(f"The checkpoint {directory} is incomplete: cannot read {name}.") from error
        if hashlib.sha256(files[name]).hexdigest() != digest:
            raise CheckpointError(f"{directory / name} is corrupt: its SHA-256 digest differs from the manifest's.")
    return files


def read_bundled_word_list() -> str:
    """Return the text of the bundled checkpoint's word list."""
    return (BUNDLED_CHECKPOINT_DIRECTORY / WORDS_FILE).read_text(encoding="utf-8")
