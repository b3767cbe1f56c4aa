"""The Node package on real guests."""

from harness.node_sdk import Node


def test_in_node(thimble, node_programs, python_image):
    (thimble.lab.dir / "share").mkdir()
    Node(thimble, node_programs).check("guests", PYTHON_IMAGE=python_image)
    thimble.wait_until_clean()
