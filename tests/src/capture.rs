//! Frames with their VLAN tags, which the kernel hides from a [`Link`](crate::Link).

use tempfile::NamedTempFile;

use crate::{Daemon, Lab, wait_until};

/// Prints `[tag, bytes]` for each frame. `nix` cannot ask for a tag without unsafe code.
const LISTENER: &str = r#"
import json, socket, struct
ETH_P_ALL, SOL_PACKET, PACKET_AUXDATA, TP_STATUS_VLAN_VALID = 3, 263, 8, 16
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
link.bind(("eth0", ETH_P_ALL))
print("listening")
while True:
    frame, [(_, _, details)], _, sender = link.recvmsg(10000, 100)
    status, tci = struct.unpack_from("I12xH", details)
    if sender[2] != socket.PACKET_OUTGOING:
        print(json.dumps([tci & 0xFFF if status & TP_STATUS_VLAN_VALID else None, list(frame)]))
"#;

/// What arrives on a host's eth0.
pub struct Capture {
    _listener: Daemon,
    log: NamedTempFile,
}

impl Capture {
    pub fn start(lab: &Lab, host: &str) -> Self {
        let (log, mut python) = (NamedTempFile::new().unwrap(), lab.parts.command(host, "python3").unwrap());
        let mut listener = Daemon::start(python.args(["-uc", LISTENER]), log.path().into());
        wait_until("the capture has started", || listener.log().contains("listening"));
        Self { _listener: listener, log }
    }

    /// The outer tag of each frame so far that is `wanted`, which sees it without that tag.
    pub fn tags(&self, wanted: impl Fn(&[u8]) -> bool) -> Vec<Option<u16>> {
        let log = std::fs::read_to_string(&self.log).unwrap();
        let frames = log.lines().flat_map(serde_json::from_str::<(Option<u16>, Vec<u8>)>);
        frames.filter(|(_, frame)| wanted(frame)).map(|(tag, _)| tag).collect()
    }
}
