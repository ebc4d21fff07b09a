"""Gives Glance what guest/build made in a folder, and Nova two flavors."""
import sys

import openstack

admin = openstack.connect()


def upload(name, disk_format, container_format, **properties):
    return admin.image.create_image(
        name, filename=f"{sys.argv[1]}/{name}", disk_format=disk_format, container_format=container_format,
        visibility="public", meta=properties).id


upload("guest", "qcow2", "bare", kernel_id=upload("kernel", "aki", "aki"),
       ramdisk_id=upload("ramdisk", "ari", "ari"),
       os_command_line="console=ttyS0 quiet no_timer_check mitigations=off cryptomgr.notests")
admin.compute.create_flavor(name="tiny", ram=160, disk=1, vcpus=1)
admin.compute.create_flavor(name="small", ram=192, disk=1, vcpus=1)
