"""Images that trigger faults in the workers of a `FaultInjectionCluster`. `faults/sitecustomize.py` injects them."""

from pathlib import Path

from PIL import Image

from harness.cluster import Cluster
from support.images import SAMPLES, encode_image


def _create_fault_image(fault):
    return encode_image(Image.frombytes("L", (48, 16), f"fault:{fault}".encode().ljust(48 * 16)))


def create_slow_image(delay_seconds):
    return _create_fault_image(f"sleep:{delay_seconds}")


SAMPLE_PNG = (SAMPLES / "sign.png").read_bytes()
SIGKILL_IMAGE, OUT_OF_MEMORY_IMAGE, LOGGED_IMAGE = map(_create_fault_image, ("sigkill", "out_of_memory", "log"))


class FaultInjectionCluster(Cluster):
    """Injects faults into its workers, and prints its logs on exit, so that pytest shows them if a test fails."""

    def __init__(self, directory):
        self._fault_log = directory / "faults.log"
        self._fault_log.touch()
        faults_directory = Path(__file__).parent / "faults"
        super().__init__(directory, PYTHONPATH=str(faults_directory), FAULT_LOG=str(self._fault_log), TPGSR_THREADS="1")

    def list_faults(self):
        """Return the fault of each fault image that a worker has started to decode."""
        return self._fault_log.read_text().split()

    def __exit__(self, *exception_info):
        super().__exit__(*exception_info)
        for process in self.processes:
            print(f"--- {process.log_path.name}\n{process.log_path.read_text()[-3000:]}")
