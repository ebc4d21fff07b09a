//! Bytes to actions. Whatever a variant cannot hold in full becomes [`Action::Unknown`].

use bytes::Bytes;

use super::{
    Action, BundleLoad, Controller, Ct, Learn, MAX_NESTING, Multipath, Nat, UNSUPPORTED, controller_property,
    nicira, standard,
};
use crate::wire::{Decoded, NICIRA, Reader};
use crate::{FieldMatch, Subfield, oxm, port};

/// Fails only if the list cannot be cut into actions.
pub fn read_actions(reader: Reader) -> Decoded<Vec<Action>> {
    read_nested(reader, 0)
}

fn read_nested(mut reader: Reader, depth: usize) -> Decoded<Vec<Action>> {
    if depth > MAX_NESTING {
        return Err("actions are nested too deeply");
    }
    reader.list(|reader| {
        let record = reader.record(2)?;
        if record.0.len() % 8 != 0 {
            return Err("an action's length is not a multiple of 8");
        }
        Ok(read_action(record, depth).unwrap_or_else(|_| Action::Unknown(Bytes::copy_from_slice(record.0))))
    })
}

fn read_action(mut record: Reader, depth: usize) -> Decoded<Action> {
    let (kind, mut body) = record.property()?;
    Ok(match kind {
        standard::OUTPUT => match (body.u32()?, body.u16()?) {
            (port::CONTROLLER, max_len) if max_len != u16::MAX => {
                Action::Controller(Controller { max_len, ..Controller::default() })
            }
            (to, _) => Action::Output(to),
        },
        standard::GROUP => Action::Group(body.u32()?),
        standard::SET_QUEUE => Action::SetQueue(body.u32()?),
        standard::PUSH_VLAN => Action::PushVlan(body.u16()?),
        standard::POP_VLAN => Action::PopVlan,
        standard::DEC_TTL => Action::DecTtl,
        standard::SET_FIELD => set_field(body)?,
        standard::EXPERIMENTER if body.u32()? == NICIRA => read_extension(body, depth)?,
        _ => return Err(UNSUPPORTED),
    })
}

fn read_extension(mut body: Reader, depth: usize) -> Decoded<Action> {
    Ok(match body.u16()? {
        nicira::LOAD2 => set_field(body)?,
        nicira::LOAD => match Action::load(Subfield::read(&mut body)?, body.u64()?) {
            load @ Action::SetField { field, value, mask }
                if (FieldMatch { field, value, mask }).check().is_ok() =>
            {
                load
            }
            _ => return Err(UNSUPPORTED),
        },
        nicira::MOVE => {
            let (bits, src_offset, dst_offset) = (body.u16()?, body.u16()?, body.u16()?);
            Action::Move {
                src: Subfield::from_wire(body.u32()?, src_offset, bits)?,
                dst: Subfield::from_wire(body.u32()?, dst_offset, bits)?,
            }
        }
        nicira::OUTPUT_REG => match (Subfield::read(&mut body)?, body.u16()?) {
            (src, u16::MAX) => Action::OutputReg(src),
            _ => return Err(UNSUPPORTED),
        },
        nicira::STACK_PUSH => Action::StackPush(stack(body)?),
        nicira::STACK_POP => Action::StackPop(stack(body)?),
        nicira::RESUBMIT => Action::Resubmit(resubmit(body)?),
        nicira::RESUBMIT_CT => Action::ResubmitCt(resubmit(body)?),
        nicira::CLONE => Action::Clone(read_nested(*body.skip(6)?, depth + 1)?),
        nicira::CT => Action::Ct(Ct::read(body, |rest| read_nested(rest, depth + 1))?),
        nicira::NAT => Action::Nat(Nat::read(body)?),
        nicira::OUTPUT_TRUNC => {
            Action::OutputTruncated { port: crate::port::widen(body.u16()?), max_len: body.u32()? }
        }
        nicira::CT_CLEAR => Action::CtClear,
        nicira::CONTROLLER2 => Action::Controller(controller(body)?),
        nicira::CHECK_PKT_LARGER => {
            let (length, offset) = (body.u16()?, body.u16()?);
            Action::CheckPktLarger { length, dst: Subfield::from_wire(body.u32()?, offset, 1)? }
        }
        nicira::MULTIPATH => Action::Multipath(Multipath::read(body)?),
        nicira::BUNDLE_LOAD => Action::BundleLoad(BundleLoad::read(body)?),
        subtype @ (nicira::LEARN | nicira::LEARN2) => {
            Action::Learn(Learn::read(body, subtype == nicira::LEARN2)?)
        }
        nicira::CONJUNCTION => Action::Conjunction {
            clause: body.u8()?.checked_add(1).ok_or(UNSUPPORTED)?,
            clauses: body.u8()?,
            id: body.u32()?,
        },
        nicira::NOTE => Action::Note(body.0.to_vec()),
        nicira::EXIT => Action::Exit,
        _ => return Err(UNSUPPORTED),
    })
}

fn set_field(mut body: Reader) -> Decoded<Action> {
    let FieldMatch { field, value, mask } = FieldMatch::read(oxm::cut_entry(&mut body)?)?;
    Ok(Action::SetField { field, value, mask })
}

fn stack(mut body: Reader) -> Decoded<Subfield> {
    let offset = body.u16()?;
    Subfield::from_wire(body.u32()?, offset, body.u16()?)
}

fn resubmit(mut body: Reader) -> Decoded<u8> {
    match (port::widen(body.u16()?), body.u8()?) {
        (port::IN_PORT, table) if table != u8::MAX => Ok(table),
        _ => Err(UNSUPPORTED),
    }
}

fn controller(mut body: Reader) -> Decoded<Controller> {
    let mut controller = Controller::default();
    body.skip(6)?;
    while !body.is_empty() {
        match body.property()? {
            (controller_property::MAX_LEN, mut value) => controller.max_len = value.u16()?,
            (controller_property::USERDATA, value) => controller.userdata = value.0.to_vec(),
            (controller_property::PAUSE, _) => controller.pause = true,
            (controller_property::METER_ID, mut value) => controller.meter_id = Some(value.u32()?),
            _ => return Err(UNSUPPORTED),
        }
    }
    Ok(controller)
}
