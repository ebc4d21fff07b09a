//! The step of a trace at which a frame is mirrored.

use deuteron_ofcontroller::features::port_mirroring::layout::MirrorTable;
use deuteron_openflow::Field;
use deuteron_topology::RecordRef;
use deuteron_topology::features::port_mirroring::{TapFlow, TapMirror};

use crate::trace::{Context, Disposition, Event, Failure, PacketCopy, Recorder, StepKind};

const STEP: StepKind = StepKind::feature("mirror");

/// The tap flow or tap mirror in the cookie. A tenant is not told of one that belongs to another project.
fn tap(context: &Context, event: &Event) -> Option<RecordRef> {
    event.is_in(MirrorTable::Mirror).then(|| context.record_of(event))?.filter(|&it| context.can_read(it))
}

pub fn describe_copy(recorder: &mut Recorder, copy: &PacketCopy) -> Option<()> {
    let context = recorder.context;
    let record = tap(context, copy.origin)?;
    let text = match record.id::<TapFlow>() {
        Some(flow) => to_service(context, context.model.get(flow)?, copy)?,
        None => to_collector(context.model.get(record.id()?)?, copy)?,
    };
    recorder.add_step(STEP, format!("{} {text}", context.name(record)), &[record]);
    Some(())
}

fn to_service(context: &Context, flow: &TapFlow, copy: &PacketCopy) -> Option<String> {
    let port = context.model.get(context.model.get(flow.service)?.port)?;
    let destination = format!("{} of {}", context.name(port.id), context.name(flow.service));
    if copy.ends().any(|(_, end)| matches!(end, Disposition::Guest(at) if *at == port.id)) {
        return Some(format!("copies it to {destination}"));
    }
    let why = match context.diagnose_copy(copy, Some(port)) {
        _ if !port.admin_state_up => "that port is disabled".into(),
        Failure::Dropped(report) => report.text,
        Failure::Unknown(why) => why,
    };
    Some(format!("makes a copy that does not reach {destination}: {why}"))
}

fn to_collector(mirror: &TapMirror, copy: &PacketCopy) -> Option<String> {
    let (end, _) = copy.ends().find(|(_, end)| matches!(end, Disposition::FeaturePort(_)))?;
    let (kind, id) = (mirror.mirror_type, end.packet.get(Field::TunId));
    Some(format!("copies it to {} by {kind}, with the tunnel id {id}", mirror.remote_ip))
}

pub fn describe_no_copy(recorder: &mut Recorder, event: &Event) -> Option<()> {
    let context = recorder.context;
    let record = tap(context, event)?;
    let flow = event.flow().filter(|flow| flow.actions.is_empty())?;
    let why = match (record.id::<TapFlow>(), flow.matches.entry(Field::IpProto)) {
        (Some(_), _) if flow.matches.entry(Field::EthDst).is_some() => {
            "the frame is for its tap service's own port"
        }
        (Some(_), _) => "its tap service's port is down or out of reach",
        (None, Some(_)) => "GRE that a port receives could be a mirror's own",
        (None, None) => "its node cannot send to the collector",
    };
    recorder.add_step(STEP, format!("{} makes no copy, because {why}", context.name(record)), &[record]);
    Some(())
}
