"""The table of options, and the files that they name."""

import json

import pytest

from ge import GeError
from ge._ge_options import interpret

pytestmark = pytest.mark.filterwarnings("error")


def test_options_for_any_hardware_are_honoured_in_silence():
    options = interpret(
        {"ge.enableSingleStream": "True", "ge.exec.disableReuseMemory": "1", "ge.oo.constantFolding": "false"}
        | {"ge.inputShape": "x:-1,3;s:", "ge.dynamicDims": "1;4", "ge.dynamicNodeType": "1"}
        | {"ge.exec.deviceId": "0", "ge.graphRunMode": "1", "ge.deterministic": "1", "ge.exec.enableDump": "0"}
    )
    assert (options.streams, options.reuse_memory, options.debug.disabled) == (1, False, {"fold_constants"})
    assert options.gears == [{"x": (1, 3), "s": ()}, {"x": (4, 3), "s": ()}]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ge.socVersion", "Ascend910B1"),
        ("ge.exec.enableDump", "1"),
        ("ge.exec.deviceId", "3"),
        ("ge.exec.precision_mode_v2", "mixed_hif8"),
        ("ge.exec.modify_mixlist", "list.json"),
        ("ge.optimizationSwitch", "ConvBatchnormFusionPass:off;Other:on"),
    ],
)
def test_an_option_without_effect_warns_once(key, value):
    with pytest.warns(UserWarning, match=f"{key}.* has no effect") as caught:
        assert interpret({key: value}) == interpret({})
    assert [warning.filename for warning in caught] == [__file__]
    interpret({}, inherited={key: value})


def test_the_narrower_level_wins_whatever_its_spelling():
    wider = {"ge.exec.precision_mode": "force_fp16", "ge.enableSingleStream": "true"}
    options = interpret({"ge.exec.precision_mode_v2": "origin"}, inherited=wider)
    assert (options.lowering, options.streams) == (None, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ge.socversion": "x"}, "did you mean 'ge.socVersion'"),
        ({"dynamic_batch_size": "1,2"}, "did you mean 'ge.dynamicBatchSize'"),
        ({"ge.oo.level": "O2"}, "ge.oo.level must be one of O3, O1, not 'O2'"),
        ({"ge.externalWeight": "3"}, "must be one of 0, 1, 2"),
        ({"ge.optimizationSwitch": "fusion"}, "expected NAME:on or NAME:off"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(GeError, match=message):
        interpret(options)


@pytest.mark.parametrize("options", [{"ge.deterministic": 1}, {1: "1"}, ["log"]])
def test_options_are_strings(options):
    with pytest.raises(TypeError):
        interpret(options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "# all but one\r\nwinograd : on\r\n\r\nALL:off\r\nfold_constants:off\r\n",
        json.dumps(
            {"Switch": {"GraphFusion": {"winograd": "on", "fold_constants": "off"}, "UBFusion": {"ALL": "off"}}}
        ),
    ],
)
def test_a_switch_beats_the_file_and_a_name_beats_all(tmp_path, text, encoding):
    (tmp_path / "switches").write_bytes(text.encode(encoding))
    options = {"ge.fusionSwitchFile": str(tmp_path / "switches")}
    assert interpret(options).debug.disabled == {"fusion", "fold_constants"}
    assert interpret(options | {"ge.optimizationSwitch": "fold_constants:on"}).debug.disabled == {"fusion"}
