//! Actions to bytes, each in a form that the switch dumps unchanged.

use bytes::{BufMut, BytesMut};

use super::{Action, Controller, controller_property, nicira, standard};
use crate::error::require;
use crate::table::check_table;
use crate::wire::{Encoded, NICIRA, Writer};
use crate::{Field, FieldMatch, Subfield, VLAN_PRESENT, port};

pub fn put_actions(actions: &[Action], out: &mut BytesMut) -> Encoded {
    actions.iter().try_for_each(|action| put_action(action, out))
}

fn put_action(action: &Action, out: &mut BytesMut) -> Encoded {
    match *action {
        Action::Output(to) => out.record(standard::OUTPUT, |out| {
            port::narrow(to)?;
            out.put_u32(to);
            out.put_u16(if to == port::CONTROLLER { u16::MAX } else { 0 });
            out.zeros(6);
            Ok(())
        }),
        Action::Group(id) => plain(standard::GROUP, &id.to_be_bytes(), out),
        Action::SetQueue(id) => plain(standard::SET_QUEUE, &id.to_be_bytes(), out),
        Action::PushVlan(ethertype) => plain(standard::PUSH_VLAN, &ethertype.to_be_bytes(), out),
        Action::PopVlan => plain(standard::POP_VLAN, &[], out),
        Action::DecTtl => plain(standard::DEC_TTL, &[], out),
        Action::SetField { field, value, mask } => set_field(FieldMatch { field, value, mask }, out),
        Action::OutputReg(src) => extension(nicira::OUTPUT_REG, out, |out| {
            src.put_range(out)?;
            src.put_header(out)?;
            out.put_u16(u16::MAX);
            Ok(())
        }),
        Action::Move { src, dst } => extension(nicira::MOVE, out, |out| {
            require!(
                src.bits == dst.bits,
                "cannot move {} bits of {} into {} bits of {}",
                src.bits,
                src.field.name(),
                dst.bits,
                dst.field.name()
            );
            for number in [src.bits, src.offset, dst.offset] {
                out.put_u16(number.into());
            }
            src.put_header(out)?;
            dst.put_header(out)
        }),
        Action::StackPush(subfield) => stack(nicira::STACK_PUSH, subfield, out),
        Action::StackPop(subfield) => stack(nicira::STACK_POP, subfield, out),
        Action::Resubmit(table) => resubmit(nicira::RESUBMIT, table, out),
        Action::ResubmitCt(table) => resubmit(nicira::RESUBMIT_CT, table, out),
        Action::Clone(ref actions) => extension(nicira::CLONE, out, |out| {
            out.zeros(6);
            put_actions(actions, out)
        }),
        Action::Ct(ref ct) => extension(nicira::CT, out, |out| {
            ct.put_options(out)?;
            put_actions(&ct.actions, out)
        }),
        Action::Nat(ref nat) => extension(nicira::NAT, out, |out| nat.put(out)),
        Action::OutputTruncated { port, max_len } => extension(nicira::OUTPUT_TRUNC, out, |out| {
            out.put_u16(crate::port::narrow(port)?);
            out.put_u32(max_len);
            Ok(())
        }),
        Action::CtClear => extension(nicira::CT_CLEAR, out, |_| Ok(())),
        Action::Exit => extension(nicira::EXIT, out, |_| Ok(())),
        Action::Controller(ref to) => extension(nicira::CONTROLLER2, out, |out| controller(to, out)),
        Action::CheckPktLarger { length, dst } => extension(nicira::CHECK_PKT_LARGER, out, |out| {
            require!(dst.bits == 1, "check_pkt_larger writes one bit, not {}", dst.bits);
            out.put_u16(length);
            out.put_u16(dst.offset.into());
            dst.put_header(out)
        }),
        Action::Multipath(ref multipath) => extension(nicira::MULTIPATH, out, |out| multipath.put(out)),
        Action::BundleLoad(ref bundle) => extension(nicira::BUNDLE_LOAD, out, |out| bundle.put(out)),
        Action::Learn(ref learn) => {
            extension(if learn.is_extended() { nicira::LEARN2 } else { nicira::LEARN }, out, |out| {
                learn.put(out)
            })
        }
        Action::Conjunction { id, clause, clauses } => extension(nicira::CONJUNCTION, out, |out| {
            require!((2..=64).contains(&clauses), "a conjunction has 2 to 64 clauses, not {clauses}");
            require!((1..=clauses).contains(&clause), "clause {clause} is not between 1 and {clauses}");
            out.put_slice(&[clause - 1, clauses]);
            out.put_u32(id);
            Ok(())
        }),
        Action::Note(ref data) => extension(nicira::NOTE, out, |out| {
            out.put_slice(data);
            Ok(())
        }),
        Action::Unknown(ref bytes) => {
            let stated = bytes.get(2..4).map(|length| usize::from(length[0]) << 8 | usize::from(length[1]));
            require!(
                stated == Some(bytes.len()) && bytes.len() % 8 == 0,
                "an unknown action must state its length, a multiple of 8"
            );
            out.put_slice(bytes);
            Ok(())
        }
    }
}

