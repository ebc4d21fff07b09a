//! An `ovs-vswitchd` that is not root.

use std::fs;
use std::os::unix::fs::MetadataExt;

use deuteron_tests::{Lab, Running, run, wait_for, wait_until};

const NOBODY: u32 = 65534;

#[test]
fn it_alone_can_read_the_key_also_after_a_renewal() {
    let lab = Lab::up_with("--nodes 1", "[deuteron]\ncertificate_lifetime = 24\n");
    let (folder, keys) = (lab.dir().join("node1"), lab.dir().join("node1/keys"));
    let identity = keys.join("node.pem");
    let access = |path: &std::path::Path| path.metadata().map(|it| (it.uid(), it.mode() & 0o777)).unwrap();
    lab.control("stop node1/vswitchd");
    // Until now only root has had to read these.
    let script = format!(
        "cd {}; chmod 600 keys/*.pem; chmod 711 ..; chmod 755 .; chown {NOBODY} . db.sock
         ovs-vsctl --no-wait del-br br-ex",
        folder.display()
    );
    lab.exec("node1", &script);
    // The userspace datapath opens /dev/net/tun, which need not be everyone's on this machine.
    let as_nobody = format!(
        "mount -t tmpfs -o mode=755 none /dev/net; mknod -m 666 /dev/net/tun c 10 200
         exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups \
             --inh-caps=+net_admin,+net_raw --ambient-caps=+net_admin,+net_raw ovs-vswitchd"
    );
    let mut command = lab.parts.command("node1", "sh").unwrap();
    let vswitchd = Running::start(command.args(["-ec", &as_nobody]), &folder.join("nobody.log"));
    let connections =
        || vswitchd.log().lines().filter(|it| it.contains("ssl:") && it.ends_with(": connected")).count();
    wait_for(connections, 3);
    assert_eq!(access(&identity), (NOBODY, 0o600));
    let mut neighbour = std::process::Command::new("setpriv");
    neighbour.args(["--reuid=1", &format!("--regid={NOBODY}"), "--clear-groups", "cat"]).arg(&identity);
    assert!(run(&mut neighbour).stderr.contains("Permission denied"));

    let (first, errors) = (fs::read(&identity).unwrap(), || vswitchd.log().matches("stream_ssl|ERR").count());
    let errors_before = errors();
    wait_until("the certificate is renewed", || fs::read(&identity).unwrap() != first);
    lab.exec(
        "node1",
        &format!("ovs-appctl -t $(ls -t {}/ovs-vswitchd.*.ctl | head -1) bridge/reconnect", folder.display()),
    );
    wait_for(connections, 6);
    assert_eq!((access(&identity), errors()), ((NOBODY, 0o600), errors_before));

    drop(vswitchd);
    lab.control("start node1/vswitchd");
    wait_for(|| (access(&keys), access(&identity)), ((0, 0o700), (0, 0o600)));
}
