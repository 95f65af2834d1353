"""The SR networks that a manifest or a recipe can name."""

from tpgsr.model.networks.backbones.base import Backbone
from tpgsr.model.networks.backbones.compact import CompactSR
from tpgsr.model.networks.backbones.rdn import RDN
from tpgsr.model.networks.backbones.srcnn import SRCNN
from tpgsr.model.networks.backbones.srresnet import SRResNet
from tpgsr.model.networks.backbones.tbsrn import TBSRN
from tpgsr.model.networks.backbones.tsrn import TSRN

BACKBONES: dict[str, type[Backbone]] = {
    "compact": CompactSR,
    "srcnn": SRCNN,
    "srresnet": SRResNet,
    "rdn": RDN,
    "tsrn": TSRN,
    "tbsrn": TBSRN,
}
