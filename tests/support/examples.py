"""Helpers for the tests of `examples`, such as using a plugin there without installing it."""

import importlib
import os
import sys

import unified_ops as uo
from support import ROOT

# One ACLNN function for each of the main ops that examples/moe_training trains with.
MOE_ON_ACLNN = {
    "aclnnApplyAdamWV2",
    "aclnnCrossEntropyLoss",
    "aclnnFlashAttentionUnpaddingScoreGradV4",
    "aclnnGroupedMatmulV4",
    "aclnnMoeTokenUnpermuteGrad",
}


def as_installed(example, package, site):
    """The variables with which a child process finds it. `site` is a folder to write in."""
    info = site / f"{package}-0.1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text(f"[unified_ops]\n{example} = {package}\n")
    return {"PYTHONPATH": os.pathsep.join([str(site), str(ROOT / "examples" / example / "src")])}


def registered(example, package):
    """Its module, with its ops registered in this process."""
    if package not in sys.modules:
        sys.path.append(str(ROOT / "examples" / example / "src"))
        uo.register(importlib.import_module(package).unified_ops_operators())
    return sys.modules[package]
