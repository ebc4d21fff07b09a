//! What a rule may read. Every read is noted, so a fragment is recomputed exactly when
//! something that it read has changed, and no rule needs a change handler of its own.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{
    Dependency, Id, Kind, Link, Node, Port, Record, RecordRef, Scope, Settings, Stored, TunnelType,
};

use super::Compiler;

#[derive(Clone, Copy, Hash)]
pub(super) enum Read<'a> {
    Record(RecordRef),
    /// Which records point at something, and what they hold.
    Referrers(Kind, Link),
    Causes(Dependency),
    Needers(Scope),
    /// Whether a node holds what a type of record has in common.
    Holds(Id<Node>, Scope),
    Plug(Id<Node>, Id<Port>),
    /// One of a bridge's other ports, or with `None` all of them.
    Link(Id<Node>, &'a Bridge, Option<&'a Attachment>),
}

/// A [`Read`] in few bytes. Two that collide only cause a needless recomputation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Input(pub u64);

impl Input {
    /// The low bits, which are zero.
    pub const SPARE: u64 = (1 << 28) - 1;
}

impl From<Read<'_>> for Input {
    fn from(read: Read) -> Self {
        static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
        Self(HASHER.hash_one(read) & !Self::SPARE)
    }
}

pub struct View<'a> {
    pub settings: &'a Settings,
    compiler: &'a Compiler,
    inputs: RefCell<Vec<Input>>,
}

impl<'a> View<'a> {
    pub(super) fn new(compiler: &'a Compiler) -> Self {
        Self { settings: &compiler.settings, compiler, inputs: RefCell::default() }
    }

    pub(super) fn into_inputs(self) -> Arc<[Input]> {
        let mut inputs = self.inputs.into_inner();
        inputs.sort_unstable();
        inputs.dedup();
        inputs.into()
    }

    fn note(&self, read: Read) {
        self.inputs.borrow_mut().push(read.into());
    }

    pub fn get<T: Record>(&self, id: Id<T>) -> Option<&'a T> {
        self.stored(id.into())?.downcast()
    }

    pub(super) fn stored(&self, record: RecordRef) -> Option<&'a Stored> {
        self.note(Read::Record(record));
        self.compiler.records.find(&record)
    }

    /// Any change to any of them recomputes the reader, so keep this for short lists.
    pub fn referrers<T: Record>(&self, target: impl Into<Link>) -> Vec<&'a T> {
        let target = target.into();
        self.note(Read::Referrers(T::KIND, target));
        let referrers = self.compiler.model.referrer_refs(T::KIND, target);
        referrers.filter_map(|record| self.compiler.records.find(&record)?.downcast()).collect()
    }

    /// The first of those, without a look at the others.
    pub fn first_referrer<T: Record>(&self, target: impl Into<Link>) -> Option<&'a T> {
        let target = target.into();
        self.note(Read::Referrers(T::KIND, target));
        self.compiler.records.find(&self.compiler.model.referrer_refs(T::KIND, target).next()?)?.downcast()
    }

    /// The ports on `node` that need `scope` themselves.
    pub fn local_ports(&self, node: Id<Node>, scope: Scope) -> Vec<&'a Port> {
        let need = Dependency { holder: Scope::of(node), needed: scope };
        self.note(Read::Causes(need));
        self.compiler.graph.causes(need).filter_map(|cause| self.get(cause.id()?)).collect()
    }

    /// Whether `node` needs `scope` itself, and not only by way of another scope.
    pub fn needs(&self, node: Id<Node>, scope: Scope) -> bool {
        let need = Dependency { holder: Scope::of(node), needed: scope };
        self.note(Read::Causes(need));
        self.compiler.graph.causes(need).next().is_some()
    }

    /// The nodes that need `scope` themselves, and not only by way of another scope.
    pub fn needing_nodes(&self, scope: Scope) -> Vec<&'a Node> {
        self.note(Read::Needers(scope));
        let mut nodes: Vec<&Node> =
            self.compiler.graph.needers(scope).filter_map(|node| self.get(node.id()?)).collect();
        nodes.sort_by_key(|node| node.key);
        nodes
    }

    /// Unlike reading those that need `scope`, this recomputes the reader only for the first and the last.
    pub fn is_needed(&self, scope: Scope) -> bool {
        self.note(Read::Needers(scope));
        self.compiler.graph.needers(scope).next().is_some()
    }

    /// Whether `node` has to do with any record of this type, among whose needs is [`Scope::common`].
    pub fn has_any<T: Record>(&self, node: Id<Node>) -> bool {
        self.note(Read::Holds(node, Scope::common::<T>()));
        self.compiler.graph.holds(node, Scope::common::<T>())
    }

    /// The OpenFlow number of a guest's interface on br-int.
    pub fn plug(&self, node: Id<Node>, port: Id<Port>) -> Option<u32> {
        self.note(Read::Plug(node, port));
        self.compiler.wirings.plug(node, port)
    }

    /// What the node's agent wants metered on a guest's interface.
    pub fn throttles(&self, node: Id<Node>, port: Id<Port>) -> &'a [deuteron_protocol::Throttle] {
        self.note(Read::Plug(node, port));
        self.compiler.wirings.throttles(node, port)
    }

    /// A bridge's ports other than guests'. Only flows of that same bridge may depend on them:
    /// each bridge is programmed as soon as its own ports are known.
    pub fn links(&self, node: Id<Node>, bridge: &Bridge) -> Vec<(&'a Attachment, u32)> {
        self.note(Read::Link(node, bridge, None));
        self.compiler.wirings.links(node, bridge).collect()
    }

    /// br-tun's port to the node with this tunnel address.
    pub fn peer(&self, node: Id<Node>, address: IpAddr) -> Option<u32> {
        TunnelType::ALL
            .into_iter()
            .find_map(|kind| self.link(node, &Bridge::Tunnel, &Attachment::Peer { address, kind }))
    }

    pub fn link(&self, node: Id<Node>, bridge: &Bridge, attachment: &Attachment) -> Option<u32> {
        self.note(Read::Link(node, bridge, Some(attachment)));
        self.compiler.wirings.link(node, bridge, attachment)
    }
}
