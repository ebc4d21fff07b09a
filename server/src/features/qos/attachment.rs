//! The `qos_policy_id` of networks, ports and floating IPs.

use deuteron_topology::features::qos::{MinimumBandwidth, MinimumPacketRate, QosPolicy, QosRule, RuleType};
use deuteron_topology::{Attached, FloatingIp, Id, Model, Network, Port, Record};

use crate::ApiError;
use crate::resource::{Attribute, Field, Input, Registry, Result, Scalar, Transaction, parse};

pub(super) const POLICY_ID: Field<Option<Id<QosPolicy>>> = Field::new("qos_policy_id", parse::optional_id);

pub(super) fn register(registry: &mut Registry) {
    allow_policy_on::<Network>(registry);
    allow_policy_on::<Port>(registry);
    allow_policy_on::<FloatingIp>(registry);
    show_inherited(registry, |port: &Port| port.network);
    show_inherited(registry, |ip: &FloatingIp| ip.network);
    registry.extend::<Network>().before_create(|tx, network, input| {
        if !input.has(POLICY_ID) && !tx.is_importing() {
            let default = tx.referrers::<QosPolicy>(QosPolicy::default_of(&network.meta.project_id)).pop();
            network.attached.set(default);
        }
        network.attached.get().map_or(Ok(()), |policy| check_applicable(tx, policy, network))
    });
}

/// What can have a policy.
trait QosTarget: Record {
    fn attached(&self) -> &Attached;
    fn attached_mut(&mut self) -> &mut Attached;
    /// Whether its traffic leaves the node on a provider network, where bandwidth can be reserved for it.
    fn is_on_provider_network(&self, model: &Model) -> bool;
}

macro_rules! policy_targets {
    ($($record:ty: $is_on_provider_network:expr;)+) => {$(
        impl QosTarget for $record {
            fn attached(&self) -> &Attached {
                &self.attached
            }

            fn attached_mut(&mut self) -> &mut Attached {
                &mut self.attached
            }

            fn is_on_provider_network(&self, model: &Model) -> bool {
                let is_on_provider_network: fn(&Self, &Model) -> bool = $is_on_provider_network;
                is_on_provider_network(self, model)
            }
        }
    )+};
}

policy_targets! {
    Network: |network, _| network.is_provider();
    Port: |port, model| model.get(port.network).is_some_and(Network::is_provider);
    FloatingIp: |_, _| false;
}

fn allow_policy_on<R: QosTarget>(registry: &mut Registry) {
    let shown = Attribute::<R>::input(POLICY_ID).shown(|it, _| it.attached().get::<QosPolicy>().into());
    registry
        .extend::<R>()
        .attributes([shown.reference::<QosPolicy>()])
        .before_create(|tx, record, input| set_policy(tx, record, input))
        .before_update(|tx, _, record, input| set_policy(tx, record, input));
    registry
        .extend::<QosPolicy>()
        .before_delete(|tx, policy| tx.require_no::<R>(policy.id, "QosPolicyInUse"));
    check_users::<R, MinimumBandwidth>(registry);
    check_users::<R, MinimumPacketRate>(registry);
}

fn check_users<R: QosTarget, T: RuleType>(registry: &mut Registry) {
    registry.extend::<QosRule<T>>().created(|tx, rule| {
        tx.model().referrers::<R>(rule.policy).try_for_each(|user| check_applicable(tx, rule.policy, user))
    });
}

fn show_inherited<R: Record>(registry: &mut Registry, network: fn(&R) -> Id<Network>) {
    let inherited = Attribute::derived("qos_network_policy_id", move |record, model| {
        model.get(network(record)).and_then(|network| network.attached.get::<QosPolicy>()).into()
    });
    registry.extend::<R>().attributes([inherited.searchable(Scalar::Id)]);
}

fn set_policy<R: QosTarget>(tx: &Transaction, record: &mut R, input: &Input) -> Result<()> {
    let old = record.attached().get::<QosPolicy>();
    let Some(&new) = input.get(POLICY_ID).filter(|&&new| new != old) else { return Ok(()) };
    if old.is_some_and(|old| tx.find(old).is_err()) {
        return Err(ApiError::forbidden(
            "An admin has set this QoS policy, and only an admin can take it off.",
        ));
    }
    if let Some(new) = new {
        tx.find(new)?;
        check_applicable(tx, new, record)?;
    }
    record.attached_mut().set(new);
    Ok(())
}

/// A shared policy's users may be other projects' records, whose ids the caller must not learn.
pub(super) fn describe_for_caller<R: Record>(tx: &Transaction, id: Id<R>) -> String {
    let kind = R::KIND.name;
    if tx.find(id).is_ok() { format!("{kind} {id}") } else { format!("a {kind}") }
}

fn check_applicable<R: QosTarget>(tx: &Transaction, policy: Id<QosPolicy>, user: &R) -> Result<()> {
    let model = tx.model();
    let port = (user as &dyn std::any::Any).downcast_ref::<Port>();
    let reason = if port.is_some_and(|port| port.role().is_distributed()) {
        "the ports of routers, floating IPs and DHCP are on no one node"
    } else if model.referrers::<QosRule<MinimumBandwidth>>(policy).next().is_some()
        && !user.is_on_provider_network(model)
    {
        "a minimum bandwidth holds only for ports of flat and VLAN networks"
    } else if R::KIND == FloatingIp::KIND
        && model.referrers::<QosRule<MinimumPacketRate>>(policy).next().is_some()
    {
        "a minimum packet rate is reserved only for ports"
    } else {
        return Ok(());
    };
    let user = describe_for_caller(tx, user.id());
    let message = format_args!("The policy cannot take effect on {user}: {reason}.");
    Err(ApiError::conflict("QosRuleNotSupported", message))
}
