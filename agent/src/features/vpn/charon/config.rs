//! charon's own settings, which hold nothing of a tenant's.

use std::fs;
use std::path::Path;

/// The names are those that Debian's AppArmor profile allows.
pub const FILE: &str = "charon.conf";
pub const SOCKET: &str = "charon.vici";
pub const PID_FILE: &str = "charon.pid";

/// charon passes over those that are not installed.
const CRYPTO_PLUGINS: &str =
    "random nonce openssl aes des sha1 sha2 hmac xcbc kdf drbg gcm ccm gmp curve25519";

/// Without a plugin that is marked `!`, charon ends and says so.
/// A request is repeated at most 5 seconds apart, and given up after about half a minute.
pub fn render(has_kernel_esp: bool) -> String {
    let esp = if has_kernel_esp { "" } else { "kernel-libipsec! " };
    format!(
        "charon {{
  load = {CRYPTO_PLUGINS} {esp}kernel-netlink socket-default vici!
  retransmit_timeout = 2
  retransmit_base = 1.4
  retransmit_limit = 5
  retransmit_tries = 6
  plugins {{
    vici {{
      socket = unix:///run/{SOCKET}
    }}
  }}
  filelog {{
    stderr {{
      default = 1
      enc = 0
      net = 0
      time_format = %F %T
      flush_line = yes
    }}
  }}
}}
"
    )
}

pub fn has_kernel_esp() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let modules = Path::new("/lib/modules").join(release.trim());
    let lists_it = |list| fs::read_to_string(modules.join(list)).is_ok_and(|text| text.contains("/esp4.ko"));
    Path::new("/sys/module/esp4").exists() || lists_it("modules.builtin") || lists_it("modules.dep")
}
