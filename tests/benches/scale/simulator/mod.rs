//! Simulated nodes. Each joins with a token, and has an agent and three bridges that speak the real
//! protocols over mutual TLS on loopback. They keep what they are sent, and forward nothing.

mod agent;
mod identity;
mod switch;
mod table;

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use deuteron_protocol::{
    Attachment, Bridge, BridgeReport, DatapathId, NodePortInfo, NodeReport, Peer, SwitchPort,
};
use deuteron_tests::Api;
use deuteron_tls::ClientTls;
use deuteron_topology::{Capabilities, Datapath, NodeFacts, TunnelType};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use table::Table;

const BRIDGES: [&str; 3] = ["br-int", "br-tun", "br-ex"];
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const LOSSES_TO_A_LINE: usize = 500;
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// What all nodes have seen.
#[derive(Default)]
pub struct Counts {
    /// Flows and meters added or deleted.
    pub edits: AtomicUsize,
    /// Connected bridges whose flows the controller has read.
    pub bridges_read: AtomicUsize,
    /// Connections that were made, and broke.
    pub losses: AtomicUsize,
}

struct Node {
    server: SocketAddr,
    tls: ClientTls,
    /// What OVSDB would hold. The agent and the bridges both follow it.
    state: watch::Sender<NodeReport>,
    tables: [Mutex<Table>; BRIDGES.len()],
    /// What the agent was told on its present connection, as it came.
    told: Mutex<Vec<String>>,
    counts: Arc<Counts>,
}

pub struct Simulator {
    pub counts: Arc<Counts>,
    nodes: Vec<Arc<Node>>,
    tasks: Vec<JoinHandle<()>>,
    runtime: Runtime,
    _keys: TempDir,
}

pub fn host_name(number: usize) -> String {
    format!("sim{number}")
}

impl Simulator {
    /// The first `gateways` nodes offer to be gateways. All are on `physnet1`.
    pub fn join(api: &Api, nodes: usize, gateways: usize) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (keys, counts) = (tempfile::tempdir().unwrap(), Arc::<Counts>::default());
        let directions: NodePortInfo = serde_json::from_value(api.get("/deuteron/v1/directions")).unwrap();
        let authority = keys.path().join("authority.pem");
        std::fs::write(&authority, directions.authority.unwrap()).unwrap();
        let node = |number: usize| {
            let state = bare_node(number, number < gateways);
            let tls = runtime.block_on(identity::join(
                api.join_token(&state.host),
                &state.host,
                directions.address,
                &authority,
            ));
            let (state, (tables, told)) = (watch::Sender::new(state), Default::default());
            Arc::new(Node { server: directions.address, tls, state, tables, told, counts: counts.clone() })
        };
        let nodes = crate::in_parallel(0..nodes, node);
        Self { counts, nodes, tasks: Vec::new(), runtime, _keys: keys }
    }

    pub fn bridges(&self) -> usize {
        self.nodes.len() * BRIDGES.len()
    }

    /// Makes every connection at once.
    pub fn connect(&mut self) {
        for node in &self.nodes {
            self.tasks.push(self.runtime.spawn(persist(node.clone(), agent::run)));
            for bridge in 0..BRIDGES.len() {
                self.tasks
                    .push(self.runtime.spawn(persist(node.clone(), move |node| switch::run(node, bridge))));
            }
        }
    }

    pub fn disconnect(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
        self.tasks
            .drain(..)
            .for_each(|task| assert!(self.runtime.block_on(task).unwrap_err().is_cancelled()));
        self.counts.bridges_read.store(0, Ordering::Relaxed);
    }

    pub fn wipe(&self) {
        self.nodes.iter().flat_map(|node| &node.tables).for_each(|table| table.lock().unwrap().clear());
    }

    /// Gives each port an interface on br-int.
    pub fn plug<'a>(&self, node: usize, ports: impl IntoIterator<Item = &'a str>) {
        self.nodes[node].state.send_modify(|state| {
            for port in ports {
                add_port(&mut state.bridges[0], Attachment::Guest(port.parse().unwrap()));
            }
        });
    }

    /// Whether each agent has been told of exactly the ports that are plugged into its node.
    pub fn agents_know_their_guests(&self) -> bool {
        self.nodes.iter().all(|node| agent::knows_its_guests(node))
    }

    /// For each node, and whether it is a gateway.
    pub fn flow_counts(&self) -> impl Iterator<Item = (usize, bool)> {
        let flows = |node: &Node| node.tables.iter().map(|table| table.lock().unwrap().flow_count()).sum();
        self.nodes.iter().map(move |node| (flows(node), node.state.borrow().facts.gateway))
    }
}

