"""Writes Tempest's view of the cloud into a folder."""
import sys
from pathlib import Path
from string import Template

import openstack
import tempest

admin = openstack.connect()
folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
settings = Template(Path(__file__).parents[1].joinpath("etc/tempest.conf").read_text()).safe_substitute(
    image=admin.image.find_image("guest").id,
    flavor=admin.compute.find_flavor("tiny").id,
    larger_flavor=admin.compute.find_flavor("small").id,
    public=admin.network.find_network("public").id,
    extensions=",".join(extension.alias for extension in admin.network.extensions()),
)
(folder / "tempest.conf").write_text(settings)
top = tempest.__path__[0]
(folder / ".stestr.conf").write_text(
    f"[DEFAULT]\ntest_path={top}/test_discover\ntop_dir={top}/..\ngroup_regex=([^.]*[.])*\n")
