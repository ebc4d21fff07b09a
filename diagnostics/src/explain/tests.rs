use deuteron_ofcontroller::pipeline::{Drop, Table, register, resubmit};
use deuteron_topology::{Key, Meta, SecurityGroup};

use super::*;

fn explainer(bridge: Bridge) -> (Explainer, SecurityGroup) {
    let meta = Meta { name: "web".into(), ..Meta::default() };
    let group = serde_json::json!({"id": Id::<SecurityGroup>::NIL, "meta": meta, "key": 7, "stateful": true});
    let group: SecurityGroup = serde_json::from_value(group).unwrap();
    let mut model = Model::default();
    model.put(group.clone()).unwrap();
    let service = SwitchPort { name: "service".into(), ofport: 3, attachment: Attachment::Service };
    (Explainer::new(&[], model, Id::NIL, bridge, &[service]), group)
}

#[test]
fn tables_registers_ports_and_the_record_are_named() {
    let (explainer, group) = explainer(Bridge::Integration);
    let matches: Match =
        "in_port=3,tcp,tp_dst=22,reg7=0x0a000000/0xff000000,reg15=0x80000000/0x80000000".parse().unwrap();
    let flow = Flow {
        cookie: Cookie::naming(&group).0,
        actions: [
            [Action::load(register::NEIGHBOUR_FLAGS, 1u8), resubmit(Table::AclPass)],
            Drop::NoRule.actions(),
        ]
        .concat(),
        ..Flow::new(Table::Rules.into(), 100, matches.bits(register::GROUP, Key(7)))
    };
    assert_eq!(
        explainer.explain(&flow).to_string(),
        "table Rules, for security_group web (00000000-0000-0000-0000-000000000000)\n\
         when from the service namespace, GROUP=security_group web, ADDRESS4=10.0.0.0/8, tcp,reg15=0x80000000/0x80000000,tp_dst=22\n\
         then MAC_FOUND=1, MAC_STATIC=0, run AclPass, REASON=NoRule, run Drop"
    );
}

#[test]
fn each_bridge_has_its_own_names_and_a_stranger_has_none() {
    let flow = "table=1,reg0=0x4/0x4,actions=set_field:0->pkt_mark,resubmit(,200),output:9".parse().unwrap();
    assert_eq!(
        explainer(Bridge::Tunnel).0.explain(&flow).to_string(),
        "table Decapsulate, caused by no record\nwhen IS_GATEWAY=1\nthen clear the mark, run 200, output:9"
    );
}
