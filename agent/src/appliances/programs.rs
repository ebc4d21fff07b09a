//! Where distributions put the programs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use deuteron_topology::Program;
use deuteron_topology::features::load_balancer::HAPROXY;
use deuteron_topology::features::vpn::STRONGSWAN;

const HAPROXY_FOLDERS: [&str; 3] = ["/usr/local/sbin", "/usr/sbin", "/usr/bin"];
const CHARON_FOLDERS: [&str; 4] =
    ["/usr/lib/ipsec", "/usr/libexec/ipsec", "/usr/libexec/strongswan", "/usr/lib/strongswan"];

pub fn installed_programs() -> BTreeMap<Program, PathBuf> {
    let find = |program, folders: &[&str]| {
        let mut paths = folders.iter().map(|folder| Path::new(folder).join(file_name(program)));
        Some((program, paths.find(|path| path.is_file())?))
    };
    find(HAPROXY, &HAPROXY_FOLDERS).into_iter().chain(find(STRONGSWAN, &CHARON_FOLDERS)).collect()
}

pub fn file_name(program: Program) -> &'static str {
    match program {
        _ if program == HAPROXY => "haproxy",
        _ => "charon",
    }
}
