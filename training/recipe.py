"""The schema of a recipe: what to train, on which data, and for how long.

An alias is the key in the TOML file. The field docstrings are the source of docs/recipes.md.
"""

from typing import Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from tpgsr.model.checkpoints.manifest import Manifest, SafeName
from tpgsr.model.config import ArchitectureConfig, AuxiliaryConfig, PreprocessingConfig
from tpgsr.model.networks.backbones import BACKBONES
from tpgsr.model.networks.recognizers.base import RECOGNIZER_HEIGHT
from tpgsr.model.schema import FrozenModel
from tpgsr.training.data.config import DataConfig
from tpgsr.training.losses import IMAGE_LOSSES

RECOGNIZER_RUN_NAME = "reader"
SINGLE_STAGE_RUN_NAME = "single-stage"

type LossWeights = dict[str, NonNegativeFloat]
"""The weight of each image loss, by its name in `IMAGE_LOSSES`."""


def _check_loss_names(weights: LossWeights) -> None:
    if unknown_names := weights.keys() - IMAGE_LOSSES.keys():
        raise ValueError(f"unknown key {min(unknown_names)!r}; the image losses are {', '.join(IMAGE_LOSSES)}")


def _drop_zero_weights(weights: LossWeights) -> LossWeights:
    return {name: weight for name, weight in weights.items() if weight}


class RefinerLossConfig(FrozenModel):
    """The refiner's losses."""

    coarse: LossWeights | None = None
    """Image loss weights at 32 rows, for every sample with an HR image. By default, those of the stages."""
    fine: LossWeights = Field(default_factory=dict)
    """Image loss weights at 64 rows, for samples whose HR image is sharp at that size. Only a U-Net uses them."""
    batch_fraction: float = Field(1, gt=0, le=1)
    """The fraction of each batch that the refiner trains on."""
    prior_dropout: float | None = Field(None, ge=0, le=1)
    """The probability that the refiner's prior is zeroed. By default, `loss.prior_dropout`."""

    @field_validator("coarse", "fine")
    @classmethod
    def _check_names(cls, weights: LossWeights | None) -> LossWeights | None:
        _check_loss_names(weights or {})
        return weights


class LossConfig(FrozenModel):
    """Loss weights. Every name in `IMAGE_LOSSES` is also a key, which weights that loss on each stage's SR image."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, NonNegativeFloat] = Field(init=False)

    ctc: NonNegativeFloat = 1
    """The weight of each recognizer's CTC loss."""
    layout: NonNegativeFloat = 1
    """The weight of each recognizer's cross-entropy on the layout: upright, upside down, sideways or stacked."""
    distillation: NonNegativeFloat = 0
    """The weight of the KL divergence of recognizer 0's frame probabilities from those of stage 1's recognizer."""
    image: NonNegativeFloat = 100
    """The weight of the mean absolute error of the SR image."""
    prior_l1: NonNegativeFloat = 0
    """α in equation 2 of the TPGSR paper: the weight of the L1 distance of a prior from the teacher's."""
    prior_kl: NonNegativeFloat = 0
    """β in equation 2: the weight of the KL divergence of a prior from the teacher's."""
    stage_weights: tuple[PositiveFloat, ...] = ()
    """λ in equation 3: one weight for each stage. They are normalized to sum to 1."""
    last_stage_weight: PositiveFloat = 1
    """Without `stage_weights`, the weight of the last stage relative to each other stage."""
    prior_dropout: float = Field(0, ge=0, le=1)
    """The probability that a sample's prior is zeroed, so that the SR network also learns from the pixels."""
    hard_example_fraction: float = Field(1, gt=0, le=1, alias="unsure_share")
    """The fraction of each batch that the stages train on: the samples on which recognizer 0 is least confident."""
    gradient_cut: Literal["prior", "image", "none"] = "prior"
    """Where gradients stop between stages. `image` is the paper's; `prior` lets recognizers train the SR network."""
    run_backbones: bool = True
    """If false, every recognizer reads the LR image itself, and no SR network or refiner is run or trained."""
    refiner: RefinerLossConfig = RefinerLossConfig()

    @property
    def has_recognition_terms(self) -> bool:
        return bool(self.ctc or self.layout)

    @property
    def has_prior_terms(self) -> bool:
        return bool(self.prior_l1 or self.prior_kl)

    @property
    def image_weights(self) -> LossWeights:
        """The nonzero weights of the stages' image losses."""
        return _drop_zero_weights({"image": self.image, **self.__pydantic_extra__})

    @property
    def refiner_weights(self) -> tuple[LossWeights, LossWeights]:
        """The nonzero weights of the refiner's coarse and fine image losses."""
        coarse = self.image_weights if self.refiner.coarse is None else _drop_zero_weights(self.refiner.coarse)
        return coarse, _drop_zero_weights(self.refiner.fine)

    @property
    def image_loss_names(self) -> set[str]:
        """The image losses that the stages or the refiner use."""
        return set(self.image_weights).union(*self.refiner_weights)

    @property
    def required_auxiliary_models(self) -> set[str]:
        """The auxiliary models that need a checkpoint of their own. The teacher comes from the initial checkpoint."""
        return {model for name in self.image_loss_names for model in IMAGE_LOSSES[name].required_models} - {"teacher"}

    @model_validator(mode="after")
    def _check_extra_keys(self) -> Self:
        _check_loss_names(self.__pydantic_extra__)
        return self


