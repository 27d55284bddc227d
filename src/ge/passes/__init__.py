"""Users' passes: they edit the graph of GE's operators, whichever format it came from. See docs/extending.md.

@register_fusion_pass(name="DoubleNeg", stage=PassStage.BEFORE_INFER_SHAPE)
class DoubleNeg(PatternFusionPass):
    @pattern
    def twice(self, inputs):
        return Neg(Neg(inputs[0]))

    def replacement(self, inputs):
        return inputs[0]
"""

from ge.passes import bootstrap
from ge.passes.base import DecomposePass, FusionBasePass, PassContext, PassStage, PatternFusionPass
from ge.passes.expressions import PatternInputs, pattern
from ge.passes.patterns import (
    MatchResult,
    NodeIo,
    Pattern,
    PatternMatcherConfig,
    PatternMatcherConfigBuilder,
    create_pattern,
    create_replacement,
)
from ge.passes.registry import (
    PassDescriptor,
    clear_registered_passes,
    get_registered_pass_by_descriptor_key,
    get_registered_pass_dicts,
    get_registered_passes,
    register_decompose_pass,
    register_fusion_pass,
)
from ge.passes.subgraphs import (
    FuseCheckResult,
    SubgraphBoundary,
    SubgraphInput,
    SubgraphOutput,
    SubgraphRewriter,
    can_fuse,
    report_fuse,
)

__all__ = [
    "DecomposePass", "FuseCheckResult", "FusionBasePass", "MatchResult", "NodeIo", "PassContext", "PassDescriptor",
    "PassStage", "Pattern", "PatternFusionPass", "PatternInputs", "PatternMatcherConfig", "PatternMatcherConfigBuilder",
    "SubgraphBoundary", "SubgraphInput", "SubgraphOutput", "SubgraphRewriter", "bootstrap", "can_fuse",
    "clear_registered_passes", "create_pattern", "create_replacement", "get_registered_pass_by_descriptor_key",
    "get_registered_pass_dicts", "get_registered_passes", "pattern", "register_decompose_pass", "register_fusion_pass",
    "report_fuse",
]  # fmt: skip
