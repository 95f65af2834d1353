"""Imported only by the fork server, so that all model processes share one import of OpenVINO."""

from tpgsr.model.runtimes.openvino_core import import_openvino

import_openvino()