class OptimizerConfig(FrozenModel):
    """The optimizer, its learning rate schedule, and which networks it trains."""

    method: Literal["muon", "adam", "adadelta"] = "muon"
    """`muon` uses Muon for the hidden weight matrices and AdamW for the other parameters."""
    learning_rate: PositiveFloat = 2e-3
    """The peak learning rate."""
    weight_decay: NonNegativeFloat = 0.06
    """With `muon`, it applies to the hidden weight matrices only."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """Adam's β₁."""
    max_gradient_norm: PositiveFloat = 20
    """The gradient is clipped to this norm."""
    recognizer_lr_scale: NonNegativeFloat = Field(1, alias="reader_rate")
    """The recognizers' learning rate, as a multiple of `learning_rate`. 0 freezes them."""
    train_first_recognizer: bool = Field(True, alias="tune_first_reader")
    """If false, recognizer 0 is frozen."""
    train_last_recognizer: bool = Field(True, alias="tune_last_reader")
    """If false, the last recognizer is frozen and is the teacher, as in the papers."""
    train_backbones: bool = Field(True, alias="tune_backbones")
    """If false, the stages' SR networks are frozen."""
    train_stages: bool = Field(True, alias="tune_stages")
    """If false, only the refiner is trained."""
    batches_per_step: PositiveInt = 2
    """The number of batches whose gradients are accumulated for one step."""
    warmup_fraction: float = Field(0.01, ge=0, le=1, alias="warmup")
    """The initial fraction of the budget, in which the learning rate rises linearly."""
    decay_fraction: float = Field(0.7, ge=0, le=1, alias="decay")
    """The final fraction of the budget, in which the learning rate falls linearly to 0."""
    ema_decay: float = Field(0.998, ge=0, lt=1, alias="averaging")
    """The decay of the exponential moving average of the weights. The average is validated and saved."""

    def should_train_recognizer(self, index: int, recognizer_count: int) -> bool:
        """Return whether recognizer `index` of `recognizer_count` is trained."""
        is_first, is_last = index == 0, index == recognizer_count - 1
        is_frozen = (is_first and not self.train_first_recognizer) or (is_last and not self.train_last_recognizer)
        return self.train_stages and self.recognizer_lr_scale > 0 and not is_frozen


class InitConfig(FrozenModel):
    """The runs that provide the initial weights when `--from` does not."""

    recognizer: str = Field("", alias="reader")
    """A recipe that is trained first, or a checkpoint directory."""
    single_stage: bool = False
    """Train the same recipe with one stage first."""


class BudgetConfig(FrozenModel):
    """The length of a run, in exactly one unit."""

    steps: PositiveInt | None = None
    """The number of optimizer steps."""
    minutes: PositiveFloat | None = None
    """The wall-clock time. Set either this or `steps`."""

    @model_validator(mode="after")
    def _check_single_unit(self) -> Self:
        if (self.steps is None) == (self.minutes is None):
            raise ValueError("set exactly one of steps and minutes")
        return self

    def get_progress_fraction(self, steps: int, minutes: float) -> float:
        """Return the fraction of the budget, from 0 to 1, that is used after `steps` and `minutes`."""
        return min(steps / self.steps if self.steps else minutes / (self.minutes or 1), 1)


