//! A private Open vSwitch, and a stand-in for the server.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command};
use std::time::Duration;

use deuteron_agent::{Endpoint, Features, Settings, Tunnels};
use deuteron_protocol::{AgentMessage, Hello, NodePlan, NodeReport, Peer, ServerMessage};
use deuteron_topology::TunnelType;
use futures_util::stream::SplitSink;
use futures_util::{SinkExt, StreamExt};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(60), future).await.expect("it did not happen within a minute")
}

pub async fn until(holds: impl Fn() -> bool) {
    soon(async {
        while !holds() {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

pub struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

pub struct Ovs {
    pub vswitchd: Option<Daemon>,
    pub ovsdb: Option<Daemon>,
    folder: TempDir,
}

impl Ovs {
    /// With dummies in place of the kernel's datapath and devices.
    pub fn start() -> Self {
        let mut ovs = Self::database_only();
        ovs.start_vswitchd();
        ovs
    }

    /// With the userspace datapath, which carries real packets.
    pub fn start_forwarding() -> Self {
        let mut ovs = Self::database_only();
        ovs.vswitchd = Some(ovs.spawn("ovs-vswitchd --disable-system", "vswitchd.log"));
        ovs
    }

    pub fn database_only() -> Self {
        let mut ovs = Self { vswitchd: None, ovsdb: None, folder: TempDir::new().unwrap() };
        ovs.run("ovsdb-tool create");
        ovs.start_ovsdb();
        ovs.run("ovs-vsctl --retry --timeout=60 --no-wait init");
        ovs
    }

    pub fn start_ovsdb(&mut self) {
        self.ovsdb = Some(self.spawn("ovsdb-server --remote=punix:db.sock", "ovsdb.log"));
    }

    pub fn start_vswitchd(&mut self) {
        self.vswitchd =
            Some(self.spawn(
                "ovs-vswitchd --enable-dummy=system --disable-system-route -vrconn:dbg",
                "vswitchd.log",
            ));
    }

    pub fn spawn(&self, line: &str, log: &str) -> Daemon {
        let log = File::create(self.folder.path().join(log)).unwrap();
        Daemon(self.command(line).stderr(log).spawn().unwrap_or_else(|error| panic!("{line}: {error}")))
    }

    pub fn run(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap_or_else(|error| panic!("{line}: {error}"));
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub fn vsctl(&self, arguments: &str) -> String {
        self.run(&format!("ovs-vsctl --retry --timeout=60 {arguments}"))
    }

    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    /// How many transactions of an agent changed the database.
    pub fn agent_writes(&self) -> usize {
        self.file("conf.db").matches("deuteron agent:").count()
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        for variable in ["OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"] {
            command.env(variable, self.folder.path());
        }
        command
    }
}

pub struct Agent(JoinHandle<anyhow::Result<Infallible>>);

impl Agent {
    pub fn start(settings: &Settings) -> Self {
        Self(tokio::spawn(deuteron_agent::run(settings.clone())))
    }

    pub fn start_with(settings: &Settings, features: Features) -> Self {
        Self(tokio::spawn(deuteron_agent::run_with(settings.clone(), features)))
    }

    /// Why it stopped.
    pub async fn failure(mut self) -> String {
        format!("{:#}", soon(&mut self.0).await.unwrap().unwrap_err())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Holds a port on loopback, and refuses connections to it until told to listen.
pub fn reserve_port(port: u16) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(SocketAddr::from(([127, 0, 0, 1], port))).unwrap();
    socket
}

pub struct Server {
    listener: TcpListener,
    controller: TcpSocket,
    pub peers: BTreeSet<Peer>,
    /// With `None` it states no version, as the first release does.
    pub hello: Option<Hello>,
}

impl Server {
    pub fn start() -> Self {
        Self {
            listener: reserve_port(0).listen(8).unwrap(),
            controller: reserve_port(0),
            peers: [].into(),
            hello: Some(Hello::of_server()),
        }
    }

    pub fn controller_port(&self) -> u16 {
        self.controller.local_addr().unwrap().port()
    }

    pub fn settings(&self, ovs: &Ovs) -> Settings {
        Settings {
            server: format!("http://{}", self.listener.local_addr().unwrap()).parse().unwrap(),
            server_tls: Default::default(),
            keys: None,
            host: "node1".into(),
            ovsdb: Endpoint::Unix(ovs.folder.path().join("db.sock")),
            ovs_run_dir: ovs.folder.path().into(),
            ovsdb_listener: true,
            integration_bridge: "br-int".into(),
            tunnel_bridge: "br-tun".into(),
            bridge_mappings: [("physnet1".into(), "br-ex".into())].into(),
            datapath: None,
            tunnels: Some(Tunnels {
                local_ip: "192.0.2.1".parse().unwrap(),
                types: TunnelType::ALL.into(),
                vxlan_udp_port: 4789,
                bfd_interval: Duration::from_millis(100),
            }),
            gateway: false,
            services: None,
            appliances: None,
            features: Default::default(),
            availability_zone: "nova".into(),
            conntrack_per_port: 0,
            upcalls_per_port: 0,
            heartbeat_interval: Duration::from_millis(50),
        }
    }

    /// Takes an agent's connection and its first report, and answers with a plan.
    pub async fn accept(&self) -> (Session, NodeReport) {
        let (mut session, report) = self.accept_silently().await;
        session.plan(self, self.peers.clone()).await;
        (session, report)
    }

    pub async fn handshake(&self) -> Session {
        let (stream, _) = soon(self.listener.accept()).await.unwrap();
        let answer = |request: &Request, mut response: Response| {
            let stated = Hello::from_headers(|name| request.headers().get(name).map(|it| it.as_bytes()));
            assert_eq!(stated, Ok(Hello::of_agent()));
            for (name, value) in self.hello.iter().flat_map(Hello::headers) {
                response.headers_mut().insert(name, value.parse().unwrap());
            }
            Ok(response)
        };
        Session::new(tokio_tungstenite::accept_hdr_async(stream, answer).await.unwrap())
    }

    pub async fn accept_silently(&self) -> (Session, NodeReport) {
        let mut session = self.handshake().await;
        let AgentMessage::Report(report) = session.next().await else { panic!("a report must come first") };
        (session, report)
    }
}

/// It answers pings while the test is busy with something else.
pub struct Session {
    sink: SplitSink<WebSocketStream<TcpStream>, Message>,
    heard: mpsc::UnboundedReceiver<AgentMessage>,
    reader: JoinHandle<()>,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

impl Session {
    fn new(socket: WebSocketStream<TcpStream>) -> Self {
        let ((sink, mut stream), (messages, heard)) = (socket.split(), mpsc::unbounded_channel());
        let reader = tokio::spawn(async move {
            while let Some(Ok(message)) = stream.next().await {
                if let Message::Text(text) = message {
                    match serde_json::from_str(&text).unwrap() {
                        // It comes at any time, and the doctor's tests cover it.
                        AgentMessage::Health(_) => {}
                        message => _ = messages.send(message),
                    }
                }
            }
        });
        Self { sink, heard, reader }
    }

    pub fn skip_backlog(&mut self) {
        while self.heard.try_recv().is_ok() {}
    }

    pub async fn plan(&mut self, server: &Server, peers: BTreeSet<Peer>) {
        let controllers = vec![SocketAddr::from(([0, 0, 0, 0], server.controller_port()))];
        let plan = NodePlan { controllers, peers, ..NodePlan::default() };
        self.send(&serde_json::to_string(&ServerMessage::Plan(plan)).unwrap()).await;
    }

    pub async fn send(&mut self, text: &str) {
        // Tests search the log for what the agent puts there.
        self.sink.send(Message::text(text)).with_subscriber(Dispatch::none()).await.unwrap();
    }

    /// `None` once the agent has hung up.
    pub async fn try_next(&mut self) -> Option<AgentMessage> {
        soon(self.heard.recv()).await
    }

    pub async fn next(&mut self) -> AgentMessage {
        self.try_next().await.expect("the agent has hung up")
    }

    pub async fn report_where(&mut self, holds: impl Fn(&NodeReport) -> bool) -> NodeReport {
        soon(async {
            loop {
                match self.next().await {
                    AgentMessage::Report(report) if holds(&report) => return report,
                    _ => {}
                }
            }
        })
        .await
    }
}
