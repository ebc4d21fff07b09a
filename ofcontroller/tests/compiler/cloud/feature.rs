//! How a feature adds random records to a cloud. Each is fitted to the cloud as it is, so that it yields flows
//! until another change breaks it. What must be unique follows from a record's number.

use super::*;

/// The kinds from this code on belong to features.
const FIRST_FEATURE_KIND: u8 = 20;
/// The ports from this number on share another port's interface.
pub const FIRST_SUBPORT: u8 = 20;
/// Added to the number of an appliance's first port.
const SECOND_INSTANCE: u8 = 4;

/// Makes or changes the record with this number. `None` if the cloud has no place for it now.
pub type Maker = fn(&mut Cloud, u8) -> Option<()>;

pub trait Feature {
    /// Each with the count of numbers that it takes. None may depend on a later one.
    fn makers(&self) -> &[(u8, Maker)];

    /// Makes what the record lists longer, if it is the feature's and its flows count against a quota.
    fn enlarge(&self, _: &mut Model, _: &Stored, _: &mut StdRng) -> Option<()> {
        None
    }

    /// The ports that the feature's agent service would add to this bridge.
    fn switch_ports(&self, _: &Model, _: &Bridge) -> Vec<Attachment> {
        Vec::new()
    }
}

fn makers() -> Vec<(u8, Maker)> {
    features::ALL.iter().flat_map(|feature| feature.makers()).copied().collect()
}

impl Cloud {
    /// Makes, changes or removes one record of a feature's.
    pub fn change_feature(&mut self) {
        if self.below(10) == 0 {
            let kinds = KINDS.iter().filter(|kind| kind.code >= FIRST_FEATURE_KIND);
            let records: Vec<_> = kinds.flat_map(|&kind| self.model.refs(kind)).collect();
            if let Some(&record) = records.choose(&mut self.rng) {
                self.model.remove(record);
            }
        } else {
            let &(count, make) = makers().choose(&mut self.rng).unwrap();
            let number = self.below(count);
            make(self, number);
        }
    }

    pub(super) fn make_every_feature_record(&mut self) {
        for (row, (count, make)) in makers().into_iter().enumerate() {
            for number in 0..count {
                assert!(make(self, number).is_some(), "maker {row} has no place for its record {number}");
            }
        }
    }

    /// In an orderly cloud, records take the choices in turn, so that each is there.
    pub(super) fn pick<T: Clone>(&mut self, turn: u8, choices: &[T]) -> Option<T> {
        let index = usize::from(turn).checked_rem(choices.len())?;
        if self.is_orderly { Some(choices[index].clone()) } else { choices.choose(&mut self.rng).cloned() }
    }

    pub(super) fn put<T: Record>(&mut self, record: T) -> Option<()> {
        self.model.put(record).ok()
    }

    /// A slot that only the port of this number takes.
    pub(super) fn bind(port: &mut Port, number: u8, node: Id<Node>) {
        port.binding.node_binding = Some(NodeBinding { node, slot: 100 + u16::from(number) });
    }

    pub(super) fn number_of(network: Id<Network>) -> u8 {
        (0..NETWORKS).find(|&number| id(number) == network).unwrap()
    }

    pub(super) fn router_on(&self, network: Id<Network>) -> Option<Id<Router>> {
        self.model.referrers::<Port>(Router::interfaces_on(network)).find_map(Port::interface_of)
    }

    pub(super) fn put_floating_ip(
        &mut self,
        number: u8,
        target: Option<FloatingTarget>,
        attached: Attached,
    ) -> Option<()> {
        let own = self.port(floating_port(number), EXTERNAL);
        let (own_port, device_id) = (own.id, id::<FloatingIp>(number).to_string());
        self.put(Port { device_owner: FloatingIp::PORT_OWNER.into(), device_id, ..own })?;
        let (network, address) = (id(EXTERNAL), [10, 0, EXTERNAL, 10 + floating_port(number)].into());
        let (id, meta, key) = (id(number), Meta::default(), key(number));
        self.put(FloatingIp { id, meta, key, network, own_port, address, target, attached })
    }

    pub(super) fn attach<T: Record>(&mut self, mut port: Port, number: u8, count: u8) -> Option<()> {
        port.attached.set(self.maybe::<T>(number, count));
        self.put(port)
    }

    pub(super) fn maybe<T: Record>(&mut self, turn: u8, count: u8) -> Option<Id<T>> {
        self.pick(turn, &Vec::from_iter((0..count).map(id))).filter(|_| self.mostly())
    }

    pub(super) fn any_guest(&mut self, turn: u8) -> Option<Port> {
        let numbers = [0, 7, FIRST_SUBPORT].into_iter().chain(1..7);
        let guests: Vec<Port> = numbers.filter_map(|number| self.model.get(id(number)).cloned()).collect();
        self.pick(turn, &guests)
    }

    /// Its port gets an interface at the next rewiring.
    pub(super) fn put_appliance(&mut self, mut appliance: Appliance, mut port: Port) -> Option<()> {
        port.attached.set(Some(appliance.id()));
        if self.mostly() {
            let number = SECOND_INSTANCE + (0..u8::MAX).find(|&number| id(number) == port.id)?;
            let (mut second, steps) = (
                self.port(number, Self::number_of(port.network)),
                [HandoverStep::Starting, HandoverStep::Finishing],
            );
            second.attached = port.attached.clone();
            Self::bind(&mut second, number, id(self.below(NODES)));
            appliance.handover = Some(Handover::new(second.id, self.pick(0, &steps)?));
            self.put(second)?;
        }
        self.put(port)?;
        self.put(appliance)
    }
}