class Recipe(FrozenModel):
    """The complete configuration of one training run."""

    name: SafeName
    """The checkpoint's name, which begins its version string."""
    seed: int = 0
    """Seeds the initial weights and the data."""
    save_minutes: PositiveFloat = 5
    """The interval at which the run is validated and saved."""
    replay_gigabytes: PositiveFloat = 1
    """The device memory of the replay buffer, which is used if `data.uses` is above 1."""
    cuda_graphs: bool = False
    """On a GPU, capture the forward and backward passes in one CUDA graph per input width. Needs `data.uses` > 1."""
    auxiliary_models: dict[str, str] = Field(default_factory=dict, alias="helpers")
    """For each auxiliary model that a loss needs: a recipe that is trained first, or a checkpoint directory."""
    budget: BudgetConfig
    init: InitConfig = Field(InitConfig(), alias="start")
    architecture: ArchitectureConfig = ArchitectureConfig()
    auxiliary: AuxiliaryConfig | None = None
    """If set, the run trains this auxiliary model instead of a TPGSR."""
    preprocessing: PreprocessingConfig = PreprocessingConfig()
    data: DataConfig = DataConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = Field(OptimizerConfig(), alias="optimiser")

    @property
    def runs_backbones(self) -> bool:
        """Whether training produces SR images."""
        return self.architecture.stages > 0 and self.loss.run_backbones

    @property
    def prerequisite_names(self) -> list[str]:
        """The subdirectories in which runs that this one depends on may be trained."""
        names = [*self.loss.required_auxiliary_models]
        return (
            names
            + [RECOGNIZER_RUN_NAME] * bool(self.init.recognizer)
            + [SINGLE_STAGE_RUN_NAME] * self.init.single_stage
        )

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        stage_count, weight_count = self.architecture.stages, len(self.loss.stage_weights)
        if weight_count and weight_count != stage_count:
            raise ValueError(f"loss.stage_weights has {weight_count} values, but architecture.stages is {stage_count}")
        if self.loss.distillation and self.architecture.recognizer_count < 2:
            raise ValueError(f"loss.distillation is {self.loss.distillation}, but needs at least 2 recognizers")
        backbone = BACKBONES.get(self.architecture.backbone.name)
        if stage_count and backbone and backbone.scale * self.preprocessing.height != RECOGNIZER_HEIGHT:
            raise ValueError(
                f"backbone {self.architecture.backbone.name!r} needs preprocessing.height = "
                f"{RECOGNIZER_HEIGHT // backbone.scale}, not {self.preprocessing.height}"
            )
        return self

    @model_validator(mode="after")
    def _check_has_trainable_network(self) -> Self:
        trains_refiner = self.runs_backbones and any(self.loss.refiner_weights)
        if not self.architecture.stages and not self.optimizer.should_train_recognizer(0, 1):
            raise ValueError("architecture.stages is 0 and the recognizer is frozen, so there is nothing to train")
        if not self.optimizer.train_stages and not trains_refiner:
            raise ValueError("optimiser.tune_stages = false needs a stage and an image loss for the refiner")
        if not (self.loss.has_recognition_terms or (self.runs_backbones and self.loss.image_loss_names)):
            raise ValueError("every applicable loss weight is 0")
        return self

    @model_validator(mode="after")
    def _check_auxiliary_models(self) -> Self:
        if missing_names := self.loss.required_auxiliary_models - self.auxiliary_models.keys():
            raise ValueError(f"the loss needs helpers.{min(missing_names)}")
        if self.auxiliary and self.data.real_share:
            raise ValueError(f"data.real_share is {self.data.real_share}, but must be 0 for an auxiliary model")
        if self.auxiliary and self.auxiliary.name == "vae" and self.data.motif != "glyphs":
            raise ValueError(f'data.motif is "{self.data.motif}", but must be "glyphs" for the VAE')
        return self

    @model_validator(mode="after")
    def _check_cuda_graphs(self) -> Self:
        if self.cuda_graphs and self.data.uses == 1:
            raise ValueError("cuda_graphs needs the replay buffer's fixed batch shapes, so data.uses must be above 1")
        if self.cuda_graphs and (self.auxiliary or self.loss.required_auxiliary_models):
            raise ValueError("cuda_graphs must be false with auxiliary models, whose tensor shapes depend on the text")
        return self

    def inherit_architecture(self, source: Manifest) -> Self:
        """Return this recipe with the alphabet and the networks that it leaves unset taken from `source`."""
        architecture, source_architecture = self.architecture, source.architecture
        names, preprocessing = {"alphabet", "recognizer"}, self.preprocessing
        if architecture.stages and source_architecture.stages:
            names.add("backbone")
            if "preprocessing" not in self.model_fields_set:
                preprocessing = source.preprocessing
            if not architecture.model_fields_set & {"recognizer", "shared_prior_generator"}:
                names.add("stage_recognizers")
            if architecture.backbone.prior and not architecture.model_fields_set & {"refiner", "refiner_blocks"}:
                names |= {"refiner", "refiner_blocks"}
        fields = {name: getattr(source_architecture, name) for name in names - architecture.model_fields_set}
        if architecture.refiner_blocks:  # Trained blocks are never dropped.
            fields["refiner_blocks"] = max(architecture.refiner_blocks, source_architecture.refiner_blocks)
        architecture = architecture.model_copy(update=fields)
        return self.model_copy(update={"architecture": architecture, "preprocessing": preprocessing})

    def replace_budget(self, budget: BudgetConfig | None) -> Self:
        """Return this recipe with `budget`, or unchanged if `budget` is None."""
        return self.model_copy(update={"budget": budget or self.budget})
