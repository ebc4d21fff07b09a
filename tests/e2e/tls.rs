//! The API behind TLS, as commands, agents and the metadata relay meet it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use deuteron_lab::METADATA_ADDRESS;
use deuteron_tests::{FreePort, Lab, Running, deuteron, deuteron_path, run, wait_for, wait_until};
use tempfile::TempDir;

const SERVER: &str = "[DEFAULT]\nuse_ssl = True\n[ssl]\ncert_file = server.pem\nkey_file = server.key\n";

fn certificates() -> TempDir {
    let folder = TempDir::new().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/make-certificates");
    run(Command::new(script).arg(folder.path())).succeeds();
    folder
}

fn serve(mut command: Command, folder: &Path, settings: &str, port: u16) -> Command {
    fs::write(folder.join("neutron.conf"), settings).unwrap();
    command.current_dir(folder).args([
        "serve",
        "--config-file=neutron.conf",
        "--openflow-listen=127.0.0.1:0",
    ]);
    command.arg(format!("--listen=127.0.0.1:{port}"));
    command
}

#[test]
fn commands_believe_only_what_their_variables_or_their_cloud_say() {
    let (folder, port) = (certificates(), FreePort::take());
    let (folder, port) = (folder.path(), port.number);
    let mismatched = SERVER.replace("server.key", "client.key");
    run(serve(deuteron(), folder, &mismatched, port).arg("--state-dir=."))
        .fails_with(&["client.key", "not the key"]);
    let mut server =
        Running::start(serve(deuteron(), folder, SERVER, port).arg("--state-dir=."), &folder.join("log"));
    server.wait_to_say("the API is at https://");

    // Neither a client that stalls nor one that speaks plain HTTP keeps the others out.
    let _stalled = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let (mut plain, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), Vec::new());
    plain.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    drop(plain.read_to_end(&mut answer));
    assert!(!answer.starts_with(b"HTTP"));

    let url = format!("https://127.0.0.1:{port}");
    let switches = |variables: &[(&str, &str)]| {
        let mut command = deuteron();
        command.args(["ofctl", "switches"]).current_dir(folder).env_clear().env("HOME", folder);
        run(command.envs(variables.iter().copied()))
    };
    let (at, by_name) = (("DEUTERON_URL", &*url), url.replace("127.0.0.1", "localhost"));
    switches(&[at, ("OS_CACERT", "ca.pem")]).succeeds();
    switches(&[("OS_ENDPOINT", &url), ("OS_INSECURE", "True")]).succeeds();
    switches(&[at]).fails_with(&["OS_CACERT", "UnknownIssuer"]);
    switches(&[at, ("OS_CACERT", "stranger.pem")]).fails_with(&["UnknownIssuer"]);
    switches(&[at, ("OS_CACERT", "missing.pem")]).fails_with(&["missing.pem"]);
    switches(&[("DEUTERON_URL", &by_name), ("OS_CACERT", "ca.pem")]).fails_with(&["not valid for name"]);

    let clouds = format!(
        "\u{feff}clouds:\r\n  ours:\r\n    cacert: ca.pem\r\n    network_endpoint_override: {url}/v2.0/\r\n  \
         careless: {{verify: false, auth_type: none, auth: {{endpoint: '{url}'}}}}\r\n"
    );
    fs::create_dir_all(folder.join(".config/openstack")).unwrap();
    fs::write(folder.join(".config/openstack/clouds.yaml"), clouds).unwrap();
    switches(&[("OS_CLOUD", "ours"), ("OS_CACERT", "stranger.pem")]).succeeds();
    switches(&[("OS_CLOUD", "careless")]).succeeds();
    switches(&[("OS_CLOUD", "theirs")]).fails_with(&["no cloud is named theirs", "clouds.yaml"]);

    let global_id = "req-11111111-2222-4333-8444-555555555555";
    let mut curl = Command::new("curl");
    curl.args([
        "-sS",
        "--noproxy",
        "*",
        "--cacert",
        "ca.pem",
        "-H",
        &format!("X-OpenStack-Request-ID: {global_id}"),
    ]);
    assert!(run(curl.arg(&url).current_dir(folder)).succeeds().contains(&format!("{url}/v2.0/")));
    server.wait_to_say(global_id);
}

/// The lab's API is plain HTTP, so the test puts a server and an agent of its own inside the node.
/// That server plays Nova too.
#[test]
fn an_agent_reaches_the_server_and_nova_with_a_client_certificate() {
    let (folder, lab) = (certificates(), Lab::up("--nodes 1"));
    let folder = folder.path();
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    lab.guest("a", "node1", &network);
    lab.control("stop node1/agent");
    lab.control("stop server1");

    let in_node = || lab.parts.namespace("node1").command_sharing_mounts(deuteron_path());
    let port = 9443;
    let url = format!("https://127.0.0.1:{port}");
    let mut command = serve(in_node(), folder, &format!("{SERVER}ca_file = ca.pem"), port);
    command.arg("--config-file").arg(lab.dir().join("server1/server.ini"));
    let mut server =
        Running::start(command.arg("--state-dir").arg(lab.dir().join("server1")), &folder.join("log"));
    server.wait_to_say("the API is at");

    let agent = |server_authority: &str, nova_authority: &str| {
        let settings = format!(
            "[DEFAULT]\nnova_metadata_protocol = https\nnova_metadata_port = {port}\n\
             auth_ca_cert = {nova_authority}.pem\nnova_client_cert = client.pem\nnova_client_priv_key = client.key\n\
             [deuteron]\ncafile = {server_authority}.pem\ncertfile = client.pem\nkeyfile = client.key\n\
             service_namespace = {}\n",
            lab.parts.service_namespace("node1").name()
        );
        fs::write(folder.join("agent.ini"), settings).unwrap();
        let mut command = in_node();
        command.current_dir(folder).args(["agent", "--server", &url, "--host", "node1"]);
        command.arg(format!("--ovsdb=unix:{}", lab.dir().join("node1/db.sock").display()));
        command.arg("--state-dir").arg(lab.dir().join("node1/keys"));
        command.arg(format!("--local-ip={}", lab.parts.node("node1").unwrap().tunnel_ip()));
        command.arg("--config-file").arg(lab.dir().join("node1/agent.ini")).arg("--config-file=agent.ini");
        Running::start(command.env("DEUTERON_LOG", "deuteron_agent=debug"), &folder.join("agent.log"))
    };
    agent("stranger", "ca").wait_to_say("UnknownIssuer");
    let metadata =
        || lab.exec("a", &format!("curl -si --noproxy '*' -m 5 http://{METADATA_ADDRESS}/ || true"));
    let doubting_nova = agent("ca", "stranger");
    wait_until("Nova is doubted", || {
        metadata().contains(" 503 ") && doubting_nova.log().contains("UnknownIssuer")
    });
    drop(doubting_nova);
    let _agent = agent("ca", "ca");
    wait_until("Nova answers", || metadata().contains(&format!("{url}/v2.0/")));

    let diff = |variables: &[(&str, &str)]| {
        let mut command = in_node();
        command.args(["ofctl", "diff", "node1", "--url", &url]).current_dir(folder).env_remove("OS_CLOUD");
        run(command.env("OS_CACERT", "ca.pem").envs(variables.iter().copied()))
    };
    wait_for(|| diff(&[("OS_CERT", "client.pem"), ("OS_KEY", "client.key")]).code, Some(0));
    diff(&[]).fails_with(&["OS_CERT"]);
}
