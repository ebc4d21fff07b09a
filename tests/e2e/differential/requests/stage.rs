//! A project in the lab, the requests that its cases make, and the following of advice.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::sync::atomic::{AtomicU16, Ordering};

use deuteron_tests::calls::Responder;
use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Api, Guest, Host, QUIET, Record, Value, json, merged, wait_for};
use reqwest::Method;

use super::callers::{Caller, Identities, Role};
use super::checks::{self, Observation};
use crate::openstack_client::run_script_as;

/// Every guest answers TCP and UDP there.
pub const SERVED: [u16; 2] = [80, 81];
/// A port that was used before would make a datagram part of an old connection.
static NEXT_UDP_PORT: AtomicU16 = AtomicU16::new(50_000);

#[derive(Clone, Copy, Debug)]
pub enum Traffic {
    Ping,
    Tcp(u16),
    Udp(u16),
}

#[derive(Clone)]
pub struct Request {
    pub sender: Host,
    pub from: String,
    pub to: String,
    pub traffic: Traffic,
    pub source: Option<IpAddr>,
}

impl Request {
    pub fn new(sender: &Guest, to: impl ToString, traffic: Traffic) -> Self {
        let (from, to) = (sender.port.id().into(), to.to_string());
        Self { sender: Host::clone(sender), from, to, traffic, source: None }
    }

    /// The body of `POST /trace`.
    pub fn body(&self) -> Value {
        let (protocol, port) = match self.traffic {
            Traffic::Ping => ("icmp", None),
            Traffic::Tcp(port) => ("tcp", Some(port)),
            Traffic::Udp(port) => ("udp", Some(port)),
        };
        json!({"from": self.from, "to": self.to, "protocol": protocol, "port": port, "source": self.source})
    }

    /// Sends the real packet, and returns the name of the host that answers. Only UDP keeps to `source`.
    fn send(&self, source: IpAddr, destination: IpAddr) -> Option<String> {
        let answer = match self.traffic {
            Traffic::Ping => return self.sender.reaches(destination).then(String::new),
            Traffic::Tcp(port) => {
                return self.sender.fetch((destination, port), "/", &[]).map(|it| it.outcome());
            }
            Traffic::Udp(port) => {
                let own = if port == 68 { 67 } else { NEXT_UDP_PORT.fetch_add(1, Ordering::Relaxed) };
                let link = self.sender.enter(|| nix::net::if_::if_nametoindex("eth0")).unwrap();
                let on_link = |address, port| match address {
                    IpAddr::V6(address) => SocketAddr::from(SocketAddrV6::new(address, port, 0, link)),
                    address => SocketAddr::new(address, port),
                };
                let socket = self.sender.udp(on_link(source, own));
                socket.set_read_timeout(Some(QUIET)).unwrap();
                socket.send_to(b"who\n", on_link(destination, port)).ok()?;
                let mut buffer = [0; 200];
                let length = socket.recv(&mut buffer).ok()?;
                String::from_utf8_lossy(&buffer[..length]).into_owned()
            }
        };
        answer.split(' ').next().map(Into::into)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.body().fmt(out)
    }
}

pub struct Stage<'a> {
    pub site: &'a Site,
    pub project: String,
    callers: [Caller; 3],
    /// Who follows the advice, where the policy lets it.
    mender: Role,
    /// Keeps its guests' names apart from other cases'.
    number: u8,
    /// Each guest's port, by the guest's name.
    ports: RefCell<HashMap<String, String>>,
    responders: RefCell<Vec<Responder>>,
}

impl<'a> Stage<'a> {
    pub fn new(site: &'a Site, identities: &Identities, number: u8, mender: Role) -> Self {
        let (project, callers) = identities.project(site, &format!("case{number}"));
        let (ports, responders) = Default::default();
        Self { site, project, callers, mender, number, ports, responders }
    }

    fn caller(&self, role: Role) -> &Caller {
        &self.callers[role as usize]
    }

    /// The member's, by which a case makes its records.
    pub fn api(&self) -> &Api {
        &self.caller(Role::Member).api
    }

    /// With one subnet, 10.`block`.0.0/24. Cases use the same names, which an admin then finds ambiguous.
    pub fn network(&self, block: u8) -> Record {
        let network = self.api().create("network", json!({"name": format!("net {block}")}));
        self.api().subnet(&network, &format!("10.{block}.0.0/24"), json!({"name": format!("sub {block}")}));
        self.api().show(&network)
    }

    /// With a gateway, and on the first subnet of each of these networks.
    pub fn router(&self, networks: &[&Record]) -> Record {
        let gateway = json!({"network_id": self.site.external.id()});
        let router = self.api().create("router", json!({"name": "edge", "external_gateway_info": gateway}));
        for network in networks {
            self.api().act(&router, "add_router_interface", json!({"subnet_id": network["subnets"][0]}));
        }
        router
    }

    pub fn guest(&self, node: &str, network: &Record, fields: Value) -> Guest {
        self.boot(
            node,
            &self.api().port(network, merged(json!({"name": format!("on {}", &node[4..])}), fields)),
        )
    }

