//! Decides what becomes of one query. No I/O.

use std::net::IpAddr;

use deuteron_protocol::LocalPort;
use deuteron_topology::dns::{Host, generated_address, generated_name, relative};
use hickory_proto::op::{Edns, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::PTR;
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};

use super::MAX_DATAGRAM;
use crate::directory::{Directory, Zone};

const TTL_SECONDS: u32 = 5;
/// Keeps an answer within a TCP message, however many ports share a name.
const MAX_RECORDS: usize = 1000;

/// `None` leaves the query to the resolvers.
pub fn answer(directory: &Directory, local_port: &LocalPort, request: &Message) -> Option<Message> {
    let refuse = |code| Some(reply(request, code));
    if request.metadata.op_code != OpCode::Query {
        return refuse(ResponseCode::NotImp);
    }
    let [query] = &request.queries[..] else { return refuse(ResponseCode::FormErr) };
    // A resolver may trust the node's address with a transfer.
    if query.query_class != DNSClass::IN || [RecordType::AXFR, RecordType::IXFR].contains(&query.query_type) {
        return refuse(ResponseCode::Refused);
    }

    let complete = query.name.to_ascii().to_ascii_lowercase();
    let (name, cloud_domain) = (complete.trim_end_matches('.'), &*directory.dns_domain);
    let (code, data) = match lookup(directory, local_port, query, name) {
        Some(data) => (ResponseCode::NoError, data),
        None if name == cloud_domain => (ResponseCode::NoError, Vec::new()),
        None if relative(name, cloud_domain).is_some() => (ResponseCode::NXDomain, Vec::new()),
        None => return None,
    };
    let mut answer = reply(request, code);
    answer.metadata.authoritative = true;
    let wanted =
        data.into_iter().filter(|data| [data.record_type(), RecordType::ANY].contains(&query.query_type));
    answer.add_answers(wanted.map(|data| Record::from_rdata(query.name.clone(), TTL_SECONDS, data)));
    Some(answer)
}

/// An answer with no records.
pub fn reply(request: &Message, code: ResponseCode) -> Message {
    let mut reply = Message::new(request.metadata.id, MessageType::Response, request.metadata.op_code);
    reply.metadata = Metadata::response_from_request(&request.metadata);
    (reply.metadata.response_code, reply.metadata.recursion_available) = (code, true);
    reply.add_queries(request.queries.first().cloned());
    if request.edns.is_some() {
        reply.edns.insert(Edns::new()).set_max_payload(MAX_DATAGRAM);
    }
    reply
}

/// Every record of the name, if the port can see it.
fn lookup(directory: &Directory, local_port: &LocalPort, query: &Query, name: &str) -> Option<Vec<RData>> {
    let cloud_domain = &*directory.dns_domain;
    let reversed = query.name.parse_arpa_name().ok().filter(|net| net.prefix_len() == net.max_prefix_len());
    let among = |counts: &dyn Fn(&Host) -> bool| {
        directory.zones_of(local_port).find_map(|(zone, own_domain)| {
            if let Some(net) = reversed {
                let name = name_of(zone, net.addr(), own_domain, cloud_domain)?;
                return Some(vec![RData::PTR(PTR(Name::from_ascii(name).ok()?))]);
            }
            let complete = format!("{name}.");
            let short = (!name.contains('.')).then_some(name);
            let forms = [relative(name, cloud_domain), relative(name, own_domain), short, Some(&complete)];
            let addresses = forms.into_iter().flatten().find_map(|form| addresses_of(zone, form, counts))?;
            Some(addresses.into_iter().map(RData::from).collect())
        })
    };
    // On a shared network, no project can take a name from the asking port's project or from the network's.
    let is_trusted = |host: &Host| host.project_id.as_ref().is_none_or(|it| **it == *local_port.project_id);
    among(&is_trusted).or_else(|| among(&|_| true))
}

/// A port cannot take a generated name from the holder of its address.
fn addresses_of(zone: &Zone, name: &str, counts: &dyn Fn(&Host) -> bool) -> Option<Vec<IpAddr>> {
    if let Some(address) = generated_address(name).filter(|&address| zone.at(address).is_some()) {
        return Some(vec![address]);
    }
    let addresses =
        zone.named(name).filter(|host| counts(host)).flat_map(|host| host.addresses.iter().copied());
    // Many ports may share a name, and one query must not cost as much as they have addresses.
    Some(Vec::from_iter(addresses.take(MAX_RECORDS))).filter(|addresses| !addresses.is_empty())
}

fn name_of(zone: &Zone, address: IpAddr, own_domain: &str, cloud_domain: &str) -> Option<String> {
    Some(match &*zone.at(address)?.name {
        "" => format!("{}.{cloud_domain}.", generated_name(address)),
        complete if complete.ends_with('.') => complete.to_owned(),
        name => format!("{name}.{}.", if own_domain.is_empty() { cloud_domain } else { own_domain }),
    })
}

#[cfg(test)]
mod tests {
    use deuteron_protocol::ZoneUpdate;
    use deuteron_topology::Id;
    use deuteron_topology::dns::ZoneId;

    use super::*;

    #[test]
    fn on_a_shared_network_no_project_takes_anothers_name() {
        let (zone, mut directory) = (ZoneId::of_network(Id::random()), Directory::default());
        let address = |last| IpAddr::from([10, 0, 0, last]);
        let hosts =
            [("db", 1, Some("red")), ("db", 2, Some("blue")), ("ntp", 3, None), ("ntp", 4, Some("blue"))];
        let hosts = hosts.map(|(name, last, project)| {
            let project_id = project.map(String::from);
            (Id::random(), Some(Host { name: name.into(), addresses: vec![address(last)], project_id }))
        });
        directory.apply_names(ZoneUpdate { zone, is_full: true, hosts: hosts.into() });
        let resolve = |project: &str, name| {
            let local_port = LocalPort {
                project_id: project.into(),
                zones: [zone].into(),
                ..crate::services::sample::port()
            };
            lookup(&directory, &local_port, &Query::new(), name).unwrap()
        };
        assert_eq!(resolve("red", "db"), [RData::from(address(1))]);
        assert_eq!(resolve("red", "ntp"), [RData::from(address(3))]);
        assert_eq!(resolve("green", "db").len(), 2);
    }
}
