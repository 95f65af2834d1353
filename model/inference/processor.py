"""Runs a chunk of tasks through every step: orientation, line search, cascade, decoding, refinement and rendering."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from tpgsr.model.decoding.decoder import Decoder
from tpgsr.model.inference.cascade import Cascade
from tpgsr.model.inference.crop_state import CropState
from tpgsr.model.inference.fusion import merge_burst, select_voting_frames
from tpgsr.model.inference.line_search import LineSearch, LineSearchConfig
from tpgsr.model.inference.orientation import OrientationConfig, OrientationSearch
from tpgsr.model.inference.refinement import Refinement
from tpgsr.model.inference.result_builder import DecodedCrop, ResultBuilder, is_false_detection
from tpgsr.model.inference.tasks import Task
from tpgsr.model.inference.text_block import BlockDecoder, TextBlock
from tpgsr.model.options import Options
from tpgsr.model.results import Result, Transcript
from tpgsr.model.runtimes.loader import LoadedModel


@dataclass(eq=False)
class _TaskCrop:
    """A crop to read: one of a task's own, or the merged image of its burst."""

    task_index: int
    crop_index: int
    state: CropState
    frames: list[CropState] = field(default_factory=list)
    """The frames that vote on the text of a merged image."""


class TaskProcessor:
    """Computes the results of tasks with `model` and `decoder`. It is thread-safe."""

    def __init__(self, model: LoadedModel, decoder: Decoder) -> None:
        self._orientation = OrientationSearch(
            model.networks, decoder, model.manifest.preprocessing, OrientationConfig()
        )
        self._line_search = LineSearch(self._orientation, LineSearchConfig())
        self._cascade = Cascade(model, decoder)
        self._block_decoder = BlockDecoder(decoder, model.alphabet)
        self._refinement = Refinement(model)
        self._result_builder = ResultBuilder(decoder, model.manifest.version)

    def process(self, tasks: Sequence[Task]) -> list[tuple[Result, list[CropState]]]:
        """Return the result of every task, and the states of its lines. All crops of `tasks` are batched together."""
        crops = self._recognize_crops(tasks)
        crop_options = [tasks[crop.task_index].options for crop in crops]
        blocks = self._line_search.run([crop.state for crop in crops], crop_options)
        options_by_state: dict[CropState, Options] = {}
        for crop, block, options in zip(crops, blocks, crop_options, strict=True):
            if block.lines == [crop.state]:  # Otherwise the frames are as loose as their merged image.
                block.views += crop.frames
            options_by_state |= dict.fromkeys(block.lines, options)
        self._cascade.run(options_by_state)

        decoded: list[list[DecodedCrop]] = [[] for _ in tasks]
        lines_to_refine: dict[CropState, Transcript] = {}
        for crop, block, options in zip(crops, blocks, crop_options, strict=True):
            transcript, line_transcripts = self._block_decoder.decode(block, options)
            if options.detect and is_false_detection(block, transcript):
                continue
            decoded[crop.task_index].append(DecodedCrop(crop.crop_index, block, transcript, line_transcripts))
            if options.output_scale and options.stages != 0:
                lines_to_refine.update(zip(block.lines, line_transcripts, strict=True))
        self._refinement.run(lines_to_refine)
        return [
            (self._result_builder.build(task, task_crops), _list_states([crop.block for crop in task_crops]))
            for task, task_crops in zip(tasks, decoded, strict=True)
        ]

    def _recognize_crops(self, tasks: Sequence[Task]) -> list[_TaskCrop]:
        """Run the first recognizer on every crop, and replace the frames of each burst with their merged image."""
        images = [crop for task in tasks for crop in task.crops]
        states = iter(self._orientation.run(images, [task.options.rotate for task in tasks for _ in task.crops]))
        crops = []
        for task_index, task in enumerate(tasks):
            task_states = list(islice(states, len(task.crops)))
            if len(task_states) > 1 and not task.options.is_composite:
                burst = merge_burst(task_states, align_to_first=task.options.output_scale is not None)
                [merged] = self._orientation.run([burst.image], [task.options.rotate])
                crops.append(
                    _TaskCrop(task_index, burst.frame_index, merged, select_voting_frames(task_states, merged))
                )
            else:
                crops += [_TaskCrop(task_index, index, state) for index, state in enumerate(task_states)]
        return crops


def _list_states(blocks: Sequence[TextBlock]) -> list[CropState]:
    return [state for block in blocks for state in block.lines or [block.crop]]