async fn persist<F: Future<Output = anyhow::Result<()>> + Send>(
    node: Arc<Node>,
    run: impl Fn(Arc<Node>) -> F,
) {
    loop {
        let is_too_early = |error: &io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        if let Err(error) = run(node.clone()).await
            && !error.downcast_ref().is_some_and(is_too_early)
        {
            let earlier = node.counts.losses.fetch_add(1, Ordering::Relaxed);
            if earlier.is_multiple_of(LOSSES_TO_A_LINE) {
                eprintln!("{} will connect again: {error:#}", node.state.borrow().host);
            }
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

fn bare_node(number: usize, gateway: bool) -> NodeReport {
    let physical = || Bridge::Physical("physnet1".into());
    let layout = [
        (
            Bridge::Integration,
            vec![Attachment::Patch(Bridge::Tunnel), Attachment::Patch(physical()), Attachment::Service],
        ),
        (Bridge::Tunnel, vec![Attachment::Patch(Bridge::Integration), Attachment::Tunnel(TunnelType::Vxlan)]),
        (physical(), vec![Attachment::Patch(Bridge::Integration)]),
    ];
    let bridges = layout.into_iter().enumerate().map(|(index, (role, attachments))| {
        let datapath_id = DatapathId((0x51 << 56) + (number * BRIDGES.len() + index) as u64);
        let mut bridge = BridgeReport { role, name: BRIDGES[index].into(), datapath_id, ports: Vec::new() };
        attachments.into_iter().for_each(|attachment| add_port(&mut bridge, attachment));
        bridge
    });
    let facts = NodeFacts {
        local_ip: Some(Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number as u32).into()),
        tunnel_types: [TunnelType::Vxlan].into(),
        vxlan_udp_port: NodeFacts::default_vxlan_port(),
        bridge_mappings: [("physnet1".into(), BRIDGES[2].into())].into(),
        integration_bridge: BRIDGES[0].into(),
        datapath: Datapath::System,
        gateway,
        availability_zone: NodeFacts::default_zone(),
        capabilities: Capabilities { serves_dhcp: true, ..Capabilities::default() },
    };
    NodeReport {
        host: host_name(number),
        facts,
        bridges: bridges.collect(),
        log_position: None,
        throttles: Vec::new(),
        full_slots: BTreeSet::new(),
    }
}

fn add_port(bridge: &mut BridgeReport, attachment: Attachment) {
    let ofport = bridge.ports.len() as u32 + 1;
    bridge.ports.push(SwitchPort { name: format!("port{ofport}"), ofport, attachment });
}

/// No node ever leaves, so peers are only added. Says whether any was.
fn add_peers(state: &mut NodeReport, peers: BTreeSet<Peer>) -> bool {
    let tunnels = &mut state.bridges[1];
    let present: BTreeSet<_> = tunnels.ports.iter().map(|port| port.attachment.clone()).collect();
    let wanted = peers.into_iter().map(|Peer { address, kind }| Attachment::Peer { address, kind });
    wanted.filter(|peer| !present.contains(peer)).for_each(|peer| add_port(tunnels, peer));
    tunnels.ports.len() > present.len()
}
