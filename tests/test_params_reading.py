"""`params.yaml` as people save it: read as DVC reads it, or refused with the cause."""

import pytest
from dvc.utils.serialize import load_yaml

from tdlens.errors import UserError
from tdlens.params.reading import read_yaml

TEXT = """\
size: mine # γ is 0.99
blocks:
  - &base {lr: 1.0e-3, label: café}
  - {<<: *base, lr: 0.1}
  - <<: [*base, {lr: 5, tau: 0.5}]
    double: off
"""
VALUES = {
    "size": "mine",
    "blocks": [
        {"lr": 0.001, "label": "café"},
        {"lr": 0.1, "label": "café"},
        {"lr": 0.001, "label": "café", "tau": 0.5, "double": "off"},
    ],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "params.yaml"


SAVED = {
    "plain": TEXT.encode(),
    "Notepad": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": TEXT.replace("\n", "\r").encode(),
    "markers": f"%YAML 1.2\n---\n{TEXT}...".encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_that_dvc_reads_gives_its_values(path, content):
    path.write_bytes(content)
    assert read_yaml(path)[0] == load_yaml(path) == VALUES


def test_an_older_version_of_yaml_means_what_it_means_to_dvc(path):
    path.write_text("%YAML 1.1\n---\ndouble: off\nseeds: [010, 1:30]\n")
    assert read_yaml(path)[0] == load_yaml(path) == {"double": False, "seeds": [8, 90]}


UNREADABLE = {
    "PowerShell": (TEXT.encode("utf-16"), "line 1: .*Save the file as UTF-8"),
    "no mark": ("size: mine".encode("utf-16-le"), "line 1: .*saved as UTF-8"),
    "Windows-1252": (TEXT.encode("cp1252", "replace"), "line 3: .*Save the file as UTF-8"),
    "Ctrl-Z": (TEXT.encode() + b"\x1a", "line 7: .*U.001A"),
    "1.0": (f"%YAML 1.0\n---\n{TEXT}".encode(), "`%YAML` line"),
    "1.3": (f"%YAML 1.3\n---\n{TEXT}".encode(), "`%YAML` line"),
    "2.0": (f"%YAML 2.0\n---\n{TEXT}".encode(), "line 1: .*version"),
    "two documents": (f"{TEXT}---\nsize: other".encode(), "line 7: .*another document"),
    "two merges": (TEXT.replace("lr: 0.1", "<<: *base").encode(), "line 4: .*first, .second"),
}


@pytest.mark.parametrize(("content", "words"), UNREADABLE.values(), ids=UNREADABLE)
def test_a_file_that_dvc_cannot_read_gets_one_message(path, content, words):
    path.write_bytes(content)
    with pytest.raises(Exception, match=r"unable to read|version minor"):
        load_yaml(path)
    with pytest.raises(UserError, match=words) as failure:
        read_yaml(path)
    assert "\n" not in str(failure.value)


@pytest.mark.parametrize(
    "block", ["{<<: *base, lr: 0.2, lr: 0.1}", "{lr: 0.2, 'lr': 0.1, <<: *base}"]
)
def test_a_key_that_is_repeated_beside_a_merge_is_refused(path, block):
    path.write_text(TEXT.replace("{<<: *base, lr: 0.1}", block), "utf-8")
    with pytest.raises(UserError, match="line 4: duplicate key `lr`"):
        read_yaml(path)
    assert read_yaml(path, strict=False)[0] == VALUES