fn plain(kind: u16, content: &[u8], out: &mut BytesMut) -> Encoded {
    out.record(kind, |out| {
        out.put_slice(content);
        Ok(())
    })
}

fn extension(subtype: u16, out: &mut BytesMut, content: impl FnOnce(&mut BytesMut) -> Encoded) -> Encoded {
    out.record(standard::EXPERIMENTER, |out| {
        out.put_u32(NICIRA);
        out.put_u16(subtype);
        content(out)
    })
}

fn set_field(entry: FieldMatch, out: &mut BytesMut) -> Encoded {
    entry.check()?;
    let spec = entry.field.spec();
    if !entry.is_exact() {
        // OpenFlow 1.3 has no masked set-field, and the older load action comes back in pieces.
        return extension(nicira::LOAD2, out, |out| {
            entry.put(spec.nxm, out);
            Ok(())
        });
    }
    out.record(standard::SET_FIELD, |out| {
        match entry.field {
            Field::InPort => drop(port::narrow(entry.value as u32)?),
            Field::VlanVid => require!(
                entry.value & u128::from(VLAN_PRESENT) != 0,
                "to set vlan_vid, add the present bit, 0x1000"
            ),
            _ => {}
        }
        // Only the 16-bit form of the input port is writable.
        entry.put(if entry.field == Field::InPort { spec.nxm } else { spec.oxm }, out);
        Ok(())
    })
}

fn stack(subtype: u16, subfield: Subfield, out: &mut BytesMut) -> Encoded {
    extension(subtype, out, |out| {
        out.put_u16(subfield.offset.into());
        subfield.put_header(out)?;
        out.put_u16(subfield.bits.into());
        Ok(())
    })
}

fn resubmit(subtype: u16, table: u8, out: &mut BytesMut) -> Encoded {
    check_table(table)?;
    extension(subtype, out, |out| {
        out.put_u16(port::IN_PORT as u16);
        out.put_u8(table);
        Ok(())
    })
}

fn controller(controller: &Controller, out: &mut BytesMut) -> Encoded {
    out.zeros(6);
    if controller.max_len != u16::MAX {
        out.property(controller_property::MAX_LEN, &(u32::from(controller.max_len) << 16).to_be_bytes())?;
    }
    if !controller.userdata.is_empty() {
        out.property(controller_property::USERDATA, &controller.userdata)?;
    }
    if controller.pause {
        out.property(controller_property::PAUSE, &[])?;
    }
    if let Some(id) = controller.meter_id {
        require!(id != 0, "meter ids start at 1");
        out.property(controller_property::METER_ID, &id.to_be_bytes())?;
    }
    Ok(())
}