    pub fn boot(&self, node: &str, port: &Record) -> Guest {
        let name = format!("c{}g{}", self.number, self.ports.borrow().len());
        let guest = self.site.boot(&name, node, port);
        self.ports.borrow_mut().insert(name, port.id().into());
        self.responders.borrow_mut().extend(SERVED.map(|port| guest.respond(port)));
        guest
    }

    pub fn port_of(&self, guest: &str) -> Option<String> {
        self.ports.borrow().get(guest).cloned()
    }

    pub fn inbound(&self, to: impl ToString, traffic: Traffic) -> Request {
        Request {
            sender: self.site.outside(),
            from: INTERNET.to_string(),
            to: to.to_string(),
            traffic,
            source: None,
        }
    }

    /// Waits until an admin's trace `is_awaited`, and all callers' traces and the real packet pass every
    /// check. Returns the traces in the order of [`Role`].
    #[track_caller]
    pub fn observe(&self, request: &Request, is_awaited: impl Fn(&Value) -> bool) -> [Value; 3] {
        let mut traces = Default::default();
        let mut complaint = || {
            let ask =
                |it: &Caller| it.api.request(Method::POST, "/deuteron/v1/trace", Some(request.body())).1;
            traces = self.callers.each_ref().map(ask);
            self.complaint(request, &traces, &is_awaited)
        };
        wait_for(|| complaint().map(|text| format!("{request}: {text}")), None::<String>);
        traces
    }

    fn complaint(
        &self,
        request: &Request,
        traces: &[Value; 3],
        is_awaited: impl Fn(&Value) -> bool,
    ) -> Option<String> {
        let admins_trace = &traces[0];
        if !is_awaited(admins_trace) || traces.iter().any(|trace| trace["outcome"].is_null()) {
            let brief = |it: &Value| json!([it["summary"], it["drop"], it["NeutronError"]]).to_string();
            return Some(format!("another answer was awaited than {:#?}", traces.each_ref().map(brief)));
        }
        let address = |end: &str| admins_trace[end]["address"].as_str().unwrap().parse().unwrap();
        let answerer = request.send(address("from"), address("to"));
        self.callers.iter().zip(traces).find_map(|(caller, trace)| {
            let seen = Observation {
                stage: self,
                request,
                caller,
                trace,
                admins_trace,
                answerer: answerer.as_deref(),
            };
            let complaint = checks::ALL.iter().find_map(|check| check(&seen))?;
            Some(format!("{complaint}, but the {:?}'s trace is {trace}", caller.role))
        })
    }

    /// The real packet is answered, and no trace says otherwise.
    #[track_caller]
    pub fn passes(&self, request: &Request) -> [Value; 3] {
        self.observe(request, |trace| trace["delivered"] == true)
    }

    #[track_caller]
    pub fn drops(&self, request: &Request, cause: &str) -> [Value; 3] {
        self.observe(request, |trace| trace["drop"]["cause"] == cause)
    }

    /// Follows the advice for each of these causes in turn, after which the packet passes.
    #[track_caller]
    pub fn mends(&self, request: &Request, causes: &[&str]) {
        causes.iter().for_each(|cause| self.follow(request, cause));
        self.passes(request);
    }

    #[track_caller]
    pub fn follow(&self, request: &Request, cause: &str) {
        self.run(self.mender, &self.drops(request, cause));
    }

    /// As [`mends`](Self::mends), for a drop that a member may do nothing about.
    #[track_caller]
    pub fn needs_an_admin(&self, request: &Request, cause: &str) {
        let traces = self.drops(request, cause);
        let told = &traces[Role::Member as usize]["drop"];
        assert!(
            told["commands"] == json!([]) && told["advice"].as_str().unwrap().contains("operator"),
            "{told}"
        );
        self.run(Role::Admin, &traces);
        self.passes(request);
    }

    #[track_caller]
    fn run(&self, role: Role, traces: &[Value; 3]) {
        let report = &traces[role as usize]["drop"];
        let commands: Vec<_> =
            report["commands"].as_array().unwrap().iter().flat_map(Value::as_str).collect();
        assert!(!commands.is_empty(), "{role:?} gets no command: {report}");
        let (script, before) = (commands.join("\n"), self.records_elsewhere());
        println!("{}\n{script}", report["text"]);
        run_script_as(self.site, &self.caller(role).variables, &script).succeeds();
        assert_eq!(self.records_elsewhere(), before, "a record was made in another project");
    }

    /// The client's searches make default groups, which do not count.
    fn records_elsewhere(&self) -> Vec<String> {
        let kinds = [
            "router",
            "floatingip",
            "security_group",
            "security_group_rule",
            "firewall_policy",
            "firewall_rule",
            "listener",
        ];
        let is_default = |it: &Record| {
            it["name"].as_str().is_some_and(|name| name.starts_with("default"))
                || it["belongs_to_default_sg"] == true && it["remote_ip_prefix"].is_null()
        };
        let all = kinds.into_iter().flat_map(|kind| self.site.api.list(kind));
        all.filter(|it| it["project_id"] != self.project && !is_default(it))
            .map(|it| it.id().into())
            .collect()
    }
}
