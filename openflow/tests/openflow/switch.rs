//! A private Open vSwitch with the dummy datapath, and a blocking connection to it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use bytes::BytesMut;
use deuteron_openflow::*;
use tempfile::TempDir;

fn command(dir: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(dir).env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    command.envs(["OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR"].map(|name| (name, dir)));
    command
}

fn run(dir: &Path, line: &str) -> String {
    let mut words = line.split_whitespace();
    let output =
        command(dir, words.next().unwrap()).args(words).output().expect("install openvswitch-switch");
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// How `ovs-ofctl` prints these messages.
pub fn ofp_parse(messages: &[Message]) -> String {
    let dir = TempDir::new().unwrap();
    let mut bytes = BytesMut::new();
    messages.iter().for_each(|message| message.encode(1, &mut bytes).unwrap());
    std::fs::write(dir.path().join("messages"), bytes).unwrap();
    run(dir.path(), "ovs-ofctl --no-names ofp-parse messages")
}

/// Bridge `br0`, with ports 1 and 2.
pub struct Switch {
    daemons: Vec<Child>,
    dir: TempDir,
}

impl Switch {
    pub fn start() -> Self {
        let mut switch = Self { daemons: Vec::new(), dir: TempDir::new().unwrap() };
        switch.run("ovsdb-tool create");
        switch.spawn("ovsdb-server", "--remote=punix:db.sock");
        switch.run("ovs-vsctl --timeout=60 --retry --no-wait init");
        switch.spawn("ovs-vswitchd", "--enable-dummy=system --disable-system --disable-system-route");
        switch.run(
            "ovs-vsctl --timeout=60 add-br br0 \
             -- set bridge br0 datapath_type=dummy fail_mode=secure protocols=OpenFlow13 \
                other_config:datapath-id=00000000000000ab other_config:dp-desc=node1 \
             -- add-port br0 p1 -- set interface p1 type=dummy ofport_request=1 \
             -- add-port br0 p2 -- set interface p2 type=dummy ofport_request=2",
        );
        switch
    }

    fn spawn(&mut self, program: &str, arguments: &str) {
        let mut command = command(self.dir.path(), program);
        command.args(arguments.split(' ')).args(["--pidfile", "--log-file", "-vconsole:off", "-vsyslog:off"]);
        self.daemons.push(
            command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("install openvswitch-switch"),
        );
    }

    pub fn run(&self, line: &str) -> String {
        run(self.dir.path(), line)
    }

    pub fn ofctl(&self, arguments: &str) -> String {
        self.run(&format!("ovs-ofctl -O OpenFlow13 --no-names {arguments}"))
    }

    /// Adds flows as an operator would.
    pub fn add_by_hand(&self, lines: &str) {
        std::fs::write(self.dir.path().join("flows"), lines).unwrap();
        self.ofctl("--bundle add-flows br0 flows");
    }

    pub fn connect(&self) -> Connection {
        let stream = UnixStream::connect(self.dir.path().join("br0.mgmt")).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.set_write_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut connection = Connection { stream, input: BytesMut::new() };
        assert_eq!(connection.ask(Message::Hello(Hello::OPENFLOW_13)), Message::Hello(Hello::OPENFLOW_13));
        connection
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        for daemon in self.daemons.iter_mut().rev() {
            let _ = daemon.kill();
            let _ = daemon.wait();
        }
    }
}

pub struct Connection {
    stream: UnixStream,
    input: BytesMut,
}

impl Connection {
    pub fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    pub fn send(&mut self, message: Message) {
        let mut bytes = BytesMut::new();
        message.encode(1, &mut bytes).unwrap();
        self.write(&bytes);
    }

    pub fn receive_with_xid(&mut self) -> (u32, Message) {
        loop {
            if let Some(received) = Message::decode(&mut self.input).unwrap() {
                return received;
            }
            let mut chunk = [0; 4096];
            let length = self.stream.read(&mut chunk).unwrap();
            assert!(length > 0, "the switch hung up");
            self.input.extend_from_slice(&chunk[..length]);
        }
    }

    pub fn receive(&mut self) -> Message {
        self.receive_with_xid().1
    }

    pub fn ask(&mut self, message: Message) -> Message {
        self.send(message);
        self.receive()
    }

    /// Sends a message that the switch must accept in silence.
    pub fn apply(&mut self, message: Message) {
        self.send(message.clone());
        assert_eq!(self.ask(Message::BarrierRequest), Message::BarrierReply, "after {message:?}");
    }

    pub fn add(&mut self, flow: &str) {
        self.apply(Message::FlowMod(FlowMod::Add(flow.parse::<Flow>().unwrap().encode().unwrap())));
    }

    pub fn refusal(&mut self, message: Message) -> ErrorCode {
        match self.ask(message) {
            Message::Error(error) => error.code,
            other => panic!("expected an error, got {other:?}"),
        }
    }

    pub fn multipart(&mut self, request: MultipartRequest) -> Vec<MultipartReply> {
        self.send(Message::MultipartRequest(request));
        let mut parts = Vec::new();
        loop {
            let reply = self.receive();
            let Message::MultipartReply { more, body } = reply else { panic!("got {reply:?}") };
            parts.push(body);
            if !more {
                return parts;
            }
        }
    }

    /// Every flow, in order of key.
    pub fn dump(&mut self) -> Vec<EncodedFlow> {
        let mut flows = Vec::new();
        for part in self.multipart(MultipartRequest::Flow(FlowFilter::default())) {
            let MultipartReply::Flow(stats) = part else { panic!("got {part:?}") };
            flows.extend(stats.into_iter().map(|stats| stats.flow));
        }
        flows.sort_by_key(EncodedFlow::key);
        flows
    }
}
