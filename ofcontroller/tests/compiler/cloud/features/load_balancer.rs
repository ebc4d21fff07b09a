//! Random load balancers. A part's number says whose it is.

use deuteron_topology::features::load_balancer::*;

use super::super::*;

pub const BALANCERS: u8 = 2;
/// Each balancer has one of each of these, and a listener for it.
const PROTOCOLS: [BalancedProtocol; 3] =
    [BalancedProtocol::Tcp, BalancedProtocol::Udp, BalancedProtocol::Http];
const POOLS: u8 = BALANCERS * PROTOCOLS.len() as u8;
const LISTENERS: u8 = POOLS;
const FIRST_VIP_PORT: u8 = 30;
const FIRST_APPLIANCE_PORT: u8 = 40;
/// After those of the forwardings.
const FIRST_FLOATING_IP: u8 = FLOATING_IPS + 2;

fn protocol_of(part: u8) -> BalancedProtocol {
    PROTOCOLS[usize::from(part / BALANCERS)]
}

fn family_of(part: u8) -> Family {
    Family::BOTH[usize::from(part % BALANCERS)]
}

pub struct LoadBalancers;

impl Feature for LoadBalancers {
    fn makers(&self) -> &[(u8, Maker)] {
        &[
            (BALANCERS, Cloud::balancer),
            (POOLS, Cloud::member_pool),
            (3 * POOLS, Cloud::member),
            (LISTENERS, Cloud::listener),
            (BALANCERS, Cloud::monitor),
            (BALANCERS, Cloud::l7_policy),
            (BALANCERS, Cloud::balancer_appliance),
            (BALANCERS, Cloud::balancer_floating_ip),
        ]
    }

    fn enlarge(&self, model: &mut Model, record: &Stored, rng: &mut StdRng) -> Option<()> {
        let mut listener = record.downcast::<Listener>()?.clone();
        listener.allowed_cidrs.as_mut()?.extend(enlarge::scattered_prefixes(rng));
        model.put(listener).ok()
    }
}

impl Cloud {
    fn balancer(&mut self, number: u8) -> Option<()> {
        let (network, family) = (self.pick(number, &[1, 2])?, family_of(number));
        let (subnet, address) =
            (subnet_id(network, family), address(network, family, 10 + FIRST_VIP_PORT + number));
        let mut port = self.port(FIRST_VIP_PORT + number, network);
        port.fixed_ips = vec![FixedIp { subnet_id: subnet, ip_address: address }];
        port.attached.set(Some(id::<LoadBalancer>(number)));
        let balancer = LoadBalancer {
            id: id(number),
            meta: Meta::default(),
            key: key(number),
            admin_state_up: self.mostly(),
            provider: String::new(),
            network: port.network,
            subnet,
            address,
            port: port.id,
            owns_port: true,
        };
        self.put(port)?;
        self.put(balancer)
    }

    fn member_pool(&mut self, number: u8) -> Option<()> {
        let by_source = Persistence { kind: PersistenceKind::SourceIp, cookie_name: None };
        let pool = Pool {
            id: id(number),
            meta: Meta::default(),
            balancer: id(number % BALANCERS),
            admin_state_up: self.mostly(),
            protocol: protocol_of(number),
            algorithm: self.pick(number, &[Algorithm::SourceIpPort, Algorithm::SourceIp])?,
            persistence: self.pick(number, &[None, None, Some(by_source)])?,
        };
        self.put(pool)
    }

    fn member(&mut self, number: u8) -> Option<()> {
        let (pool, family) = (number % POOLS, family_of(number));
        let guests = (0..GUESTS).filter_map(|guest| self.model.get::<Port>(id(guest)));
        let mut places: Vec<_> = guests.flat_map(|port| port.fixed_ips.clone()).collect();
        places.retain(|place| place.ip_address.is_ipv4() == (family == Family::V4));
        let place = self.pick(number / POOLS, &places)?;
        let member = Member {
            id: id(number),
            meta: Meta::default(),
            balancer: id(number % BALANCERS),
            pool: id(pool),
            admin_state_up: self.mostly(),
            address: place.ip_address,
            port: 8000 + u16::from(number / POOLS),
            subnet: self.mostly().then_some(place.subnet_id),
            weight: self.pick(number / POOLS, &[1, 3, 1, 0])?,
            backup: !self.mostly(),
            monitor_address: None,
            monitor_port: None,
            is_healthy: self.pick(number / POOLS, &[None, Some(true), Some(true), Some(false)])?,
        };
        self.put(member)
    }

    fn listener(&mut self, number: u8) -> Option<()> {
        let allowed = vec![self.prefix(family_of(number)).trunc()];
        let listener = Listener {
            id: id(number),
            meta: Meta::default(),
            key: key(number),
            balancer: id(number % BALANCERS),
            admin_state_up: self.mostly(),
            protocol: protocol_of(number),
            port: self.pick(number / BALANCERS, &[443, 53, 80])?,
            default_pool: self.mostly().then(|| id(number)),
            allowed_cidrs: self.pick(number, &[None, None, Some(allowed)])?,
            proxying: ProxyOptions::default(),
        };
        self.put(listener)
    }

    fn monitor(&mut self, number: u8) -> Option<()> {
        let admin_state_up = self.mostly();
        self.put(HealthMonitor {
            id: id(number),
            meta: Meta::default(),
            balancer: id(number),
            pool: id(number),
            admin_state_up,
            check: HealthCheck::Tcp,
            delay: 2,
            timeout: 1,
            max_retries: 1,
            max_retries_down: 1,
            http_method: None,
            url_path: None,
            expected_codes: None,
            is_http_1_1: None,
            domain_name: None,
        })
    }

    fn l7_policy(&mut self, number: u8) -> Option<()> {
        let admin_state_up = self.mostly();
        self.put(L7Policy {
            id: id(number),
            meta: Meta::default(),
            balancer: id(number),
            listener: id(LISTENERS - BALANCERS + number),
            admin_state_up,
            position: 1,
            action: L7Action::Reject,
            redirect_pool: None,
            redirect_url: None,
            redirect_prefix: None,
            redirect_http_code: None,
        })?;
        self.put(L7Rule {
            id: id(number),
            meta: Meta::default(),
            balancer: id(number),
            policy: id(number),
            admin_state_up,
            subject: L7Subject::Path,
            key: None,
            comparison: Comparison::StartsWith,
            value: "/private".into(),
            invert: false,
        })
    }

    fn balancer_appliance(&mut self, number: u8) -> Option<()> {
        let balancer = self.model.get::<LoadBalancer>(id(number))?;
        let (owner, network) = (balancer.id.uuid(), Self::number_of(balancer.network));
        let mut port = self.port(FIRST_APPLIANCE_PORT + number, network);
        if self.mostly() {
            Self::bind(&mut port, FIRST_APPLIANCE_PORT + number, id(self.below(NODES)));
        }
        let appliance = Appliance::new(key(number), owner, HAPROXY, port.id);
        self.put_appliance(appliance, port)
    }

    /// That of a balancer for IPv6 points at nothing.
    fn balancer_floating_ip(&mut self, number: u8) -> Option<()> {
        let balancer = self.model.get::<LoadBalancer>(id(number))?;
        let target = match (balancer.address, self.router_on(balancer.network)) {
            (IpAddr::V4(address), Some(router)) => {
                Some(FloatingTarget { port: balancer.port, address, router })
            }
            _ => None,
        };
        let target = target.filter(|_| self.mostly());
        self.put_floating_ip(FIRST_FLOATING_IP + number, target, Attached::default())
    }
}
