DEBUG = False
ALLOWED_HOSTS = ["controller"]
SECRET_KEY = "only for this sealed cloud"
OPENSTACK_KEYSTONE_URL = "http://controller:5000/v3"
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.memcached.PyMemcacheCache",
        "LOCATION": "controller:11211",
    },
}
STATIC_ROOT = "/var/lib/horizon/static"
# The tests read pages, and have no use for compiled style sheets.
COMPRESS_ENABLED = False
COMPRESS_PRECOMPILERS = ()
